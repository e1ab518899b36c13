"""Sizes past which input is refused, each well above real use."""

from ferryman.core.errors import FerrymanError

PIXELS_PER_IMAGE = 250_000_000
BYTES_PER_IMAGE_FILE = 2**30
LABEL_FILE_BYTES = 2**29
# A compressed file may grow by this factor, and to this size whatever the factor.
EXPANSION_FACTOR = 200
EXPANSION_ALLOWANCE = 2**28


def check_expansion(source: object, expanded: int, compressed: int) -> None:
    if expanded > max(EXPANSION_ALLOWANCE, EXPANSION_FACTOR * compressed):
        raise FerrymanError(
            f"{source} expands to over {EXPANSION_FACTOR} times its size, which is the limit. "
            "If you trust it, unpack it and pass the result."
        )
