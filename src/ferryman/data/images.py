"""A set of images with ids and labels, whatever format it came from."""

import bisect
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias, cast

import numpy as np

from ferryman.core.columns import Columns
from ferryman.core.composite import Composite, n_groups
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED, spelt_as
from ferryman.core.samples import HasSamples, Samples
from ferryman.data.containers import Container
from ferryman.data.decoding import RawImage, Stored, ToDecode, decode
from ferryman.data.rasters.raster import UnreadableImageError


class Unread(NamedTuple):
    """An image that `fetch` reads from the `files` of a container. Pickled, it holds no pixels.

    With `is_request`, reading it means waiting for a network, and any thread may do that.
    """

    fetch: Callable[[], Stored]
    container: Container
    files: Sequence[str]
    is_request: bool = False
    composite: Composite | None = None


def to_decode(image: Unread | ToDecode) -> ToDecode:
    if isinstance(image, Unread):
        return ToDecode(image.fetch(), cast(Composite, image.composite))
    return image


@dataclass(frozen=True, eq=False)
class ImageSet(HasSamples):
    """Images that are decoded on demand, as `load_images` returns them.

    Item i is an upright, full-size RGB `uint8` array of shape (H, W, 3). If an image has more than
    three bands, the item shows the first three, but a verb that is given the set reads them all.

    Attributes
    ----------
    ids : list of str
        The name of each image in label files and results.
    labels : ndarray of shape (n,)
        Positions in `class_names`, with -1 for no label.
    class_names : list of str
        The names of the classes.
    warnings : list of str
        The warnings that arose while the images were opened.

    Examples
    --------
    >>> images = ferryman.load_images("photos")
    >>> images[0].dtype, images.class_names[images.labels[0]]
    (dtype('uint8'), 'ant')
    """

    name: str
    samples: Samples
    _fetch: Callable[[int], RawImage | Unread]
    warnings: list[str] = field(default_factory=list)
    _rows: np.ndarray | None = None
    _stamp: Callable[[], str] | None = None  # Changes when the files do. None without files.
    _origin: dict[str, str | None] | None = None  # The path, split and domain that were read.
    _composite: Composite = Composite()  # noqa: RUF009
    _masks: Callable[[int], Stored | None] | None = None  # It takes the same rows as `_fetch`.

    def __repr__(self) -> str:
        return f"ImageSet({self.name!r}, {len(self)} images, {len(self.class_names)} classes)"

    def __getitem__(self, index: int) -> np.ndarray:
        index = range(len(self))[operator.index(index)]
        try:
            return np.array(decode(self._to_decode(index)))
        except UnreadableImageError as error:
            # A cause that names an option is its own remedy.
            remedy = "" if "--" in str(error) else " Replace or remove it."
            raise FerrymanError(
                f"{self.name}: {self.ids[index]} cannot be read: {error}.{remedy}"
            ) from error

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[index] for index in range(len(self)))

    def raw(self, index: int) -> Stored:
        """The image as stored: a path, encoded bytes or pixels."""
        return self._to_decode(index).stored

    def _to_decode(self, index: int) -> ToDecode:
        return to_decode(self._located(index))

    def _located(self, index: int) -> Unread | ToDecode:
        raw = self._fetch(index if self._rows is None else int(self._rows[index]))
        if isinstance(raw, Unread):
            return raw._replace(composite=self._composite) if raw.composite is None else raw
        return raw if isinstance(raw, ToDecode) else ToDecode(raw, self._composite)

    def _mask(self, index: int) -> Stored | None:
        """The mask that came with an image, as stored."""
        row = index if self._rows is None else int(self._rows[index])
        return self._masks(row) if self._masks else None

    def read_with(self, composite: Composite) -> "ImageSet":
        """A copy that is read with this composite, even if it was joined from several sets."""

        def fetch(row: int) -> Stored | Unread:
            if isinstance(raw := self._fetch(row), Unread):
                return raw._replace(composite=None)
            return raw.stored if isinstance(raw, ToDecode) else raw

        return replace(self, _fetch=fetch, _composite=composite)

    def stamp(self) -> str | None:
        """A text that changes whenever the pixels may have. None for images without files."""
        if self._stamp is None:
            return None
        return self._stamp() + f" {self._composite!r}"

    def take(self, rows: np.ndarray) -> "ImageSet":
        return replace(
            self,
            samples=self.samples.take(rows),
            _rows=rows if self._rows is None else self._rows[rows],
        )

    def with_ids(self, wanted: Iterable[str]) -> "ImageSet":
        """The images with these ids, in this set's order."""
        kept = set(wanted)
        return self.take(np.flatnonzero([image_id in kept for image_id in self.ids]))

    def with_labels(self, labels: np.ndarray, class_names: list[str]) -> "ImageSet":
        return replace(self, samples=self.samples.with_labels(labels, class_names))

    def without_labels(self) -> "ImageSet":
        return self.with_labels(np.full(len(self), UNLABELLED), [])

    def with_columns(self, columns: Columns) -> "ImageSet":
        return replace(self, samples=self.samples.with_columns(columns))

    def renamed(self, ids: list[str]) -> "ImageSet":
        return replace(self, samples=replace(self.samples, ids=ids))

    def with_warnings(self, warnings: list[str]) -> "ImageSet":
        return replace(self, warnings=[*self.warnings, *warnings])


ImagesOrEmbeddings: TypeAlias = ImageSet | Embeddings


def concatenate(sets: Sequence[ImageSet], name: str) -> ImageSet:
    """Join sets, matching their classes by name. Ids that would collide gain their set's name."""
    if len(sets) == 1:
        return replace(sets[0], name=name)
    known: list[str] = []
    for number, part in enumerate(sets := list(sets)):
        sets[number] = part.with_labels(part.labels, spelt_as(part.class_names, known))
        known += [name for name in sets[number].class_names if name not in known]
    starts = np.cumsum([0, *map(len, sets)]).tolist()
    samples = Samples.concatenate([part.samples for part in sets], known)
    if len(set(samples.ids)) < len(samples):
        samples = replace(samples, ids=[f"{part.name}/{i}" for part in sets for i in part.ids])

    def place(index: int) -> tuple[ImageSet, int]:
        which = bisect.bisect_right(starts, index) - 1
        return sets[which], index - starts[which]

    def stamp() -> str:
        return "+".join(str(part.stamp()) for part in sets)

    return ImageSet(
        name,
        samples,
        lambda index: ImageSet._located(*place(index)),
        [warning for part in sets for warning in part.warnings],
        _stamp=stamp if all(part._stamp for part in sets) else None,
        _composite=sets[0]._composite,
        _masks=lambda index: ImageSet._mask(*place(index)),
    )


def by_band_groups(images: ImageSet) -> ImageSet:
    """Split each image of more than three bands into consecutive images of three bands each."""
    composite = images._composite
    if (count := n_groups(composite.channels)) == 1:
        return images
    rows = np.arange(len(images)).repeat(count)

    def fetch(row: int) -> ToDecode:
        job = images._to_decode(row // count)
        return ToDecode(job.stored, job.composite.group(row % count))

    stamp = images._stamp and (lambda: f"{images.stamp()} in threes")
    return replace(
        images.take(rows), _fetch=fetch, _rows=None, _stamp=stamp, _composite=composite.group(0)
    )
