"""The sizes above which input is refused. Each is well above what real data needs."""

from ferryman.core.errors import FerrymanError

PIXELS_PER_IMAGE = 250_000_000
VALUES_READ_BY_TILES = 2**34  # Only a tile of those is in memory at a time.
BYTES_PER_IMAGE_FILE = 2**30
# Within these, a label file is read in under a minute and 2 GB (`benchmarks.inputs.large_inputs`).
LABEL_FILE_BYTES = 2**27
LABEL_FILE_ROWS = 1_500_000
LABEL_FILE_CELLS = 9_000_000
LABEL_FILE_OBJECTS = 1_000_000  # In JSON and XML, which cost more than rows.
WORKBOOK_BYTES = 2**25  # Unpacked.
# A compressed file may grow by this factor, and to this size whatever the factor.
EXPANSION_FACTOR = 200
EXPANSION_ALLOWANCE = 2**28


def check_expansion(source: object, expanded: int, compressed: int) -> None:
    if expanded > max(EXPANSION_ALLOWANCE, EXPANSION_FACTOR * compressed):
        raise FerrymanError(
            f"{source} expands to over {EXPANSION_FACTOR} times its size, which is the limit. If "
            "you trust it, unpack it yourself and pass the result."
        )


def check_table_size(source: object, size: int, limit: int = LABEL_FILE_BYTES) -> None:
    if size > limit:
        raise _too_large(source, f"{limit:,} bytes")


def check_table_cells(source: object, rows: int, cells: int) -> None:
    if rows > LABEL_FILE_ROWS or cells > LABEL_FILE_CELLS:
        raise _too_large(source, f"{LABEL_FILE_ROWS:,} rows or {LABEL_FILE_CELLS:,} cells")


def check_table_objects(source: object, count: int) -> None:
    if count > LABEL_FILE_OBJECTS:
        raise _too_large(source, f"{LABEL_FILE_OBJECTS:,} objects")


def _too_large(source: object, limit: str) -> FerrymanError:
    return FerrymanError(
        f"{source} is over the limit of {limit} for a label file. Save only the columns and rows "
        "that you need as CSV, or pass the labels as an array in Python."
    )
