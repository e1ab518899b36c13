"""The memory of whole commands with a million images or embeddings. Each is run once."""

import io
import json
import os
import re
import signal
import time
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import ferryman
from benchmarks import common
from benchmarks.processes import command
from ferryman.core.embedding_files import save_embeddings
from ferryman.core.embeddings import Embeddings
from ferryman.data.origin import with_origin

WIDTH, CLASSES, LABELS, DISTINCT, SIDE = 384, 10, 200, 1_000, 8


def pictures() -> list[bytes]:
    files = [io.BytesIO() for _ in range(DISTINCT)]
    pixels = np.random.default_rng(0).integers(256, size=(DISTINCT, SIDE, SIDE, 3), dtype=np.uint8)
    for file, each in zip(files, pixels, strict=True):
        Image.fromarray(each).save(file, "PNG")
    return [file.getvalue() for file in files]


def streaming(args, folder: Path) -> dict:
    """Tiny files and a tiny network, since only the growth of the memory matters."""
    for row, content in enumerate(pictures()):
        (file := folder / f"originals/class{row % CLASSES}/{row}.png").parent.mkdir(
            exist_ok=True, parents=True
        )
        file.write_bytes(content)
    originals, figures = sorted(folder.glob("originals/*/*")), {}
    run = ferryman.pretrain(
        folder / "originals", out=folder / "run", arch="convnet", steps=0, image_size=SIDE
    )
    model = ferryman.fit(folder / "originals", encoder=run, refine="off", out=folder / "model").out
    (images := folder / "images").mkdir()
    for start, n in ((0, args.n // 10), (args.n // 10, args.n)):
        for row in range(start, n):
            os.link(originals[row % DISTINCT], images / f"{row:012}.png")
        shared = images, "--no-cache", "--quiet", "--out"
        figures[f"embed, {n}"] = command(
            "embed", "--encoder", run.out, *shared, folder / f"{n}.parquet"
        )
        figures[f"predict, {n}"] = command(
            "predict", "--model", model, *shared, folder / f"{n}.csv"
        )
    return figures


def _embedding_files(folder: Path, n: int) -> list[Path]:
    """Gaussian classes: a labelled source, and a shifted target with a few labels in a file."""
    pq.write_table(
        pa.table({"image": pictures() * (n // DISTINCT)}), folder / "images.parquet", 5_000
    )
    images, rng = ferryman.load_images(folder / "images.parquet"), np.random.default_rng(0)
    means, names = rng.standard_normal((CLASSES, WIDTH), np.float32), [*"abcdefghij"]
    for name, shift in (("source", 0), ("target", 0.5)):
        labels, points = rng.integers(CLASSES, size=n), rng.standard_normal((n, WIDTH), np.float32)
        points += ((means + shift * rng.standard_normal(WIDTH, np.float32)) / 5)[labels]
        data = Embeddings(points, images.samples.with_labels(labels, names))
        data = with_origin(data.without_labels(), images, None) if shift else data
        save_embeddings(data, folder / f"{name}.npz")
    rows = (f"{row},{names[label]}\n" for row, label in enumerate(labels[:LABELS]))
    (folder / "labels.csv").write_text("id,label\n" + "".join(rows))
    return [folder / name for name in ("source.npz", "target.npz", "labels.csv")]


def _use_the_page(process) -> None:
    """Label ten images, open the groups and the map, and save the model."""
    try:
        found = (re.search(r"(http://\S+)/\?(token=\S+)", line) for line in process.stderr)
        origin, token = next(filter(None, found)).groups()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def ask(action: str, **body) -> dict:
            content = None if action == "state" else json.dumps(body).encode()
            with opener.open(f"{origin}/api/{action}?{token}", content) as reply:
                return json.load(reply)

        for _ in range(10):
            while "next" not in (state := ask("state")) or state["fitted"] != state["version"]:
                time.sleep(0.2)
            ask("label", changes=[{"row": state["next"][0]["row"], "label": "a"}])
        for kind in ("alike", "unknown", "map"):
            while ask("grid", kind=kind)["grid"] is None:
                time.sleep(0.2)
        ask("save")
    finally:
        process.send_signal(signal.SIGTERM)


def embeddings(args, folder: Path) -> dict:
    source, target, labels = _embedding_files(folder, args.n)
    lines = {
        "fit, few labels": ("fit", target, "--labels", labels, "--out", folder / "few"),
        "fit, all labels": ("fit", source, "--out", folder / "all"),
        "select": ("select", target, "--budget", 50, "--out", folder / "chosen.csv"),
        "audit": ("audit", source, target, "--out", folder / "audit"),
        "label": ("label", target, "--labels", labels, "--no-browser"),
    }
    figures = {}
    for name, line in lines.items():
        figures[name] = command(*line, meanwhile=_use_the_page if name == "label" else None)
        print(name, figures[name], flush=True)
    return figures


PARTS = {part.__name__: part for part in (embeddings, streaming)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--n", type=int, default=1_000_000)
    given = options.parse_args()
    for part in given.parts:
        common.publish_from_scratch(given, f"million-{part}", PARTS[part], given.work)
