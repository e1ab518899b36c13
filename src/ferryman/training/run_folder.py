"""Who may write to a run folder, and its log of metrics."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ferryman.core.atomic import PARTIAL_SUFFIX, clear_stages, write_text
from ferryman.core.errors import FerrymanError, RunFailedError, listed
from ferryman.core.outputs import check_writable, claim_file, claim_folder, json_with
from ferryman.core.results import plain
from ferryman.encoders.storage import DESCRIPTION_FILE, WEIGHTS_FILE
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


def spare_inputs(folder: Path, inputs: Iterable[object]) -> None:
    """Not even --overwrite replaces what a run reads, such as the encoder that it refines."""
    claim_folder(folder, dict.fromkeys(RUN_FILES, Path.exists), True, inputs, only="a run")


@contextmanager
def claimed(folder: Path, resume: bool, overwrite: bool, refining: bool = False) -> Iterator[None]:
    """Hold the folder against other processes, once it is clear that nothing in it gets lost."""
    if resume and overwrite:
        raise FerrymanError("--resume and --overwrite contradict each other. Give only one.")
    check_writable(folder, folder=True)
    existed = folder.exists()
    folder.resolve().mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_FILE)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise FerrymanError(
            f"Another process is training in {folder}. Wait for it, or change --out."
        ) from None
    try:
        clear_stages(folder)
        for leftover in filter(Path.is_file, folder.glob(f".*{PARTIAL_SUFFIX}")):
            leftover.unlink()
        _check_contents(folder, resume, overwrite, refining)
        yield
    finally:
        unused = not existed and all(path.name == _LOCK_FILE for path in folder.glob("*"))
        if unused:
            (folder / _LOCK_FILE).unlink(missing_ok=True)
        lock.release()
        if unused:
            with suppress(OSError):
                folder.rmdir()


def _check_contents(folder: Path, resume: bool, overwrite: bool, refining: bool) -> None:
    held = sorted(path.name for path in folder.iterdir() if not path.name.startswith("."))
    if held and not (resume or overwrite):
        raise FerrymanError(
            f"{folder} already holds {listed(held, 3)}. Pass --resume to continue its run, "
            "--overwrite to replace it, or change --out."
        )
    if (
        resume
        and (WEIGHTS_FILE in held or REFINEMENT_FILE in held)
        and refining != (REFINEMENT_FILE in held)
    ):
        raise FerrymanError(
            f"{folder} holds a run of {'pretrain' if refining else 'refine'}, which only that "
            "command can resume. Change --out."
        )
    if (
        resume
        and not refining
        and WEIGHTS_FILE in held
        and not any(map(CHECKPOINT_NAME.fullmatch, held))
    ):
        raise FerrymanError(
            f"{folder} holds an encoder but no checkpoint to resume from. "
            f"Start a new run from it with --init {folder} and another --out."
        )
    if resume and REFINEMENT_FILE in held:
        claim_file(folder / REFINEMENT_FILE, json_with("plan"), overwrite=False)
    elif resume and not any(map(CHECKPOINT_NAME.fullmatch, held)):
        for name in RUN_FILES:  # With nothing to resume, a new run would replace them.
            claim_file(folder / name, lambda _: False, overwrite=False)


def clear(folder: Path) -> None:
    """Remove an earlier run, and nothing else."""
    shutil.rmtree(folder / VIEWS_FOLDER, ignore_errors=True)
    for path in [*folder.iterdir(), *folder.glob(f"tensorboard/events.*{EVENTS_SUFFIX}")]:
        if path.name in RUN_FILES or CHECKPOINT_NAME.fullmatch(path.name) or path.parent != folder:
            path.unlink()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Every whole line. A kill can leave half a line at the end."""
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
            "is whole. Free some space and pass --resume."
        ) from error
