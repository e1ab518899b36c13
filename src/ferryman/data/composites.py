"""Choose one composite for all of a verb's inputs, so that a target is read like its source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from ferryman.core.composite import Composite, is_auto
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.band_survey import BandSurvey, refuse_clipped
from ferryman.data.images import ImageSet, ImagesOrEmbeddings, concatenate

_Survey: TypeAlias = Callable[[ImageSet, tuple[int, ...] | None], BandSurvey]
# It returns None if the images or the encoder are not available.
EmbedAgain: TypeAlias = Callable[[Embeddings, Composite], Embeddings | None]


@dataclass(frozen=True)
class Provenance:
    """A model, an encoder or embeddings, and how the images behind it were read."""

    name: str
    composite: Composite

    @classmethod
    def of(cls, name: str, meta: Mapping[str, Any]) -> "Provenance | None":
        """The provenance in `meta`, or None for embeddings that another program made."""
        return cls(name, Composite.of(meta)) if meta.get("fingerprint") else None


def read_alike(
    opened: Sequence[ImagesOrEmbeddings],
    leading: Sequence[ImagesOrEmbeddings],
    settings: Settings,
    model: Provenance | None = None,
    encoder: Provenance | None = None,
    embed_again: EmbedAgain | None = None,
) -> list[ImagesOrEmbeddings]:
    """The inputs, all set to the same bands and range.

    Options take precedence, then the model, the embeddings and the encoder. A range is measured, on
    the `leading` images, only if none of those has one, since a new range would hide a shift.
    """
    ordered = [*leading, *(data for data in opened if not any(data is each for each in leading))]
    embedded = [data for data in opened if isinstance(data, Embeddings)]
    files = (
        Provenance.of(data.name, data.meta) for data in ordered if isinstance(data, Embeddings)
    )
    stored = model or next(filter(None, files), None)
    images = [data for data in ordered if isinstance(data, ImageSet)]
    asked = Composite.asked(vars(settings))
    if not images:
        _refuse_options(asked, is_auto(settings.range), stored, opened[0].name)
        return [_made_alike(data, stored, embed_again) for data in embedded]
    first = [data for data in leading if isinstance(data, ImageSet)] or images[:1]
    sample = concatenate(first, first[0].name) if first[1:] else first[0]
    survey_of = cache(BandSurvey)  # Each input is sampled once per choice of bands.
    # Options given to `load_images` apply to its images, unless this verb has its own.
    given = [_given_options(asked, data._composite) for data in images]
    earlier = stored or _if_it_applies(encoder, survey_of(sample, None))
    options = asked if earlier else next(filter(None, given), asked)
    usual = _resolved(options, earlier, sample, is_auto(settings.range), survey_of)
    if not (earlier or usual.range):
        usual = _with_range_of_others(usual, images[len(first) :], survey_of)
    origin = earlier or Provenance(sample.name, usual)

    def read(data: ImageSet) -> ImageSet:
        own = _given_options(asked, data._composite)
        composite = (
            usual
            if own == options
            else _resolved(own, Provenance("", usual), data, False, survey_of)
        )
        _check(
            ready := data.read_with(composite),
            origin,
            own,
            stored is not None,
            survey_of(data, None),
        )
        return ready

    return [
        read(data) if isinstance(data, ImageSet) else _made_alike(data, stored, embed_again)
        for data in opened
    ]


def composite_of(data: ImagesOrEmbeddings) -> Composite:
    if isinstance(data, ImageSet):
        return data._composite
    return Composite.of(data.meta) if data.meta.get("fingerprint") else Composite()


def _given_options(asked: Composite, own: Composite) -> Composite:
    """The bands and range that were given as options, and not measured."""
    return Composite(
        asked.bands or own.bands, asked.range or (None if own.default_range else own.range)
    )


def _if_it_applies(encoder: Provenance | None, survey: BandSurvey) -> Provenance | None:
    """The encoder, if the surveyed images must be read as its own were.

    An RGB encoder can embed any images, unless it was trained with --bands or --range. One that
    stored no band count may have been trained on the first bands of just such images.
    """
    if not encoder:
        return None
    if not (own := encoder.composite):
        return encoder if own.first_bands and (survey.count or survey.is_deep) else None
    general = own.channels == 3 and not _given_options(Composite(), own)
    return None if general and not survey.fits(own) else encoder


def _resolved(
    asked: Composite, earlier: Provenance | None, sample: ImageSet, auto: bool, survey_of: _Survey
) -> Composite:
    """The composite from the options, then from `earlier`, and for the rest from the sample."""
    found = earlier.composite if earlier else Composite()
    survey = survey_of(sample, asked.bands or found.bands)
    if asked.bands or not earlier:
        has_count = not found.first_bands and (not asked.bands or survey.is_uniform)
        found = replace(found, bands=asked.bands, n_bands=survey.count if has_count else None)
    if asked.range and asked.range != found.range:
        return replace(found, range=asked.range, default_range=False)
    if not found.range and auto:
        return replace(found, range=survey.exact_range())
    if not (found.range or earlier) and (limits := survey.default_range()):
        return replace(found, range=limits, default_range=True)
    return found


def _with_range_of_others(
    composite: Composite, others: Sequence[ImageSet], survey_of: _Survey
) -> Composite:
    """The composite with the default range of a deeper input, which spares 8-bit images."""
    for images in others:
        survey = survey_of(images, composite.bands)
        if survey.fits(composite) and not survey.holds_fractions:
            return replace(composite, range=survey.default_range(), default_range=True)
    return composite


def _check(
    images: ImageSet, origin: Provenance, asked: Composite, binding: bool, survey: BandSurvey
) -> None:
    """Check images against `origin`. With `binding`, their channels must match it."""
    composite, theirs = images._composite, origin.composite
    if binding and composite.channels != theirs.channels:
        raise FerrymanError(
            f"--bands chooses {counted(len(composite.shown), 'band')} of {images.name}, but "
            f"{origin.name} has {len(theirs.shown) or 3}. Choose the same number, or leave out "
            "--bands."
        )
    is_inherited = not (composite.first_bands or asked.bands) and images.name != origin.name
    if is_inherited and (composite.n_bands or not composite.bands) and not survey.fits(composite):
        raise FerrymanError(
            f"The number of bands is {survey.count or '1 or 3'} in {images.name}, but "
            f"{composite.n_bands or '1 or 3'} in {origin.name}. Pass images with the same bands, "
            "or name the matching ones with --bands."
        )
    if composite.range:
        inherited = composite.range == theirs.range and not asked.range
        refuse_clipped(images, f"the range of {origin.name}" if inherited else "which was given")
    if not composite.reads_like(theirs):
        warn(
            f"The images of {origin.name} were read with {theirs}, but those of {images.name} "
            f"with {composite}. That can hide a shift or create a false one. Give both the same "
            "options, unless the files really differ in that way."
        )


def _refuse_options(asked: Composite, auto: bool, stored: Provenance | None, name: str) -> None:
    theirs = stored.composite if stored else Composite()
    changed = (asked.bands not in (None, theirs.bands)) or asked.range not in (None, theirs.range)
    if changed or (auto and not theirs.range):
        raise FerrymanError(
            f"--bands and --range apply to images, but {name} holds embeddings. Pass those "
            "options to `ferryman embed` instead."
        )


def _made_alike(
    data: Embeddings, stored: Provenance | None, embed_again: EmbedAgain | None
) -> Embeddings:
    """Embeddings whose images were read like those of `stored`, embedded again if necessary."""
    own = Provenance.of(data.name, data.meta)
    if not (own and stored) or (ours := own.composite).reads_like(theirs := stored.composite):
        return data
    # Both ranges were measured, so the user has no option to correct.
    by_default = theirs.default_range and replace(ours, range=theirs.range) == theirs
    if by_default and embed_again and (again := embed_again(data, theirs)):
        return again
    raise FerrymanError(
        f"The images of {data.name} were read with {ours}, but those of {stored.name} with "
        f"{theirs}, so the two cannot be compared. Pass the images of {data.name} instead, or "
        "embed them again with the same options."
    )
