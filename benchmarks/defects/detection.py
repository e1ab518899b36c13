"""How well `fit --normal` finds defects, beside anomalib, and whether its threshold holds.

Each image passes through the network once, and the patches are kept in the work folder. Run
`benchmarks.defects.rivals` first for anomalib's rows.
"""

import argparse
from collections import defaultdict
from dataclasses import replace

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets import defect_sets
from benchmarks.datasets.defect_sets import GOOD, RIVALS
from benchmarks.defects import measures
from ferryman.classifiers.anomaly import image_scores
from ferryman.core.settings import Settings
from ferryman.embedding.embedder import Embedder
from ferryman.models.defects.fitting import DefectFit, DefectFitter
from ferryman.models.defects.patch_store import PatchStore
from ferryman.models.heat_maps import CoarseMap

DEFECTS, HIDDEN, RATES, MORE_DRAWS = 10, 3, (0.02, 0.05), 10


class Inspected:
    """A set's `parts` and their patches. `rows` of the parts are rows of the store too."""

    def __init__(self, args: argparse.Namespace, name: str, encoder: str) -> None:
        self.parts = parts = defect_sets.load(args.data, name, args.tuning)
        whole = ferryman.load_images(args.data / f"defects/{name}.parquet")
        row_of = {whole.raw(row): row for row in range(len(whole))}
        images = whole.take(np.array([row_of[each] for each in parts.images]))
        embedder = Embedder(common.ENCODERS[encoder], Settings())
        file = args.work / f"defects/{encoder}-{name}{'-tuning' * args.tuning}.npy"
        store = PatchStore.of(images.take(np.arange(32)) if file.exists() else images, embedder)
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            np.save(file, store.patches)
        patches = np.load(file)
        means = replace(store.means, embeddings=patches.mean(axis=1), samples=images.samples)
        sizes = [parts.image(row).size for row in range(len(parts))]
        self.store = PatchStore(images, patches, sizes, means, store.tiling, store.extractor)

    def fit(
        self, rows: np.ndarray, rate: float | None = None, masks: bool = True, hide: bool = False
    ) -> DefectFit:
        """With `hide`, the defects among the rows are called good."""
        store, rows = self.store, np.sort(rows)
        images = store.images.take(rows)
        some = replace(
            store,
            images=images if masks else replace(images, _masks=None),
            patches=store.patches[rows],
            means=store.means.take(rows),
        )
        labels = np.array(images.class_names, object)[images.labels * (not hide)]
        fitter = DefectFitter(some, "good", "auto", 0)
        return fitter.calibrated("model", fitter.validated(labels), rate)

    def patch_scores(self, fit: DefectFit, rows: np.ndarray) -> np.ndarray:
        detector = fit.model.detector
        return np.array([detector.scores(detector.residuals(self.store.patches[r])) for r in rows])

    def scores(self, fit: DefectFit, rows: np.ndarray) -> np.ndarray:
        return image_scores(self.patch_scores(fit, rows))

    def measured(self, rows: np.ndarray, scores: np.ndarray, maps: list[CoarseMap]) -> dict:
        found = measures.of_images(self.parts.kinds[rows] > 0, scores)
        if any(self.parts.masks[rows]):
            masks = [*map(self.parts.mask, rows)]
            found["region overlap"] = measures.region_overlap(masks, [m.enlarged() for m in maps])
        return found

    def tested(self, fit: DefectFit, rows: np.ndarray) -> dict:
        found, store = self.patch_scores(fit, rows), self.store
        maps = [
            CoarseMap.of(f, store.sizes[r], store.tiling) for f, r in zip(found, rows, strict=True)
        ]
        return self.measured(rows, image_scores(found), maps)


