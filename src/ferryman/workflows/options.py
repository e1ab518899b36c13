"""Arguments and options that several verbs share."""

from typing import Annotated, Any

from ferryman.core.options import Option, PathLike

_DATA = "path, array, data set or result"
_IN_PYTHON = (
    "In Python, it can also be an array or tensor, an (array, labels) pair, a torch data set, or "
    "the result of `load_images` or `embed`."
)
_NETWORK = "str, path, module or network"
_ENCODER = (
    "The network that turns images into embeddings: a folder written by pretrain or refine, "
    "timm:NAME, hf:NAME, or an .onnx or .pt2 file."
)
_OWN_ENCODER = (
    "In Python, it can also be a torch module, or the result of `load_encoder` or `load_network`."
)
_MODEL = (
    "It can be a folder written by fit or by supervised pretraining, an .onnx or .pt2 file, "
    "hf:NAME_OR_FOLDER or timm:NAME."
)
_OWN_MODEL = (
    "In Python, it can also be a torch module, a fitted scikit-learn classifier, or the result of "
    "`load_network`."
)
WITHOUT_MODEL = (
    "Default: the logits in the embedding files if they have any, and otherwise the nearest class "
    "mean."
)


def data_option(text: str, metavar: str = "DATA", **more: Any) -> Option:
    return Option(text, metavar, _DATA, _IN_PYTHON, address="kept", **more)


def path_option(text: str, metavar: str, **more: Any) -> Option:
    more.setdefault("address", "refused")
    return Option(text, metavar, "path", **more)


def encoder_option(more: str = "", **others: Any) -> Option:
    return Option(f"{_ENCODER} {more}".strip(), "ENCODER", _NETWORK, _OWN_ENCODER, **others)


def model_option(opening: str, default: str = "") -> Option:
    return Option(f"{opening} {_MODEL} {default}".strip(), "MODEL", _NETWORK, _OWN_MODEL)


def labels_option(more: str = "", **others: Any) -> Option:
    text = f"A label file for {{role}}, with the columns id (or file_name) and label. {more}"
    in_python = "In Python, it can also be a sequence with one label per image."
    return Option(text.strip(), "FILE", "path or sequence", in_python, **others)


Data = Annotated[
    Any,
    data_option(
        "The folder, archive or data file to read, on disk or at an address such as s3://."
    ),
]
Labels = Annotated[Any, labels_option()]
Split = Annotated[
    str | None, Option("The split of {role} to read, such as train or test, or all.", "NAME")
]
Domain = Annotated[
    str | None, Option("The domain of {role} to read if it has several, or all.", "NAME")
]

MaybeEncoder = Annotated[Any, encoder_option("Default for images: DINOv2.")]
ModelEncoder = Annotated[Any, encoder_option("Default: the model itself, without its last layer.")]
Judge = Annotated[
    Any,
    Option(
        "A second encoder that checks the predictions when the images have changed, or none. With "
        "auto it is DINOv2, or ResNet-18 if the classifier itself uses DINOv2.",
        "auto|none|ENCODER",
        _NETWORK,
        _OWN_ENCODER,
    ),
]
MonitorFolder = Annotated[PathLike, path_option("The folder that `monitor start` created.", "DIR")]
ImageSize = Annotated[
    int | None,
    Option("The input size, in pixels per side. Default: the encoder's own size.", "N", least=8),
]
Layer = Annotated[
    str,
    Option(
        "Where the embeddings are taken from: backbone, or head for the projection head of a "
        "pretraining run.",
        "NAME",
        choices=("backbone", "head"),
    ),
]
Normalize = Annotated[
    bool, Option("Scale embeddings to length 1.", flags=("--normalize/--no-normalize",))
]
Overwrite = Annotated[
    bool, Option("Replace existing output files, even ones that this command did not write.")
]
Devices = Annotated[int, Option("The number of devices to use on this machine.", "N")]
Ray = Annotated[
    str | None,
    Option(
        "Run on a Ray cluster: auto for the one that this machine belongs to, HOST:PORT, or local "
        "to start one here.",
        "ADDRESS",
        address="kept",
    ),
]
AugmentedViews = Annotated[
    int,
    Option("The number of augmented views per image, for the augmented-mean probe.", "N", least=1),
]
PROBE_NAMES = "mean, nearest-mean, augmented-mean, knn, linear"

ModelSize = Annotated[
    int | None,
    Option(
        "The input size, in pixels per side. It applies to `model` if that is a network, and "
        "otherwise to `encoder`.",
        "N",
        least=8,
    ),
]
Weights = Annotated[
    PathLike | None,
    path_option(
        "A .safetensors or .pth file with the weights for timm:ARCHITECTURE.",
        "FILE",
        address="copied",
    ),
]
Classes = Annotated[
    Any,
    Option(
        "A file with the class name of each of the model's outputs, one per line or as JSON. "
        "Default: the names stored in the model.",
        "FILE",
        "path, sequence or mapping",
        "In Python, it can also be the names themselves.",
    ),
]
_PER_CHANNEL = "str, float or sequence"
Mean = Annotated[
    Any,
    Option(
        "The mean per channel that the model expects to be subtracted from pixel values in [0, 1].",
        "R,G,B",
        _PER_CHANNEL,
    ),
]
Std = Annotated[
    Any,
    Option(
        "The standard deviation per channel by which the pixel values are then divided.",
        "R,G,B",
        _PER_CHANNEL,
    ),
]
Task = Annotated[
    str | None,
    Option(
        "What the model is for: classes gives each image one class, tags any number, defects "
        "passes or fails it, and map gives a class to each pixel. Default: what the options and "
        "the labels imply, and otherwise classes.",
        "NAME",
        choices=("classes", "tags", "defects", "map"),
    ),
]
Refine = Annotated[
    str,
    Option(
        "Adapt the encoder to the images, and choose the size at which it sees them. With auto, "
        "the original encoder is kept if the labels favour it. It applies to classes.",
        "auto|on|off",
        choices=("auto", "on", "off"),
    ),
]
ModelTask = Annotated[
    str | None,
    Option(
        "With tags, the labels and your own model's outputs are read as any number of tags per "
        "image. Default: what the model or the labels imply, and otherwise classes.",
        "NAME",
        choices=("classes", "tags"),
    ),
]
Zoom = Annotated[
    float | None,
    Option(
        "For a map, how much the scenes are enlarged for the encoder. Half the zoom takes a "
        "quarter of the time. Default: 2, or for slides what gives one micron per pixel.",
        "FACTOR",
        least=0.001,
        most=16,
    ),
]
Normal = Annotated[
    str | None,
    Option(
        "The class of the good images, from which defects are told. Every other class is a kind "
        "of defect. If there are no labels, all images are taken to be good.",
        "CLASS",
    ),
]
FalseAlarms = Annotated[
    float | None,
    Option(
        "The fraction of good images that may fail. Default: the lowest that the number of good "
        "images supports, down to 0.01.",
        "RATE",
        least=0.0001,
        most=0.5,
    ),
]
Groups = Annotated[
    str,
    Option(
        "What makes images belong together, such as a slide or a part: a column, folder, a regular "
        "expression that takes the group from an image's id, or none. Whole groups are held out. "
        "With auto, the images decide among the columns, the folders and the file names.",
        "auto|none|COLUMN|REGEX",
    ),
]
