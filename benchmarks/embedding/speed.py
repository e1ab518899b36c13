"""Embedding: against loops written by hand, on other runtimes, with `--fast`, and from the cache.

OpenVINO is measured if it is installed. Without its dependencies (`pip install --no-deps
openvino`) it sends no usage reports.
"""

import os
import shutil
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import RepeatedStratifiedKFold
from sklearn.preprocessing import normalize

import ferryman
from benchmarks import common
from benchmarks.embedding import rival_loops
from benchmarks.timing import ratio_of, seconds, side_by_side
from ferryman.core.settings import Settings
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.fast import relative_error
from ferryman.embedding.inference import EXACT, Engine
from ferryman.embedding.int8 import int8_engine

IMAGES = {"resnet18": 1024, "dinov2": 256}
# The conversion was designed on PACS's photographs, so they are not among these.
SCORED_ON = ("eurosat/train", "plants/lab", "pacs/art_painting")


def photographs(args, folder: Path, rows: range) -> Path:
    (folder / "all").mkdir(parents=True)
    images = ferryman.load_images(args.data / "pacs/photo.parquet")
    for row, image in enumerate(images.take(np.array(rows))):
        resized = Image.fromarray(image).resize((224, 224), Image.Resampling.BICUBIC)
        resized.save(folder / f"all/{row:04}.jpg", quality=90)
    return folder


def embed(images, name: str, kept_in: Path, **options):
    with mock.patch.dict(os.environ, FERRYMAN_CACHE=str(kept_in)):
        options |= common.PUBLISHED_CROP
        return ferryman.embed(images, encoder=common.ENCODERS[name], quiet=True, **options)


def speed(args, name: str, scratch: Path) -> dict:
    """Images per second from a folder of JPEGs, with the loading of the network on every side."""
    n, found, busy = IMAGES[name], {}, []
    photos = photographs(args, scratch / "photos", range(n))
    others = photographs(args, scratch / "others", range(n, n + 64))
    embed(others, name, scratch / "converted", fast=True)

    def ours(cache: str, starts_as: str | None = None, **options):
        shutil.rmtree(scratch / cache, ignore_errors=True)
        if starts_as:
            shutil.copytree(scratch / starts_as, scratch / cache)
        return partial(embed, photos, name, scratch / cache, **options)

    def rate(label: str, prepare) -> float:
        work, used = prepare(), time.process_time()
        taken = seconds(lambda: found.update({label: work()}))
        if label == "ours":
            busy.append((time.process_time() - used) / taken / torch.get_num_threads())
        return n / taken

    by_hand = rival_loops.by_hand(name, photos, scratch)
    entrants = {
        "ours": partial(ours, "exact"),
        "again": partial(ours, "again", "exact"),
        "fast, converting": partial(ours, "fast", fast=True),
        "fast": partial(ours, "fast", "converted", fast=True),
        **{label: lambda loop=loop: loop for label, loop in by_hand.items()},
    }
    speeds = {label: [] for label in entrants}
    for _ in range(args.rounds):
        for label, prepare in entrants.items():
            speeds[label].append(rate(label, prepare))
    means = {label: float(gmean(each)) for label, each in speeds.items()}

    def ratio(own: str, kind: str) -> dict:
        best = max((label for label in speeds if label.startswith(kind)), key=means.get)
        return ratio_of(speeds[own], speeds[best])

    kinds = dict.fromkeys(label.partition(",")[0] for label in by_hand)
    differences = {k: np.abs(found[k] - found["ours"].embeddings).max() for k in by_hand}
    return {
        "images a second": means,
        **{f"ours / {kind}": ratio("ours", kind) for kind in kinds},
        **{f"{own} / torch": ratio(own, "torch") for own in ("fast", "fast, converting")},
        "again / ours": ratio("again", "ours"),
        "engine of fast": found["fast"].engine,
        "share of the cores in use": common.spread(busy),
        "largest difference": f"{max(differences.values()):.0e}",
    }


