"""The options of a refinement, which its folder keeps so that it can be resumed."""

import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ferryman.core.atomic import write_json
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.options import flag_of
from ferryman.core.preprocessing import CROP
from ferryman.core.settings import Settings
from ferryman.training.run_folder import REFINEMENT_FILE

OWN_OBJECT = "(an object)"  # In place of the name of an encoder that was passed in Python.


@dataclass(frozen=True)
class RefinePlan:
    """None stands for the default, or for what a resumed run had. Only paths and names are kept."""

    encoder: str | None = None
    views: str | None = None
    image_size: int | None = None
    minutes: float | None = None
    method: str | None = None
    matcher: str | None = None
    dim: int | None = None
    labels: str | None = None
    split: str | None = None
    domain: str | None = None
    label_column: str | None = None
    limit: int | None = None
    seed: int | None = None
    skip_unreadable: bool | None = None
    bands: list[int] | None = None
    range: list[float] | None = None
    resize: str | None = None

    def __post_init__(self) -> None:
        if self.method == "whitening" and (self.matcher or self.dim):
            raise FerrymanError("--method whitening trains no head. Leave out --matcher and --dim.")

    def continuing(self, folder: Path) -> "RefinePlan":
        """With the options that were left out taken from the run, if there is one."""
        stored = _stored(folder).get("plan", {})
        stored = stored and {"resize": CROP} | stored  # Plans without that key knew only the crop.
        given = {name: value for name, value in asdict(self).items() if value is not None}
        if found := [
            f"{flag_of(name)} was {stored[name]} and is {value}"
            for name, value in given.items()
            if stored.get(name) not in (None, value) and name != "minutes"
        ]:
            raise FerrymanError(
                f"{folder} was started with other settings: {'; '.join(found)}. Repeat the first "
                "command with --resume, or start again with --overwrite."
            )
        return replace(self, **stored | given)

    def applied_to(self, settings: Settings) -> Settings:
        return replace(
            settings,
            label_column=self.label_column,
            limit=self.limit,
            seed=self.seed or 0,
            skip_unreadable=bool(self.skip_unreadable),
            bands=self.bands,
            range=self.range or settings.range,
            resize=self.resize,
        )

    def save(self, folder: Path, outcome: dict[str, Any] | None = None) -> None:
        document = {"format": FORMAT, "plan": asdict(self), "outcome": outcome}
        write_json(folder / REFINEMENT_FILE, document)


def earlier_outcome(folder: Path) -> dict[str, Any] | None:
    return _stored(folder).get("outcome")


def text_of(given: Any) -> str | None:
    return os.fspath(given) if isinstance(given, str | os.PathLike) else None


def _stored(folder: Path) -> dict[str, Any]:
    file = folder / REFINEMENT_FILE
    return read_versioned_json(file) if file.exists() else {}
