"""Small inputs that many tests need."""

import io
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "ferryman"]
TINY = {"arch": "convnet", "image_size": 16, "batch_size": 8, "device": "cpu"}
SMALL_HEAD = {"head": {"hidden": [16], "dim": 8}}


def shared(name):
    path = ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip(f"needs ../shared/{name}")
    return path


def theory_case(name):
    return next(c for c in json.loads(shared("theory_cases.json").read_text()) if c["name"] == name)


def pictures(n=24, classes=3, size=16, seed=0):
    """Noisy stripes, whose colour and spacing give the class."""
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % classes
    pixels = rng.integers(0, 90, (n, size, size, 3), dtype=np.uint8)
    for image, label in zip(pixels, labels, strict=True):
        image[:: 2 + label % 4, :, label % 3] += 150
    return pixels, labels


def encoded(pixels, kind="PNG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def all_bands(images, row=0):
    """What a network gets of one image, at its own size."""
    from ferryman.data.decoding import decode_bands

    decoded = decode_bands(images._to_decode(row))
    return np.dstack(decoded.groups)[..., : decoded.channels]


def write_files(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def class_files(pixels, labels, names=("ant", "bee", "cat"), prefix=""):
    return {
        f"{prefix}{names[label]}/{row:03}.png": encoded(image)
        for row, (image, label) in enumerate(zip(pixels, labels, strict=True))
    }


def blobs(n=300, classes=4, width=24, seed=0, shift=0.0, noise=1.0, shares=None):
    """Gaussian classes with fixed means. `shift` moves all towards class 0."""
    means = np.random.default_rng(99).normal(size=(12, width))
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % classes if shares is None else rng.choice(classes, n, p=shares)
    points = (
        2 + means[labels] + noise * rng.normal(size=(n, width)) + shift * (means[0] + means[11])
    )
    return points.astype(np.float32), labels


def classes(n, k, gap, width=64, seed=0, noise=1.0, shares=None):
    """Gaussian classes whose fixed means lie about `gap` deviations apart."""
    means = np.random.default_rng(99).normal(size=(k, width)) * gap / np.sqrt(2 * width)
    rng = np.random.default_rng(seed)
    labels = np.arange(n) % k if shares is None else rng.choice(k, n, p=shares)
    return (0.3 + means[labels] + noise * rng.normal(size=(n, width))).astype(np.float32), labels


def ferryman_command(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def weights_of(run):
    return load_file(Path(run) / "encoder.safetensors")


def assert_same_weights(first, second):
    ours, theirs = weights_of(first), weights_of(second)
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_array_equal(ours[name], theirs[name], err_msg=name)


def metrics_of(run):
    return [json.loads(line) for line in (Path(run) / "metrics.jsonl").read_text().splitlines()]


@contextmanager
def interrupted_at(row):
    """The block must be stopped by a Ctrl-C in the batch that starts at this row."""
    from ferryman.embedding.inference import Inference

    real = Inference._run

    def interrupted(self, device, runner, pixels, first_row, n_views):
        if first_row == row:
            raise KeyboardInterrupt
        return real(self, device, runner, pixels, first_row, n_views)

    with mock.patch.object(Inference, "_run", interrupted), pytest.raises(KeyboardInterrupt):
        yield


def parts(n, seed=0, size=32, defect=None, side=5):
    """Grey parts with a dark rim. A `defect` is a coloured spot, whose boxes are returned too."""
    rng = np.random.default_rng(seed)
    height, width = (size, size) if isinstance(size, int) else size
    pixels = rng.normal(140, 12, (n, height, width, 3)) + rng.normal(0, 5, (n, 1, 1, 1))
    pixels[:, :2] = pixels[:, -2:] = 40
    boxes = []
    for image in pixels if defect else ():
        top, left = rng.integers(4, height - side - 4), rng.integers(4, width - side - 4)
        image[top : top + side, left : left + side] = {"red": (250, 0, 0), "blue": (0, 0, 250)}[
            defect
        ]
        boxes.append((left, top, left + side, top + side))
    return pixels.clip(0, 255).astype(np.uint8), boxes


def part_files(folder, pixels):
    return {f"{folder}/{row:03}.png": encoded(image) for row, image in enumerate(pixels)}