def longer(args, name: str, scratch: Path) -> dict:
    """`--fast` on as many images as ResNet-18 gets, where loading and checking weigh less."""
    n = IMAGES["resnet18"]
    photos = photographs(args, scratch / "photos", range(n))
    embed(
        photographs(args, scratch / "others", range(n, n + 64)), name, scratch / "kept", fast=True
    )

    def fast() -> float:
        fresh = shutil.copytree(scratch / "kept", Path(tempfile.mkdtemp(dir=scratch), "cache"))
        return n / seconds(partial(embed, photos, name, fresh, fast=True))

    loop = rival_loops.by_hand(name, photos, scratch)["torch, 0 workers"]  # The quicker in `speed`.
    return side_by_side({"fast": fast, "loop": lambda: n / seconds(loop)}, args.rounds)


def runtimes(args, name: str, scratch: Path) -> dict:
    """Each as an engine behind the same network, in float32, on images that are decoded."""
    inference = Embedder(common.ENCODERS[name], Settings(device="cpu")).inference
    images = ferryman.load_images(photographs(args, scratch, range(IMAGES[name] // 2)))
    pixels = inference.prepare(images).pixels
    form = inference.network.onnx_form("backbone", torch.tensor(pixels[:1]).permute(0, 3, 1, 2))
    graph = form.graph().SerializeToString()

    def on_openvino(network, device, layer, most):
        compiled = rival_loops.openvino_model(graph, "THROUGHPUT")

        def run(request, batch):
            each = [request.infer(image[None])[0] for image in form.before(batch)]
            return form.after([np.concatenate(each)])

        return [partial(run, compiled.create_infer_request()) for _ in range(most)]

    def rate(engine: Engine) -> float:
        inference.use(engine)
        list(inference.outputs(pixels[:40], 40, title=None))
        return len(pixels) / seconds(
            lambda: list(inference.outputs(pixels, len(pixels), 0, 0, None))
        )

    engines = {"ours": EXACT, "onnxruntime": int8_engine(graph)}  # It runs any graph.
    if find_spec("openvino"):
        engines["openvino"] = Engine("openvino", on_openvino)
    return side_by_side({k: partial(rate, engine) for k, engine in engines.items()}, args.rounds)


def accuracy(args, name: str, scratch: Path) -> dict:
    """A linear probe's, in percent, over five repeats of five folds. Changes are paired."""
    figures = {}
    for stem in SCORED_ON:
        images = ferryman.load_images(args.data / f"{stem}.parquet")
        images = images.take(np.sort(np.random.default_rng(0).permutation(len(images))[:1200]))
        exact, fast = (embed(images, name, scratch, fast=f, cache=False) for f in (False, True))
        sides, labels, scores = [normalize(e.embeddings) for e in (exact, fast)], images.labels, []
        for train, test in RepeatedStratifiedKFold(n_repeats=5, random_state=0).split(
            labels, labels
        ):
            probes = [
                LogisticRegression(C=30, max_iter=500).fit(x[train], labels[train]) for x in sides
            ]
            pairs = ((0, 0), (1, 1), (0, 1))
            scores.append([100 * probes[p].score(sides[x][test], labels[test]) for p, x in pairs])
        both_exact, both_fast, mixed = np.reshape(scores, (5, 5, 3)).mean(axis=1).T
        figures[stem] = {
            "engine": fast.engine,
            "error": relative_error(*({"embeddings": e.embeddings} for e in (exact, fast))),
            "exact": common.spread(both_exact),
            "change with fast": common.spread(both_fast - both_exact),
            "change if only the test images are fast": common.spread(mixed - both_exact),
        }
    return figures


PARTS = {part.__name__: part for part in (speed, longer, runtimes, accuracy)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--encoders", nargs="+", choices=IMAGES, default=list(IMAGES))
    options.add_argument("--rounds", type=int, default=5)
    args = options.parse_args()
    for part in args.parts:
        for encoder in args.encoders:
            with tempfile.TemporaryDirectory() as folder:
                figures = PARTS[part](args, encoder, Path(folder))
            common.publish(args, f"embedding-{part}-{encoder}", figures)
