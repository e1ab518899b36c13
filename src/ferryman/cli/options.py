"""Arguments and options that several commands share."""

from typing import Annotated, Any

import typer


def option(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar)


def argument(text: str, metavar: str) -> Any:
    return typer.Argument(help=text, metavar=metavar, show_default=False)


_ENCODER = "A run folder, timm:NAME or hf:NAME."

Data = Annotated[str, argument("A folder, archive or data file.", "DATA")]
Encoder = Annotated[str, option(_ENCODER, "ENCODER", "--encoder")]
MaybeEncoder = Annotated[
    str | None, option(f"{_ENCODER} Embedding files need none.", "ENCODER", "--encoder")
]
ImageSize = Annotated[int | None, option("Pixels a side. Default: the encoder's own.", "N")]
Layer = Annotated[str, option("backbone or head.", "NAME")]
Labels = Annotated[
    str | None, option("A table with the columns id (or file_name) and label.", "FILE")
]
Split = Annotated[str | None, option("Which split to read, or all.", "NAME")]
Domain = Annotated[str | None, option("Which domain to read, or all.", "NAME")]
LabelColumn = Annotated[str | None, option("Which column holds the labels.", "NAME")]
Limit = Annotated[int | None, option("Use a seeded sample of this many images.", "N")]
Seed = Annotated[int, option("Fixes every random choice.", "N")]
Device = Annotated[
    str | None, option("cpu, mps, cuda or cuda:N. Default: the best present.", "NAME")
]
Devices = Annotated[int, option("How many devices of this machine to use.", "N")]
Normalize = Annotated[bool, option("Scale embeddings to length 1.")]
SkipUnreadable = Annotated[
    bool, option("Leave out images that cannot be read.", None, "--skip-unreadable")
]
Quiet = Annotated[bool, option("Show no progress.", None, "--quiet")]
Json = Annotated[bool, option("Print one JSON document and nothing else.", None, "--json")]
