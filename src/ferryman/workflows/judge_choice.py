"""Which network `--judge` means. A default one is loaded only when it is first consulted."""

from dataclasses import replace
from importlib.util import find_spec

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import announce
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.drift.estimator import Estimator
from ferryman.drift.image_statistics import usual_side
from ferryman.drift.judge import Audited, Judge, features_of, fit_on_joined
from ferryman.embedding.embedder import BEST_DEFAULT, PLAIN_DEFAULT, Embedder

AUTO, NONE = "auto", "none"
# What names each in an encoder's name, and the size at which it sees small images.
_DEFAULTS = {BEST_DEFAULT: ("dinov2", 126), PLAIN_DEFAULT: ("resnet18", 128)}
_TOO_SMALL, _LARGE = 24, 160  # Pixels per side.


def choose_judge(option: object, settings: Settings, audited: Audited) -> Judge | None:
    """The judge that `--judge` asks for."""
    images, own = audited.images, str(audited.meta.get("encoder")).lower()
    if option == NONE or (option == AUTO and (images is None or audited.independent)):
        return None
    if images is None:
        raise FerrymanError(
            "--judge needs the images, and those of the source cannot be found. Give the images "
            "instead of their embeddings, or leave out --judge."
        )
    settings, size = replace(settings, resize=None, fast=False), None
    if is_default := option == AUTO:
        installed = (n for n in _DEFAULTS if not n.startswith("hf:") or find_spec("transformers"))
        name = next((n for n in installed if _DEFAULTS[n][0] not in own), None)
        if name is None or (side := usual_side(images, 2 * _LARGE)) < _TOO_SMALL:
            return None
        option, size = name, None if side > _LARGE else _DEFAULTS[name][1]
    embedder = Embedder(option, settings, size)
    name = embedder.spec.name if embedder.spec else ""

    def fit() -> Estimator | None:
        announce(f"Asking {name} for a second opinion.")
        try:
            return fit_on_joined(audited.source, features_of(images, embedder), settings.seed)
        except FerrymanError as error:
            if not is_default:
                raise
            warn(
                f"There is no second opinion, so estimates after a shift are less accurate. {error}"
            )
            return None

    if not is_default:
        embedder.load_for(images)  # A wrong name should not wait for a shift to show.
    return Judge(name, embedder, fit)
