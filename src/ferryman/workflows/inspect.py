"""`inspect`: what a source holds, and what is wrong with it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.composite import Composite
from ferryman.core.options import PathLike
from ferryman.core.outputs import claim_file
from ferryman.core.results import Result, Table
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_MOST_LINES = 30


@dataclass
class InspectResult(Result):
    """What `inspect` saw.

    Attributes
    ----------
    n, n_labelled : int
        How many images there are, and how many have a label.
    classes : dict of str to int
        The images of each class.
    sizes : dict
        The `min`, `median` and `max` of the `width` and the `height`.
    unreadable : dict of str to str
        The cause for each id that cannot be read.
    duplicates : list of list of str
        Groups of ids with identical pixels.
    dim : int or None
        The width of the embeddings, if that is what the data is.
    near_duplicates : list of list of str, or None
        Groups of ids whose embeddings are nearly the same. None for images without an `encoder`.
    bands, range : list or None
        Those that the images were read with, be they given, measured or stored. The range is a low
        and a high value, or such a pair for each band.
    n_bands : int or None
        How many bands each image has. None for grey and RGB pictures of 8 bits.
    out : Path or None
        The contact sheet.
    """

    n: int
    n_labelled: int
    classes: dict[str, int]
    sizes: dict[str, dict[str, int]] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    duplicates: list[list[str]] = field(default_factory=list)
    dim: int | None = None
    near_duplicates: list[list[str]] | None = None
    bands: list[int] | None = None
    range: list[float] | None = None
    out: Path | None = None
    n_bands: int | None = None

    def summary(self) -> list[str | Table]:
        kind = f"embeddings of {self.dim} numbers" if self.dim else "images"
        parts: list[str | Table] = [
            f"{self.n:,} {kind}, {self.n_labelled:,} labelled, in {len(self.classes)} classes"
        ]
        parts += [
            f"{side}: {size['min']} to {size['max']} px, median {size['median']}"
            for side, size in self.sizes.items()
        ]
        if composite := replace(Composite.asked(vars(self)), n_bands=self.n_bands):
            parts.append(f"Read with {composite}")
        for header, rows in (
            (["class", "images"], [[name, f"{n:,}"] for name, n in self.classes.items()]),
            (["unreadable", "cause"], [list(item) for item in self.unreadable.items()]),
            (["identical images"], [[", ".join(group[:6])] for group in self.duplicates]),
            (["near duplicates"], [[", ".join(group[:6])] for group in self.near_duplicates or ()]),
        ):
            if rows:
                parts.append(Table(header, rows[:_MOST_LINES]))
            if len(rows) > _MOST_LINES:
                parts.append(f"and {len(rows) - _MOST_LINES:,} more, which --json lists")
        return parts + [f"The contact sheet is in {self.out}."] * bool(self.out)


@verb("photos/ --labels labels.csv --out sheet.png")
def inspect(
    data: o.Data,
    *,
    encoder: Annotated[Any, o.encoder_option("With one, near duplicates are found too.")] = None,
    image_size: o.ImageSize = None,
    out: Annotated[
        PathLike | None, o.path_option("A .png or .jpg of what the network will see.", "FILE")
    ] = None,
    overwrite: o.Overwrite = False,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[EmbeddingOptions],
) -> InspectResult:
    """Show counts, sizes, unreadable files and duplicates.

    Every image is decoded. Unreadable ones are always listed, and `skip_unreadable` leaves them out
    of the counts.

    Returns
    -------
    InspectResult
        The counts, and what is wrong.

    Examples
    --------
    >>> ferryman.inspect("photos").classes
    {'ant': 12, 'bee': 12, 'cat': 12}
    """
    from ferryman.core.embeddings import Embeddings
    from ferryman.data.checks import near_duplicate_ids
    from ferryman.data.classes import class_counts
    from ferryman.data.composites import composite_of
    from ferryman.data.origin import images_of
    from ferryman.data.sources import Source
    from ferryman.data.survey import survey
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import open_for
    from ferryman.report import contact_sheet

    settings, out = Settings(**shared), None if out is None else Path(out)
    if out:
        contact_sheet.check_destination(out, data)
        claim_file(out, contact_sheet.is_contact_sheet, overwrite, [data, labels, encoder])
    source = Source(data, labels, split, domain)
    (opened,) = open_for(settings, source, encoder=encoder)
    embedder = Embedder(encoder, settings, image_size)
    if isinstance(opened, Embeddings):
        classes, near = class_counts(opened), near_duplicate_ids(opened)
        counts = len(opened), sum(classes.values()), classes
        result = InspectResult(*counts, dim=opened.width, near_duplicates=near)
        image_size = image_size or opened.meta.get("image_size")
    else:
        seen = survey(opened)
        counted = seen.readable if settings.skip_unreadable else opened
        classes = class_counts(counted)
        counts = len(counted), sum(classes.values()), classes
        result = InspectResult(*counts, seen.sizes, seen.unreadable, seen.duplicates)
        opened = seen.readable
        if encoder is not None and len(opened):
            result.near_duplicates = near_duplicate_ids(*embedder.embed_all(opened))
    composite = composite_of(opened)
    result = replace(result, **composite.options(), n_bands=composite.n_bands)
    if out and not len(opened):
        warn(f"No image can be read, so {out} is not written.")
    elif out:
        wanted = None
        if encoder is not None:
            embedder.expect(opened)
            wanted = embedder.network.preprocessing
        contact_sheet.write(out, images_of(opened), wanted, image_size, settings)
        result.out = out
    return result
