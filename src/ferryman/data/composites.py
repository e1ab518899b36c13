"""Settle one composite for all of a verb's images, so that a target is read as its source was."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ferryman.core.composite import Composite, is_auto
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.band_survey import BandSurvey, refuse_clipped
from ferryman.data.images import ImageSet, concatenate

Opened: TypeAlias = ImageSet | Embeddings
# Gives None if the images or the encoder cannot be had.
EmbedAgain: TypeAlias = Callable[[Embeddings, Composite], Embeddings | None]


@dataclass(frozen=True)
class Provenance:
    """Something that was made from images, and how those were read."""

    name: str
    composite: Composite

    @classmethod
    def of(cls, name: str, meta: Mapping[str, Any]) -> "Provenance | None":
        """Nothing is known of embeddings that another program made."""
        return cls(name, Composite.of(meta)) if meta.get("fingerprint") else None


def read_alike(
    opened: Sequence[Opened],
    leading: Sequence[Opened],
    settings: Settings,
    model: Provenance | None = None,
    encoder: Provenance | None = None,
    embed_again: EmbedAgain | None = None,
) -> list[Opened]:
    """Options come first, then the model, the embeddings and the encoder.

    Only if none of them has a range is one measured, on the `leading` images, since a new range
    would hide a shift.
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
    sample = concatenate(first, first[0].name)
    # What `load_images` was told holds for its images, unless this verb is told otherwise.
    told = [_either(asked, data._composite) for data in images]
    earlier = stored or _if_it_applies(encoder, sample)
    options = asked if earlier else next(filter(None, told), asked)
    usual = _settled(options, earlier, sample, is_auto(settings.range))
    if not (earlier or usual.range):
        usual = _with_range_of_others(usual, images[len(first) :])
    origin = earlier or Provenance(sample.name, usual)

    def read(data: ImageSet) -> ImageSet:
        own = _either(asked, data._composite)
        composite = usual if own == options else _settled(own, Provenance("", usual), data, False)
        _check(data := data.read_with(composite), origin, own, stored is not None)
        return data

    return [
        read(data) if isinstance(data, ImageSet) else _made_alike(data, stored, embed_again)
        for data in opened
    ]


def composite_of(data: Opened) -> Composite:
    if isinstance(data, ImageSet):
        return data._composite
    return Composite.of(data.meta) if data.meta.get("fingerprint") else Composite()


def _either(asked: Composite, own: Composite) -> Composite:
    """Only what was given as an option."""
    return Composite(
        asked.bands or own.bands, asked.range or (None if own.default_range else own.range)
    )


def _if_it_applies(encoder: Provenance | None, images: ImageSet) -> Provenance | None:
    """An encoder of RGB images can embed any others too, unless it was given options.

    One that stored no band count may have learnt from just such images, by their first bands.
    """
    if not encoder:
        return None
    if not (own := encoder.composite):
        survey = BandSurvey(images)
        return encoder if own.first_bands and (survey.count or survey.is_deep) else None
    general = own.channels == 3 and not _either(Composite(), own)
    return None if general and not BandSurvey(images).fits(own) else encoder


def _settled(
    asked: Composite, earlier: Provenance | None, sample: ImageSet, auto: bool
) -> Composite:
    found = earlier.composite if earlier else Composite()
    survey = BandSurvey(sample, asked.bands or found.bands)
    if asked.bands or not earlier:
        counted = not found.first_bands and (not asked.bands or survey.is_uniform)
        found = replace(found, bands=asked.bands, n_bands=survey.count if counted else None)
    if asked.range and asked.range != found.range:
        return replace(found, range=asked.range, default_range=False)
    if not found.range and auto:
        return replace(found, range=survey.exact_range())
    if not (found.range or earlier) and (limits := survey.default_range()):
        return replace(found, range=limits, default_range=True)
    return found


def _with_range_of_others(composite: Composite, others: Sequence[ImageSet]) -> Composite:
    """The leading images have 8 bits, and a default range leaves those as they are."""
    for images in others:
        survey = BandSurvey(images, composite.bands)
        if survey.fits(composite) and not survey.holds_fractions:
            return replace(composite, range=survey.default_range(), default_range=True)
    return composite


def _check(images: ImageSet, origin: Provenance, asked: Composite, binding: bool) -> None:
    """`binding` if the images must fit what `origin` has made."""
    composite, theirs = images._composite, origin.composite
    if binding and composite.channels != theirs.channels:
        raise FerrymanError(
            f"--bands chooses {len(composite.shown)} bands of {images.name}, but {origin.name} has "
            f"{len(theirs.shown) or 3}. Choose as many, or leave out --bands."
        )
    if not (composite.first_bands or asked.bands) and images.name != origin.name:
        survey = BandSurvey(images)
        if (composite.n_bands or not composite.bands) and not survey.fits(composite):
            raise FerrymanError(
                f"The images of {images.name} have {survey.count or '1 or 3'} bands, but those of "
                f"{origin.name} have {composite.n_bands or '1 or 3'}. Pass images with the same "
                "bands, or name the matching ones with --bands."
            )
    if composite.range:
        inherited = composite.range == theirs.range and not asked.range
        refuse_clipped(images, f"the range of {origin.name}" if inherited else "which was given")
    if not composite.reads_like(theirs):
        warn(
            f"The images of {origin.name} were read with {theirs}, but those of {images.name} "
            f"with {composite}. That can hide a shift or feign one: unless the files differ so, "
            "give both the same options."
        )


def _refuse_options(asked: Composite, auto: bool, stored: Provenance | None, name: str) -> None:
    theirs = stored.composite if stored else Composite()
    changed = (asked.bands not in (None, theirs.bands)) or asked.range not in (None, theirs.range)
    if changed or (auto and not theirs.range):
        raise FerrymanError(
            f"--bands and --range apply to images, and {name} holds embeddings. Give them to "
            "`ferryman embed`."
        )


def _made_alike(
    data: Embeddings, stored: Provenance | None, embed_again: EmbedAgain | None
) -> Embeddings:
    own = Provenance.of(data.name, data.meta)
    if not (own and stored) or (ours := own.composite).reads_like(theirs := stored.composite):
        return data
    # Nobody chose these ranges, so the difference is not the user's to mend.
    by_default = theirs.default_range and replace(ours, range=theirs.range) == theirs
    if by_default and embed_again and (again := embed_again(data, theirs)):
        return again
    raise FerrymanError(
        f"The images of {data.name} were read with {ours}, but those of {stored.name} with "
        f"{theirs}, so the two cannot be compared. Pass the images of {data.name} instead, or "
        "embed them again with the same options."
    )
