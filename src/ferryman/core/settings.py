"""The options that verbs share. A verb takes them as `**shared`, and passes them on as one."""

from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

from ferryman.core.options import Option
from ferryman.core.preprocessing import CROP, WHOLE

LabelColumn = Annotated[
    str | None, Option("Which column holds the labels, in the inputs that have columns.", "NAME")
]
Bands = Annotated[
    Any,
    Option(
        "The bands or pages to read, counted from 1. Three are red, green and blue. Default: as "
        "the model, the embeddings or the run were made, else all.",
        "N,N,...",
        "str, int or sequence",
    ),
]
Range = Annotated[
    Any,
    Option(
        "The values for black and white, for all bands or for each, or auto for the narrowest that "
        "fits. Default: as for `bands`, else the bit depth that the values use.",
        "LOW,HIGH|auto",
        "str or sequence of float",
    ),
]
Resize = Annotated[
    str | None,
    Option(
        "whole scales all of an image to the network's size, and crop cuts out its centre. "
        "Default: whole, but stored work and your own classifier keep their own way.",
        "whole|crop",
        choices=(WHOLE, CROP),
    ),
]
Limit = Annotated[int | None, Option("Use a seeded sample of this many images.", "N", least=1)]
Seed = Annotated[int, Option("Fixes every random choice.", "N", least=0, most=2**32 - 1)]
Device = Annotated[
    str | None, Option("cpu, mps, cuda or cuda:N. Default: the best present.", "NAME")
]
SkipUnreadable = Annotated[bool, Option("Leave out images that cannot be read.")]
Quiet = Annotated[bool, Option("Show no progress.")]
Cache = Annotated[
    bool, Option("Keep embeddings, and reuse those that are kept.", flags=("--cache/--no-cache",))
]
Fast = Annotated[
    bool,
    Option(
        "Trade a little exactness for speed: int8 on a CPU, float16 on a GPU. It is checked on a "
        "sample first, and left off if it fails."
    ),
]


@dataclass(frozen=True)
class Settings:
    """The order and the defaults here are those of every signature."""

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
    """Those of a verb that runs no network."""

    label_column: LabelColumn
    limit: Limit
    seed: Seed
    skip_unreadable: SkipUnreadable
    quiet: Quiet
    bands: Bands
    range: Range


class BatchOptions(ReadingOptions, total=False):
    """For a monitor's batch, which is resized as its reference was."""

    device: Device
    cache: Cache


class SharedOptions(ReadingOptions, total=False):
    device: Device
    resize: Resize


class EmbeddingOptions(SharedOptions, total=False):
    cache: Cache


class FastOptions(EmbeddingOptions, total=False):
    """Not for a monitor or a sweep, whose later images no first sample can speak for."""

    fast: Fast
