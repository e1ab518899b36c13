"""Peak memory for a scene of 20,000 × 20,000 pixels, and resuming after a kill.

The scene repeats one from Dubai. The default network is killed after a minute, since it would take
hours on a CPU. ResNet-18 at half the scene's size is killed too, and then runs to the end.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

import ferryman
from benchmarks import common
from ferryman.data.scenes.readers import gdal

SIDE = 20_000


def write_scene(pixels: np.ndarray, path: Path, side: int) -> Path:
    grid = {"crs": "EPSG:32640", "transform": rasterio.Affine(2, 0, 300_000, 0, -2, 2_800_000)}
    form = {"dtype": "uint8", "tiled": True, "compress": "jpeg", "photometric": "ycbcr"}
    with gdal(), rasterio.open(path, "w", "GTiff", side, side, 3, **grid, **form) as file:
        for top in range(0, side, 512):
            rows = np.arange(top, min(side, top + 512)) % len(pixels)
            strip = pixels[rows][:, np.arange(side) % pixels.shape[1]]
            file.write(np.moveaxis(strip, 2, 0), window=Window(0, top, side, len(rows)))
    return path


def mapped(scene: Path, model: Path, maps: Path, kill_after: float) -> dict:
    command = [sys.executable, "-m", "ferryman", "predict", scene, "--model", model, "--maps", maps]
    process, started = subprocess.Popen(command, stdout=subprocess.DEVNULL), time.monotonic()
    (timer := threading.Timer(kill_after, process.kill)).start()
    _, status, usage = os.wait4(process.pid, 0)
    timer.cancel()
    return {
        "finished": status == 0,
        "seconds": time.monotonic() - started,
        "peak GB": usage.ru_maxrss * 1024 / 1e9,
        "blocks kept": len([*maps.rglob("*.npz")]),
    }


def fitted(scene: Path, labels: Path, out: Path, *options: str) -> Path:
    """In a process of its own, since a child's peak memory would include its parent's."""
    command = ["fit", scene, "--labels", labels, "--out", out, "--quiet", *options]
    subprocess.run([sys.executable, "-m", "ferryman", *command], check=True)
    return out


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    pixels = ferryman.load_images(args.data / "scenes/dubai/area1_5.jpg")[0]
    truth = np.array(Image.open(args.data / "scenes/dubai-truth/area1_5.png"))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small = write_scene(pixels, folder / "small.tif", 400)
        Image.fromarray(truth[:400, :400]).save(mask := folder / "mask.png")
        scene = write_scene(pixels, folder / "large.tif", SIDE)
        default = fitted(small, mask, folder / "default")
        quick = fitted(
            small, mask, folder / "quick", "--encoder", common.ENCODERS["resnet18"], "--zoom", "0.5"
        )
        figures = {
            "default": mapped(scene, default, folder / "first", 60),
            "killed": mapped(scene, quick, folder / "maps", 60),
            "resumed": mapped(scene, quick, folder / "maps", 3_600),
        }
        told = json.loads(subprocess.check_output(["gdalinfo", "-json", folder / "maps/large.tif"]))
        figures["gdalinfo"] = [told["size"], told["metadata"]["IMAGE_STRUCTURE"]]
    common.publish(args, "maps-large", figures)
