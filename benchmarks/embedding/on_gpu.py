"""`embed` on a GPU against a loop written by hand, and what `refine` costs beside it.

The networks have random weights, so no hub is needed. The images are CIFAR-10's, enlarged.
"""

import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
import transformers
from PIL import Image
from scipy.stats import gmean
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets import ImageFolder

import ferryman
from benchmarks import common
from benchmarks.embedding.rival_loops import Pooled
from benchmarks.pretraining.trials import cifar
from benchmarks.timing import ratio_of, seconds
from ferryman.data.parallel import core_count

SIDE, STORED_SIDE = 224, 256
DINOV2_SMALL = {"hidden_size": 384, "num_attention_heads": 6, "patch_size": 14, "image_size": 518}


def photographs(pixels: np.ndarray, folder: Path) -> Path:
    def save(row: int) -> None:
        large = Image.fromarray(pixels[row]).resize((STORED_SIDE,) * 2, Image.Resampling.BICUBIC)
        large.save(folder / f"good/{row:05}.jpg", quality=90)

    (folder / "good").mkdir(parents=True)
    with ThreadPoolExecutor() as pool:
        list(pool.map(save, range(len(pixels))))
    return folder


def dinov2(folder: Path, pixels: np.ndarray):
    """What Ferryman loads, and a function that loads the same network for the loop."""
    transformers.Dinov2Model(transformers.Dinov2Config(**DINOV2_SMALL)).save_pretrained(folder)
    sizes = {"size": {"shortest_edge": STORED_SIDE}, "crop_size": SIDE}
    transformers.BitImageProcessor(**sizes).save_pretrained(folder)
    return folder, partial(Pooled, folder)


def resnet18(folder: Path, pixels: np.ndarray):
    untrained = {"arch": "resnet18", "image_size": SIDE, "steps": 0, "device": "cpu", "quiet": True}
    ferryman.pretrain(pixels[:8], out=folder, **untrained)
    return folder, partial(timm.create_model, "resnet18", num_classes=0)


@torch.inference_mode()
def by_hand(load, photos: Path, device: str, half: bool) -> np.ndarray:
    """With torch's defaults, which allow TF32 in convolutions."""
    model = load().eval().to(device, memory_format=torch.channels_last)
    resize = transforms.Resize(SIDE, transforms.InterpolationMode.BICUBIC)
    images = ImageFolder(photos, transforms.Compose([resize, transforms.PILToTensor()]))
    loader = DataLoader(images, 128, num_workers=core_count(), pin_memory=device != "cpu")
    found = []
    for batch, _ in loader:
        batch = (batch.to(device, non_blocking=True) / 255 - 0.45) / 0.225
        with torch.autocast(device, torch.float16, enabled=half and device != "cpu"):
            found.append(model(batch.contiguous(memory_format=torch.channels_last)))
    return torch.cat(found).float().cpu().numpy()


def measure(args, build, photos: Path, few: Path, pixels: np.ndarray, scratch: Path) -> dict:
    """Images per second from a folder of JPEGs, with the loading of the network on every side."""
    encoder, load = build(scratch / "encoder", pixels)
    place = {"device": args.device, "quiet": True}
    options = {"encoder": encoder, "cache": False} | place
    entrants = {
        "embed": partial(ferryman.embed, photos, **options),
        "loop": partial(by_hand, load, photos, args.device, False),
        "embed --fast": partial(ferryman.embed, photos, fast=args.device != "cpu", **options),
        "loop in float16": partial(by_hand, load, photos, args.device, True),
    }
    ferryman.embed(few, **options)  # The first call loads libraries.
    speeds = {name: [] for name in entrants}
    for _ in range(args.rounds):
        for name, work in entrants.items():
            speeds[name].append(len(pixels) / seconds(work))
    refine = partial(ferryman.refine, few, encoder=encoder, out=scratch / "refined", **place)
    return {
        "images per second": {name: gmean(each) for name, each in speeds.items()},
        "embed / loop": ratio_of(speeds["embed"], speeds["loop"]),
        "fast / loop in float16": ratio_of(speeds["embed --fast"], speeds["loop in float16"]),
        f"seconds to refine {len([*few.glob('*/*')])} images": seconds(refine),
    }


NETWORKS = {build.__name__: build for build in (dinov2, resnet18)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--encoders", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options.add_argument("--rounds", type=int, default=3)
    options.add_argument("--device", default="cuda")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    args = options.parse_args()
    many, some, args.rounds = (8, 40, 1) if args.tiny else (8_000, 500, args.rounds)
    pixels = cifar(args.data, "cifar10", "test")[0]
    with tempfile.TemporaryDirectory() as name:
        folders = [photographs(pixels[:n], Path(name, str(n))) for n in (many, some)]
        for encoder in args.encoders:
            figures = measure(args, NETWORKS[encoder], *folders, pixels[:many], Path(name, encoder))
            common.publish(args, f"gpu-embedding-{encoder}", figures)