def ranking(args: argparse.Namespace, name: str, data: Inspected) -> dict:
    found, parts = defaultdict(list), data.parts
    for seed in range(args.seeds):
        train, test = defect_sets.draw(parts, seed)
        found["good only"].append(data.tested(data.fit(train), test))
        found["8 good"].append(data.tested(data.fit(train[:8]), test))
        for rival in () if args.tuning else RIVALS:
            if (file := args.work / f"defects/{rival}-{name}-{seed}.npz").exists():
                stored, sizes = np.load(file), [data.store.sizes[row] for row in test]
                maps = [*map(CoarseMap, stored["maps"], sizes)]
                found[rival].append(data.measured(test, stored["scores"], maps))
        train, test = defect_sets.draw(parts, seed, DEFECTS)
        found["10 defects"].append(data.tested(data.fit(train, masks=False), test))
        if any(parts.masks):
            found["10 defects with masks"].append(data.tested(data.fit(train), test))
    return _summed_up(found)


def thresholds(args: argparse.Namespace, name: str, data: Inspected) -> dict:
    """All good images of one half of the parts are fitted on, and the other half is tested."""
    found, kinds = defaultdict(list), data.parts.kinds
    for seed in range(MORE_DRAWS):
        unofficial = replace(data.parts, official_test=np.zeros(len(kinds), bool))
        train, test = defect_sets.sides(unofficial, seed)
        good, bad = train[kinds[train] == 0], train[kinds[train] > 0]
        cases = {f"rate {rate}": (good, rate, False) for rate in RATES}
        cases["rate 0.05, 10 defects"] = np.append(good, bad[:DEFECTS]), 0.05, False
        cases["rate 0.05, 3 hidden"] = np.append(good, bad[:HIDDEN]), 0.05, True
        for case, (rows, rate, hide) in cases.items():
            try:
                fit = data.fit(rows, rate, hide=hide)
            except ferryman.FerrymanError:  # Too few parts for the rate.
                continue
            failed = data.scores(fit, test) > fit.model.threshold
            figures = {"false alarms": failed[kinds[test] == 0].mean()}
            figures |= {"recall": failed[kinds[test] > 0].mean(), "suspects": len(fit.suspects)}
            if hide:
                ids = {data.store.images.ids[row] for row in bad[:HIDDEN]}
                figures["hidden listed"] = len(ids & {each.id for each in fit.suspects}) / HIDDEN
            if stated := fit.detection.recall:
                figures["interval holds"] = stated.low <= figures["recall"] <= stated.high
            found[case].append(figures)
    return _summed_up(found)


def unseen_kinds(args: argparse.Namespace, name: str, data: Inspected) -> dict:
    """The change in AUROC on one kind of defect, from ten defects of the other kinds."""
    changes, kinds = [], data.parts.kinds
    for seed in range(args.seeds if kinds.max() > 1 else 0):
        unofficial = replace(data.parts, official_test=np.zeros(len(kinds), bool))
        train, test = defect_sets.sides(unofficial, seed)
        plain = data.fit(good := train[kinds[train] == 0][:GOOD])
        for kind in np.unique(kinds[test])[1:]:
            taught = data.fit(np.append(good, train[~np.isin(kinds[train], (0, kind))][:DEFECTS]))
            rows = test[np.isin(kinds[test], (0, kind))]
            before, after = (
                measures.of_images(kinds[rows] > 0, data.scores(fit, rows))["auroc"]
                for fit in (plain, taught)
            )
            changes.append(after - before)
    return {"change": common.spread(changes)} if changes else {}


def _summed_up(found: dict[str, list[dict]]) -> dict:
    return {
        f"{case}: {key}": common.spread(each[key] for each in draws)
        for case, draws in found.items()
        for key in draws[0]
    }


PARTS = {"ranking": ranking, "thresholds": thresholds, "unseen": unseen_kinds}


def options(description: str | None) -> argparse.ArgumentParser:
    known = common.parser(description)
    known.add_argument("--sets", nargs="+", default=defect_sets.SETS)
    known.add_argument("--encoder", choices=common.ENCODERS, default="dinov2")
    known.add_argument("--seeds", type=int, default=3)
    known.add_argument("--tuning", action="store_true", help="use the parts for tuning")
    return known


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=[*PARTS])
    given = parser.parse_args()
    for chosen in given.sets:
        inspected = Inspected(given, chosen, given.encoder)
        for part in given.parts:
            print(f"\n{part}: {given.encoder}, {chosen}")
            title = f"defects-{part}-{given.encoder}-{chosen}{'-tuning' * given.tuning}"
            common.publish(given, title, PARTS[part](given, chosen, inspected))
