"""anomalib's PatchCore and PaDiM with their default settings. Run it in an environment of its own.

    python -m venv rivals && rivals/bin/pip install anomalib==2.9.0 pyarrow
    rivals/bin/python -m benchmarks.defects.rivals

It stores their scores and maps, which `benchmarks.defects.detection` then measures.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import torch
from anomalib.models import Padim, Patchcore
from torchvision.transforms.functional import to_tensor

from benchmarks.datasets import defect_sets
from benchmarks.datasets.defect_sets import RIVALS, Parts

ROOT = Path(__file__).parent.parent.parent
CORESET, BATCH = 0.1, 4


class Rival:
    def __init__(self, name: str, parts: Parts, rows: np.ndarray, quickly: bool = False) -> None:
        """With `quickly`, PatchCore's bank is a random one of the usual size, for timing."""
        method, backbone = name.split("-")
        module = {"patchcore": Patchcore, "padim": Padim}[method](backbone=backbone)
        self._model, self._transform = module.model.train(), module.pre_processor.transform
        self._model.feature_extractor.eval()
        for batch in np.array_split(rows, len(rows) // BATCH):
            self([parts.image(row) for row in batch])
        if method == "padim":
            self._model.fit()
        elif quickly:
            self._model.memory_bank = torch.cat(self._model.embedding_store)[:: int(1 / CORESET)]
            self._model.memory_bank = self._model.memory_bank.contiguous()
        else:
            self._model.subsample_embedding(CORESET)
        self._model.eval()

    @torch.no_grad()
    def __call__(self, images: list):
        return self._model(torch.stack([self._transform(to_tensor(image)) for image in images]))


def store_scores(args: argparse.Namespace) -> None:
    for seed, name, rival in np.ndindex(args.seeds, len(args.sets), len(args.rivals)):
        name, rival = args.sets[name], args.rivals[rival]
        if (file := args.work / f"defects/{rival}-{name}-{seed}.npz").exists():
            continue
        torch.manual_seed(seed)
        parts = defect_sets.load(args.data, name)
        train, test = defect_sets.draw(parts, seed)
        fitted = Rival(rival, parts, train)
        found = [fitted([parts.image(row)]) for row in test]
        file.parent.mkdir(parents=True, exist_ok=True)
        scores = [float(each.pred_score) for each in found]
        np.savez(file, scores=scores, maps=[each.anomaly_map.squeeze().half() for each in found])
        print(file, flush=True)


def serve_times(args: argparse.Namespace) -> None:
    """For each line on the input, which names a bottle, print the seconds that its frame takes."""
    parts = defect_sets.load(args.data, "bottle")
    fitted = Rival(args.rivals[0], parts, defect_sets.draw(parts, 0)[0], quickly=True)
    for line in sys.stdin:
        image, began = parts.image(int(line)), time.perf_counter()
        fitted([image])
        print(time.perf_counter() - began, flush=True)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    options.add_argument("--work", type=Path, default=ROOT / ".work")
    options.add_argument("--sets", nargs="+", default=defect_sets.SETS)
    options.add_argument("--rivals", nargs="+", default=RIVALS, choices=RIVALS)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--serve-times", action="store_true", help="for benchmarks.defects.speed")
    given = options.parse_args()
    (serve_times if given.serve_times else store_scores)(given)
