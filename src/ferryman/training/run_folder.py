"""A run folder: its file names, its lock, and its log of metrics."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ferryman.core.atomic import clear_stages, write_text
from ferryman.core.encoder_files import DESCRIPTION_FILE, WEIGHTS_FILE
from ferryman.core.errors import FerrymanError, RunFailedError, listed
from ferryman.core.locks import held
from ferryman.core.outputs import check_writable, claim_file, claim_folder, json_with
from ferryman.core.results import plain
from ferryman.training.checkpoints import CHECKPOINT_NAME

METRICS_FILE, CURVES_FILE = "metrics.jsonl", "curves.png"
REFINEMENT_FILE, VIEWS_FOLDER = "refinement.json", ".ferryman-views"
TARGETS_FILE = "teacher-targets.npy"
_LOCK_FILE = ".ferryman-lock"
EVENTS_SUFFIX = ".ferryman"
RUN_FILES = (
    WEIGHTS_FILE,
    DESCRIPTION_FILE,
    METRICS_FILE,
    CURVES_FILE,
    REFINEMENT_FILE,
    TARGETS_FILE,
)


def protect_inputs(folder: Path, inputs: Iterable[object]) -> None:
    """Refuse to replace what the run reads, such as its encoder, even with --overwrite."""
    claim_folder(folder, dict.fromkeys(RUN_FILES, Path.exists), True, inputs, only="a run")


@contextmanager
def claimed(folder: Path, resume: bool, overwrite: bool, refining: bool = False) -> Iterator[None]:
    """Lock the folder against other processes, and check that nothing in it would be lost."""
    if resume and overwrite:
        raise FerrymanError("--resume and --overwrite contradict each other. Pass only one.")
    check_writable(folder, folder=True)
    existed = folder.exists()
    folder.resolve().mkdir(parents=True, exist_ok=True)
    try:
        with held(folder / _LOCK_FILE) as won:
            if won is False:  # None is a file system without locks, where the run goes ahead.
                raise FerrymanError(
                    f"Another process is training in {folder}. Wait for it to finish, or choose "
                    "another --out."
                )
            clear_stages(folder)
            _check_contents(folder, resume, overwrite, refining)
            yield
    finally:
        if not existed:
            with suppress(OSError):  # It is removed only if nothing was written to it.
                folder.rmdir()


def _check_contents(folder: Path, resume: bool, overwrite: bool, refining: bool) -> None:
    names = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if names and not (resume or overwrite):
        raise FerrymanError(
            f"{folder} already holds {listed(names, 3)}. Pass --resume to continue its run, pass "
            "--overwrite to replace it, or choose another --out."
        )
    if not resume:
        return
    has_encoder, is_refinement = WEIGHTS_FILE in names, REFINEMENT_FILE in names
    if (has_encoder or is_refinement) and refining != is_refinement:
        raise FerrymanError(
            f"{folder} holds a run of `{'pretrain' if refining else 'refine'}`, which only that "
            "command can resume. Choose another --out."
        )
    if is_refinement:
        claim_file(folder / REFINEMENT_FILE, json_with("plan"), overwrite=False)
    elif not any(map(CHECKPOINT_NAME.fullmatch, names)):
        if has_encoder:
            raise FerrymanError(
                f"{folder} holds an encoder but no checkpoint to resume from. "
                f"Start a new run from it with --init {folder} and another --out."
            )
        for name in RUN_FILES:  # With nothing to resume, a new run would replace them.
            claim_file(folder / name, lambda _: False, overwrite=False)


def clear(folder: Path) -> None:
    """Remove an earlier run, and nothing else."""
    shutil.rmtree(folder / VIEWS_FOLDER, ignore_errors=True)
    for path in [*folder.iterdir(), *folder.glob(f"tensorboard/events.*{EVENTS_SUFFIX}")]:
        if path.name in RUN_FILES or CHECKPOINT_NAME.fullmatch(path.name) or path.parent != folder:
            path.unlink()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """The log's complete lines. A kill can leave half a line at the end."""
    rows = []
    with suppress(FileNotFoundError):
        for line in (folder / METRICS_FILE).read_bytes().splitlines():
            with suppress(ValueError):
                rows.append(json.loads(line))
    return rows


def rewind_metrics(folder: Path, step: int) -> None:
    """Drop the lines after `step`, which a resumed run is about to write again."""
    kept = [row for row in read_metrics(folder) if row["step"] <= step]
    write_text(folder / METRICS_FILE, "".join(json.dumps(row) + "\n" for row in kept))


def append_metrics(folder: Path, row: dict[str, Any]) -> None:
    try:
        with (folder / METRICS_FILE).open("a", encoding="utf-8") as file:
            file.write(json.dumps(plain(row)) + "\n")
    except OSError as error:
        raise RunFailedError(
            f"{folder / METRICS_FILE} could not be written: {error.strerror}. The last checkpoint "
            "is intact. Free some space and pass --resume."
        ) from error
