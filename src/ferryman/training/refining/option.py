"""Whether `--refine` applies to some inputs, and if not, why."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

from ferryman.core.errors import FerrymanError, cause_of, counted
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.embedder import Embedder
from ferryman.training.refining.choice import EncoderChoice

if TYPE_CHECKING:
    from ferryman.training.refining.automatic import Candidates

AUTO, ON, OFF = "auto", "on", "off"
_FEWEST_WORTH_IT = 100


def decide(
    mode: str, embedder: Embedder, opened: Sequence[ImagesOrEmbeddings], against: str | None = None
) -> tuple["Candidates | None", EncoderChoice | None]:
    """The work of refining, or else what to say. `against` is a reason that `on` overrules."""
    if mode == OFF:
        return None, None
    if embedded := [each for each in opened if not isinstance(each, ImageSet)]:
        if mode == ON:
            raise FerrymanError(
                f"--refine on needs images, but {embedded[0].name} holds embeddings. Pass the "
                "images, or leave it out."
            )
        return None, None
    embedder.load_for(*opened)
    if mode == AUTO and (n := sum(map(len, opened))) < _FEWEST_WORTH_IT:
        against = f"that needs {_FEWEST_WORTH_IT} images, and you have {counted(n, 'image')}"
    if not (reason := _obstacle(embedder) or (against if mode == AUTO else None)):
        from ferryman.training.refining.automatic import Candidates

        try:
            return Candidates(embedder, cast(list[ImageSet], opened), optional=mode == AUTO), None
        except Exception as error:  # It may be a user's code, and it works without refining.
            reason = f"its stages cannot be read or stored ({cause_of(error)})"
    name = embedder.network.name
    if mode == ON:
        raise FerrymanError(f"{name} cannot be refined, since {reason}. Leave out --refine on.")
    if getattr(embedder.own_encoder, "refiner", None):
        return None, None
    return None, EncoderChoice(name, embedder.meta.get("image_size"), None, reason)


def _obstacle(embedder: Embedder) -> str | None:
    if getattr(embedder.own_encoder, "refiner", None):
        return "it has been refined already"
    if embedder.layer != "backbone":
        return "--layer head was given"
    if embedder.settings.fast:
        return "refining would magnify the rounding errors of --fast"
    if not isinstance(embedder.network.resize, NetworkInput):
        return "it has a transform of its own"
    return None
