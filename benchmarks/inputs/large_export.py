"""The peak memory of `export` for a network of 2.3 GB, as a multiple of its weights.

The networks are transformers with random weights: a DINOv2 in a folder of transformers, the same as
a stored encoder, and a ViT in a folder of timm.
"""

import tempfile
from pathlib import Path

import timm
import transformers

import ferryman
from benchmarks import common
from benchmarks.processes import command
from ferryman.encoders.storage import save_encoder

WIDTH, DEPTH, HEADS, SIDE = 1_280, 29, 16, 56
OUTPUTS = {"onnx": "network.onnx", "torch": "network.pt2"}


def in_transformers(folder: Path) -> str:
    sizes = {"hidden_size": WIDTH, "num_hidden_layers": DEPTH, "num_attention_heads": HEADS}
    config = transformers.Dinov2Config(**sizes, image_size=SIDE, patch_size=14)
    transformers.Dinov2Model(config).save_pretrained(folder)
    sides = {"size": {"shortest_edge": SIDE}, "crop_size": SIDE}
    transformers.BitImageProcessor(**sides).save_pretrained(folder)
    return "hf"


def stored(folder: Path) -> str:
    with tempfile.TemporaryDirectory(dir=folder.parent) as other:
        in_transformers(Path(other))
        save_encoder(ferryman.load_encoder(other), folder)
    return "hf"


def in_timm(folder: Path) -> str:
    sizes = {"depth": DEPTH, "img_size": SIDE, "num_classes": 0}
    network = timm.create_model("vit_huge_patch14_224", **sizes)
    network.pretrained_cfg |= {"input_size": (3, SIDE, SIDE), "num_classes": 0}
    timm.models._hub.save_for_hf(network, folder, model_args=sizes, safe_serialization=True)
    return "timm"


def measure(args, write) -> dict:
    with tempfile.TemporaryDirectory(dir=args.work) as scratch:
        own_format = write(network := Path(scratch, "network"))
        figures = {"megabytes": sum(file.stat().st_size for file in network.iterdir()) / 2**20}
        for format in (*OUTPUTS, own_format):
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                out = Path(folder, OUTPUTS.get(format, "network"))
                found = command("export", network, "--out", out, "--format", format)
            figures[format] = found | {"ratio": found["resident megabytes"] / figures["megabytes"]}
    return figures


SOURCES = {write.__name__: write for write in (in_transformers, stored, in_timm)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--sources", nargs="+", choices=SOURCES, default=[*SOURCES])
    arguments = options.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for source in arguments.sources:
        common.publish(arguments, f"large-export-{source}", measure(arguments, SOURCES[source]))
