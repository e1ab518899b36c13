"""Tags on UC Merced's aerial tiles: mean average precision, and the estimate without labels.

The method was tuned on the first 1,000 tiles (`--part tuning`). The other 1,100 only score it.
"""

from collections import defaultdict

import numpy as np
import pyarrow.parquet as pq
import scipy
from sklearn.linear_model import RidgeCV
from sklearn.metrics import average_precision_score

import ferryman
from benchmarks import common
from ferryman.classifiers.selection import most_informative
from ferryman.core.tags import Tags
from ferryman.drift.tagging import TagReference
from ferryman.models.tags.fitting import TagFitter, learnable
from ferryman.models.tags.scores import image_f1
from ferryman.stats.vectors import normalised

PARTS = {"tuning": np.arange(1_000), "scoring": np.arange(1_000, 2_100)}
SHIFTED = 150


def tiles(args):
    path = args.data / "aerial/tiles.parquet"
    listed = pq.read_table(path, columns=["tags"])["tags"].to_pylist()
    names = sorted({name for each in listed for name in each})
    tags = Tags(np.array([[name in each for name in names] for each in listed], np.int8), names)
    data = common.cached_embeddings(args.work / "aerial-default.npz", lambda: path, resize=None)
    return ferryman.load_images(path), data, tags


def only(tags: Tags, rows: np.ndarray) -> Tags:
    kept = tags.without(~np.isin(np.arange(len(tags.values)), rows))
    return kept.on(learnable(kept))


def precision(data, tags: Tags, draws: int) -> dict:
    """It is scored on the images without labels. A tag that no label shows counts as chance."""
    found, fitter, units = (
        defaultdict(list),
        TagFitter(data, "none", 0),
        normalised(data.embeddings),
    )
    for budget, how, seed in np.ndindex(2, 2, draws):
        n, rng = (100, 300)[budget], np.random.default_rng(seed)
        rows = rng.choice(len(data), n, replace=False)
        if how:
            rows = most_informative(data.embeddings, np.zeros(len(data), bool), n, seed)
        rest, name = np.setdiff1d(np.arange(len(data)), rows), f"{n} {('random', 'selected')[how]}"
        fit, ours = fitter.fit("", only(tags, rows)), np.zeros(tags.values.shape)
        columns = [*map(tags.names.index, fit.model.classes)]
        ours[:, columns] = fit.model.classifier.logits(data.embeddings)
        ridge = RidgeCV(np.geomspace(0.01, 10, 7)).fit(units[rows], tags.values[rows])
        for maker, scores in (("Ferryman", ours), ("ridge", ridge.predict(units))):
            value = average_precision_score(tags.values[rest], scores[rest])
            found[f"{name}: {maker}"].append(100 * value)
        given = np.zeros(ours.shape, bool)
        given[:, columns] = scipy.special.expit(ours[:, columns]) > fit.model.thresholds
        truth = image_f1(given, tags.values)[rest].mean()
        found[f"{name}: F1"].append(100 * truth)
        found[f"{name}: stated − true F1"].append(100 * (fit.f1.value - truth))
    return {name: common.spread(values) for name, values in found.items()}


def faults(pixels: np.ndarray) -> dict[str, np.ndarray]:
    noise = np.random.default_rng(0).normal(size=pixels.shape)
    found = {
        "clean": pixels,
        "dark": pixels * 0.3,
        "grey": pixels.mean(3, keepdims=True) + 0 * pixels,
    }
    for blur, grain in ((1, 12), (2.5, 35)):
        found[f"blur {blur}"] = scipy.ndimage.gaussian_filter(pixels, (0, blur, blur, 0))
        found[f"noise {grain}"] = pixels + grain * noise
    return {name: each.clip(0, 255).astype(np.uint8) for name, each in found.items()}


def estimates(args, images, data, tags: Tags) -> dict:
    """The model has 200 labels. The targets are other tiles, clean or with a camera's fault."""
    own, source = np.arange(SHIFTED), np.arange(SHIFTED, len(data))
    known = only(tags.take(source), np.arange(200))
    fit = TagFitter(data.take(source), "none", 0).fit("", known)
    model, values = fit.model, tags.take(own).on(fit.model.classes).values
    logits = model.classifier.logits(data.embeddings[source])
    logits[:200] = model.held_out
    scored = data.take(source).with_tags(known).with_logits(logits, model.classes)
    reference, found = TagReference.of(scored, logits, model.thresholds, None), {}
    pixels = np.stack([images[row] for row in own if images[row].shape == images[0].shape])
    values = values[[images[row].shape == images[0].shape for row in own]]
    for name, faulty in faults(pixels).items():
        path = args.work / f"aerial-{args.part}-{name}.npz"
        target = common.cached_embeddings(path, lambda faulty=faulty: faulty, resize=None)
        told = reference.assess(
            target.with_logits(model.classifier.logits(target.embeddings), model.classes), None
        )
        found[name] = {
            "true F1": float(image_f1(told.given, values).mean()),
            "estimate": [told.estimate.accuracy, told.estimate.low, told.estimate.high],
            "change in expected F1": float(told.expected.mean() - reference.expected),
            "drift": told.drift.effect,
        }
    return {"source F1": reference.f1, **found}


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--part", choices=PARTS, default="scoring")
    options.add_argument("--draws", type=int, default=5)
    args = options.parse_args()
    images, data, tags = (each.take(PARTS[args.part]) for each in tiles(args))
    common.publish(args, f"tags-{args.part}", precision(data, tags, args.draws))
    common.publish(args, f"tags-{args.part}-estimates", estimates(args, images, data, tags))
