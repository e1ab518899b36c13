"""`inspect`: what a source holds, and what is wrong with it."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.composite import Composite
from ferryman.core.errors import counted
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
    """What `inspect` found.

    Attributes
    ----------
    n, n_labelled : int
        The number of images, and the number that have a label.
    classes : dict of str to int
        The number of images per class.
    sizes : dict
        The `min`, `median` and `max` of the `width` and the `height`, in pixels.
    unreadable : dict of str to str
        The id of each image that cannot be read, with the cause.
    duplicates : list of list of str
        Groups of ids whose pixels are identical.
    dim : int or None
        The number of dimensions, if the data are embeddings.
    near_duplicates : list of list of str, or None
        Groups of ids whose embeddings are nearly the same. None for images without an `encoder`.
    bands, range : list or None
        The bands and the range with which the images were read, whether given, measured or stored.
        The range is a low and a high value, or one such pair per band.
    n_bands : int or None
        The number of bands per image. None for 8-bit grey and RGB images.
    out : Path or None
        The path of the contact sheet.
    columns : dict of str to int
        The columns of the data and its label file besides the ids and labels, each with its number
        of distinct values. Empty cells do not count.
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
    columns: dict[str, int] = field(default_factory=dict)

    def summary(self) -> list[str | Table]:
        what = counted(self.n, "embedding" if self.dim else "image")
        what += f" with {counted(self.dim, 'dimension')}" if self.dim else ""
        classes = counted(len(self.classes), "class", "classes")
        labelled = (
            f"{self.n_labelled:,} labelled, in {classes}" if self.classes else "without labels"
        )
        parts: list[str | Table] = [f"Found {what}, {labelled}."]
        parts += [
            f"The {side} ranges from {size['min']} to {size['max']} pixels, with a median of "
            f"{size['median']}."
            if size["min"] < size["max"]
            else f"The {side} is {counted(size['min'], 'pixel')}."
            for side, size in self.sizes.items()
        ]
        if composite := replace(Composite.asked(vars(self)), n_bands=self.n_bands):
            parts.append(f"The images are read with {composite}.")
        for header, rows in (
            (["class", "images"], [[name, f"{n:,}"] for name, n in self.classes.items()]),
            (["column", "distinct values"], [[name, f"{n:,}"] for name, n in self.columns.items()]),
            (["unreadable", "cause"], [list(item) for item in self.unreadable.items()]),
            (["identical images"], [[", ".join(group[:6])] for group in self.duplicates]),
            (["near duplicates"], [[", ".join(group[:6])] for group in self.near_duplicates or ()]),
        ):
            if rows:
                parts.append(Table(header, rows[:_MOST_LINES]))
            if len(rows) > _MOST_LINES:
                parts.append(f"Use --json to see all {len(rows):,} rows.")
        return parts + [f"The contact sheet is in {self.out}."] * bool(self.out)


@verb("photos/ --labels labels.csv --out sheet.png")
def inspect(
    data: o.Data,
    *,
    encoder: Annotated[Any, o.encoder_option("If given, near duplicates are also found.")] = None,
    image_size: o.ImageSize = None,
    out: Annotated[
        PathLike | None,
        o.path_option(
            "A .png or .jpg file for a contact sheet of what the network will see.", "FILE"
        ),
    ] = None,
    overwrite: o.Overwrite = False,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[EmbeddingOptions],
) -> InspectResult:
    """Show the classes, columns, image sizes, unreadable files and duplicates.

    Every image is decoded. Unreadable images are always listed. With `skip_unreadable`, they are
    also left out of the counts.

    Returns
    -------
    InspectResult
        The counts, and any problems that were found.

    Examples
    --------
    >>> ferryman.inspect("photos").classes
    {'ant': 12, 'bee': 12, 'cat': 12}
    """
    from ferryman.core.embeddings import Embeddings
    from ferryman.data.classes import class_counts
    from ferryman.data.composites import composite_of
    from ferryman.data.images import ImagesOrEmbeddings
    from ferryman.data.origin import images_of
    from ferryman.data.sources import Source
    from ferryman.data.survey import near_duplicate_ids, survey
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import open_for
    from ferryman.report import pictures

    settings, out = Settings(**shared), None if out is None else Path(out)
    if out:
        pictures.check_contact_sheet_path(out, data)
        claim_file(out, pictures.is_contact_sheet, overwrite, [data, labels, encoder])
    source = Source(data, labels, split, domain)
    (opened,) = open_for(settings, source, encoder=encoder)
    embedder = Embedder(encoder, settings, image_size)
    if isinstance(opened, Embeddings):
        included: ImagesOrEmbeddings = opened
        classes, near = class_counts(opened), near_duplicate_ids(opened)
        counts = len(opened), sum(classes.values()), classes
        result = InspectResult(*counts, dim=opened.width, near_duplicates=near)
        image_size = image_size or opened.meta.get("image_size")
    else:
        seen = survey(opened)
        included = seen.readable if settings.skip_unreadable else opened
        classes = class_counts(included)
        counts = len(included), sum(classes.values()), classes
        result = InspectResult(*counts, seen.sizes, seen.unreadable, seen.duplicates)
        opened = seen.readable
        if encoder is not None and len(opened):
            result.near_duplicates = near_duplicate_ids(*embedder.embed_all(opened))
    composite = composite_of(opened)
    columns = {name: len({*values} - {""}) for name, values in included.samples.columns.items()}
    result = replace(result, **composite.options(), n_bands=composite.n_bands, columns=columns)
    if out and not len(opened):
        warn(f"No image can be read, so {out} is not written.")
    elif out:
        wanted = None
        if encoder is not None:
            embedder.expect(opened)
            wanted = embedder.network.preprocessing
        pictures.write_contact_sheet(out, images_of(opened), wanted, image_size, settings)
        result.out = out
    return result
