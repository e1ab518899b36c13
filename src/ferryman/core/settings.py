"""The options that verbs share. A verb takes them as `**shared`, and passes them on as one."""

from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from ferryman.core.options import Option
from ferryman.core.preprocessing import CROP, WHOLE

LabelColumn = Annotated[
    str | None, Option("The column that holds the labels, for inputs that are tables.", "NAME")
]
Bands = Annotated[
    Any,
    Option(
        "The bands (channels) or pages to read, counted from 1. If there are three, they are used "
        "as red, green and blue. Default: the bands recorded in the model, the embeddings or the "
        "run, and otherwise all of them.",
        "N,N,...",
        "str, int or sequence",
    ),
]
Range = Annotated[
    Any,
    Option(
        "The pixel values that are read as black and white: one pair for all bands, one pair per "
        "band, or auto for the narrowest range that fits the images. Default: the range recorded "
        "in the model, the embeddings or the run, and otherwise that of the values' bit depth.",
        "LOW,HIGH|auto",
        "str or sequence of float",
    ),
]
Resize = Annotated[
    str | None,
    Option(
        "How an image is fitted to the network's input: whole scales the entire image, and crop "
        "cuts out its centre. Default: whole, except that stored runs, models and embeddings, and "
        "your own classifier, keep the setting that they were made with.",
        "whole|crop",
        choices=(WHOLE, CROP),
    ),
]
Limit = Annotated[int | None, Option("Use only a random sample of this many images.", "N", least=1)]
Seed = Annotated[
    int,
    Option(
        "The random seed. The same seed gives the same random choices.",
        "N",
        least=0,
        most=2**32 - 1,
    ),
]
Device = Annotated[
    str | None,
    Option("The device to use: cpu, mps, cuda or cuda:N. Default: a GPU if there is one.", "NAME"),
]
SkipUnreadable = Annotated[bool, Option("Skip images that cannot be read, instead of stopping.")]
Quiet = Annotated[bool, Option("Do not show progress.")]
Cache = Annotated[
    bool,
    Option(
        "Store embeddings on disk, and reuse them in later commands.", flags=("--cache/--no-cache",)
    ),
]
Fast = Annotated[
    bool,
    Option(
        "Run the network faster, at lower precision: int8 on a CPU, or float16 on a GPU. The "
        "results are checked on a sample first, and full precision is used if they differ too "
        "much."
    ),
]


@dataclass(frozen=True)
class Settings:
    """The values of the shared options, in the order and with the defaults that verbs have."""

    label_column: LabelColumn = None
    limit: Limit = None
    seed: Seed = 0
    device: Device = None
    skip_unreadable: SkipUnreadable = False
    quiet: Quiet = False
    bands: Bands = None
    range: Range = None
    cache: Cache = True
    fast: Fast = False
    resize: Resize = None


class ReadingOptions(TypedDict, total=False):
    """The shared options of a verb that runs no network."""

    label_column: LabelColumn
    limit: Limit
    seed: Seed
    skip_unreadable: SkipUnreadable
    quiet: Quiet
    bands: Bands
    range: Range


class BatchOptions(ReadingOptions, total=False):
    """The shared options for a monitor's batch, which is resized as its reference was."""

    device: Device
    cache: Cache


class SharedOptions(ReadingOptions, total=False):
    device: Device
    resize: Resize


class EmbeddingOptions(SharedOptions, total=False):
    cache: Cache


class FastOptions(EmbeddingOptions, total=False):
    """Adds `fast`. A monitor or a sweep cannot use it: a first sample is unlike later images."""

    fast: Fast
