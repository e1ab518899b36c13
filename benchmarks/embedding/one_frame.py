"""What `Model.predict` costs on one camera frame, as a ratio to the network alone.

The network alone is the model's own encoder, called on a tensor that already has the right size.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import ferryman
from benchmarks import common

FRAME, ROUNDS, SECONDS = (640, 480), 15, 0.1
NETWORKS = [("smallnet", 32), ("smallnet", 64), ("resnet18", 224), ("dinov2", 224)]


def seconds_per_call(call, count: int) -> float:
    began = time.process_time()
    for _ in range(count):
        call()
    return (time.process_time() - began) / count


def ratios(args: argparse.Namespace, name: str, size: int, folder: Path) -> dict:
    images = ferryman.load_images(args.data / "eurosat/train.parquet", limit=60)
    encoder = common.ENCODERS.get(name) or ferryman.pretrain(
        images, out=folder / "run", steps=0, image_size=size, device="cpu", quiet=True
    )
    fitted = ferryman.fit(images, encoder=encoder, out=folder / "model", device="cpu", quiet=True)
    model, network = ferryman.load_model(fitted, device="cpu"), ferryman.load_encoder(fitted)
    picture, batch = Image.fromarray(images[0]).resize(FRAME), torch.rand(1, 3, size, size)
    array = np.array(picture)
    tensor = torch.from_numpy(array).permute(2, 0, 1).contiguous()
    calls = {
        "alone": torch.inference_mode()(lambda: network(batch)),
        "array": lambda: model.predict(array),
        "tensor": lambda: model.predict(tensor),
        "pillow": lambda: model.predict(picture),
    }
    count = max(1, round(SECONDS / min(seconds_per_call(call, 3) for call in calls.values())))
    times = np.array(
        [[seconds_per_call(call, count) for call in calls.values()] for _ in range(ROUNDS)]
    )
    found = dict(zip(calls, map(common.spread, (times / times[:, :1]).T), strict=True))
    return found | {"alone": common.spread(1000 * times[:, 0])}


if __name__ == "__main__":
    arguments, figures = common.parser(__doc__).parse_args(), {}
    torch.set_num_threads(1)
    for pair in NETWORKS:
        with tempfile.TemporaryDirectory() as scratch:
            figures["{} at {} px".format(*pair)] = ratios(arguments, *pair, Path(scratch))
    common.publish(arguments, "one-frame", figures)
