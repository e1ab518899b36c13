"""Large data and large images, and how quickly the commands start."""

import json
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image
from torchvision.datasets import ImageFolder

import ferryman
from benchmarks import common
from benchmarks.pretraining import rival_simclr
from benchmarks.processes import command
from benchmarks.timing import seconds, side_by_side
from ferryman.data import limits
from ferryman.data.parallel import core_count
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import WholeImage
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.plan import PretrainPlan


def photographs(args, folder: Path, n: int) -> Path:
    """PACS photographs, enlarged to 500 px JPEGs."""
    (folder / "photos/all").mkdir(parents=True)
    for row, image in enumerate(ferryman.load_images(args.data / "pacs/photo.parquet", limit=n)):
        large = Image.fromarray(image).resize((500, 500), Image.Resampling.BICUBIC)
        large.save(folder / f"photos/all/{row:04}.jpg", quality=90)
    return folder / "photos"


def embedding_files(folder: Path, n: int, width: int) -> list[Path]:
    rng = np.random.default_rng(0)
    means, paths = rng.normal(size=(10, width)), [folder / f"{side}-{n}.npz" for side in "st"]
    for path, shift in zip(paths, (0, 1), strict=True):
        labels = rng.integers(10, size=n)
        points = means[labels] + 6 * rng.normal(size=(n, width)) + shift * rng.normal(size=width)
        np.savez(path, embeddings=points.astype(np.float32), labels=labels)
    return paths


def start_up(args, folder: Path) -> dict:
    small = embedding_files(folder, 300, 64)
    lines = {"help": ["--help"], "audit": ["audit", *small, "--out", folder / "audit"]}
    return {
        k: common.spread(command(*line)["seconds"] for _ in range(5)) for k, line in lines.items()
    }


def audit(args, folder: Path) -> dict:
    figures = {}
    for n in (5_000, 20_000, 50_000):
        line = ("audit", *embedding_files(folder, n, 512), "--out", folder / "audit")
        runs = [command(*line) for _ in range(args.rounds)]
        figures[f"{n} a side"] = {k: common.spread(run[k] for run in runs) for k in runs[0]}
    return figures


def many_images(args, folder: Path) -> dict:
    """CIFAR-10's JPEGs, repeated. Each command builds the cache, and then takes 20 steps."""
    table, figures = pq.read_table(args.data / "cifar10/train.parquet"), {}
    for copies in (1, 10):
        path, out = folder / f"{copies}.parquet", folder / f"run-{copies}"
        pq.write_table(pa.concat_tables([table] * copies), path, row_group_size=5_000)
        options = ("--out", out, "--steps", 20, "--arch", "convnet", "--quiet")
        figures[f"{copies * len(table)} images"] = command(
            "pretrain", path, *options, FERRYMAN_MEMORY_MB="0"
        )
    return figures


def large_views(args, folder: Path) -> dict:
    photos, batch = photographs(args, folder, 256), 32
    options = {"image_size": 224, "batch_size": batch, "recipe": {"views": rival_simclr.SAME_VIEWS}}
    run = ferryman.pretrain(photos, out=folder / "run", steps=0, arch="convnet", **options).out
    plan, encoder = PretrainPlan.from_dict(load_checkpoint(run).plan), ferryman.load_encoder(run)
    stored = load_pixels(ferryman.load_images(photos), WholeImage(plan.stored_size), on_disk=True)
    batches, steps = (
        Batches(stored.array, stored.shapes, None, plan, ProcessGroup(torch.device("cpu"))),
        count(),
    )
    dataset = ImageFolder(photos, rival_simclr.transform(224))
    sources = {"ours": lambda: encoder._normalised(batches(next(steps))[0])} | {
        f"lightly, {workers} workers": partial(next, rival_simclr.endless(dataset, batch, workers))
        for workers in (core_count(), core_count() + 1)
    }

    def epoch(step) -> float:
        return 2 * batch / seconds(step, len(dataset) // batch)

    for step in sources.values():
        epoch(step)
    return side_by_side({name: partial(epoch, step) for name, step in sources.items()}, args.rounds)


def many_classes(args, folder: Path) -> dict:
    rng, labels = np.random.default_rng(0), np.arange(20_000) % 5_000
    means = 0.8 * rng.normal(size=(5_000, 128))
    source, target, model = folder / "s.npz", folder / "t.npz", folder / "model"
    for path, more in ((source, {"labels": labels}), (target, {})):
        points = means[labels] + rng.normal(size=(20_000, 128))
        np.savez(path, embeddings=points.astype(np.float32), **more)
    return {
        "fit": command("fit", source, "--out", model),
        "fit --source": command("fit", target, "--source", source, "--out", model),
        "predict": command("predict", target, "--model", model, "--out", folder / "p.csv"),
        "audit --model": command("audit", source, target, "--model", model),
    }


def label_files(args, folder: Path) -> dict:
    """`inspect` with files at the limits. 5,000 rows name images; the others cost more."""
    rng, rows = np.random.default_rng(0), limits.LABEL_FILE_ROWS - 1
    names = [f"n{n % 1000:04}/photo_{n:08}.jpg" for n in range(rows)]
    np.savez(folder / "e.npz", embeddings=rng.normal(size=(5_000, 8)), ids=names[:5_000])
    more = limits.LABEL_FILE_CELLS // limits.LABEL_FILE_ROWS - 2

    def task(n: int) -> str:
        result = {"from_name": "kind", "value": {"choices": [f"c{n % 10}"]}}
        data = {"image": f"/data/upload/1/{n:07x}a-{names[n][6:]}"}
        return json.dumps({"id": n, "data": data, "annotations": [{"result": [result]}]})

    def written(name: str, lines, start: str = "", end: str = "") -> Path:
        (folder / name).write_text(start + "".join(lines) + end)
        return folder / name

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["id", "label"])
    for n in range(limits.WORKBOOK_BYTES // 148):  # A row takes under 148 bytes of XML.
        sheet.append([names[n], f"c{n % 10}"])
    book.save(folder / "xlsx")
    every, objects = range(rows), range(limits.LABEL_FILE_OBJECTS)
    files = [
        written(
            "csv",
            (f"{names[n]},c{n % 10}{f',{n:013}' * more}\n" for n in every),
            "name,label" + "".join(f",x{k}" for k in range(more)) + "\n",
        ),
        written("list", (f"{names[n]} class {n % 10}\n" for n in every)),
        written("jsonl", (json.dumps({"id": names[n], "label": n % 10}) + "\n" for n in objects)),
        written(
            "json", (task(n) + "," for n in objects[: len(objects) // 5 - 1]), "[", task(0) + "]"
        ),
        written(
            "xml",
            (f'<image name="{names[n]}"><tag label="c{n % 10}"/></image>' for n in objects),
            "<annotations>",
            "</annotations>",
        ),
        folder / "xlsx",
    ]
    return {
        path.name: {"file_megabytes": path.stat().st_size / 2**20}
        | command("inspect", folder / "e.npz", "--labels", path, "--quiet")
        for path in files
    }


PARTS = {
    part.__name__: part
    for part in (start_up, audit, many_classes, many_images, large_views, label_files)
}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--rounds", type=int, default=3)
    args = options.parse_args()
    for part in args.parts:
        common.publish_from_scratch(args, f"size-{part}", PARTS[part])
