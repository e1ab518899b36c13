"""Defects and maps on a GPU: their times, and whether a model answers there as on the CPU.

The networks have random weights and the images are CIFAR-10's, so accuracy is not measured.
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import ferryman
from benchmarks import common
from benchmarks.embedding.on_gpu import NETWORKS, photographs
from benchmarks.pretraining.trials import cifar
from benchmarks.timing import seconds

COMPARED, CELL = 8, 128


def on_both(args, model: Path, images) -> list:
    devices = args.device, "cpu"
    return [ferryman.load_model(model, device=each).predict(images) for each in devices]


def defects(args, encoder: Path, scratch: Path) -> dict:
    pixels, place = cifar(args.data, "cifar10", "test")[0], {"device": args.device, "quiet": True}
    n, model = 24 if args.tiny else 200, scratch / "model"
    good, new = (photographs(pixels[i * n : (i + 1) * n], scratch / str(i)) for i in (0, 1))
    fit = partial(ferryman.fit, good, normal="good", encoder=encoder, out=model, **place)
    figures = {
        f"seconds to fit on {n} images": seconds(fit),
        "images per second": n / seconds(partial(ferryman.predict, new, model=model, **place)),
    }
    ours, exact = (each.scores for each in on_both(args, model, sorted(new.glob("*/*"))[:COMPARED]))
    return figures | {"largest relative difference of scores": np.abs(ours / exact - 1).max()}


def mosaic(pixels: np.ndarray, cells: int) -> Image.Image:
    """A square scene of `cells` enlarged images a side."""
    grid = np.resize(pixels, (cells, cells, *pixels.shape[1:]))
    return Image.fromarray(np.hstack(np.hstack(grid))).resize((CELL * cells,) * 2)


def maps(args, encoder: Path, scratch: Path) -> dict:
    (pixels, labels), model = cifar(args.data, "cifar10", "test"), scratch / "model"
    cells, place = 3 if args.tiny else 32, {"device": args.device, "quiet": True}
    small, large, mask = (scratch / f"{name}.png" for name in ("small", "large", "mask"))
    mosaic(pixels, 3).save(small)
    mosaic(pixels[::-1], cells).save(large)
    classes = 1 + labels[:9].reshape(3, 3).astype(np.uint8)
    Image.fromarray(classes.repeat(CELL, 0).repeat(CELL, 1)).save(mask)
    fit = partial(ferryman.fit, small, labels=mask, encoder=encoder, out=model, **place)
    predict = partial(ferryman.predict, large, model=model, maps=scratch / "maps", **place)
    figures = {
        "seconds to fit": seconds(fit),
        "megapixels per second": (CELL * cells) ** 2 / 1e6 / seconds(predict),
    }
    ours, exact = (each.maps[0] for each in on_both(args, model, small))
    return figures | {"share of pixels with the CPU's class": np.mean(ours == exact)}


PARTS = {part.__name__: part for part in (defects, maps)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--encoders", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options.add_argument("--device", default="cuda")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    given = options.parse_args()
    for part, name in ((part, name) for part in given.parts for name in given.encoders):
        with tempfile.TemporaryDirectory() as folder:
            some = cifar(given.data, "cifar10", "test")[0]
            network = NETWORKS[name](Path(folder, "encoder"), some)[0]
            common.publish(given, f"gpu-{part}-{name}", PARTS[part](given, network, Path(folder)))
