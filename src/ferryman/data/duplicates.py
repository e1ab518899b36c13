"""Near duplicates between two sets: the embeddings find them, and the pixels confirm them."""

from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from ferryman.core.embeddings import Embeddings
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import WholeImage
from ferryman.stats.duplicates import originals_in
from ferryman.stats.vectors import row_keys

_MOST_TRIED, _MOST_CONFIRMED, _MOST_LISTED = 1_000, 100, 6
_NOTABLE = 0.02  # The fraction of near duplicates that is worth a warning.
_SIDE, _COARSE, _SAME_DETAIL = 40, 3.0, 0.6


@dataclass(frozen=True)
class NearDuplicate:
    """The image `id` is nearly the same as the image `original` of the other set."""

    id: str
    original: str


def warn_of_overlap(
    first: Embeddings, other: Embeddings, images: tuple[ImageSet | None, ...] = ()
) -> list[NearDuplicate]:
    """Warn of images in `other` that repeat those of `first`, and return some examples.

    `images` are those of both sets. Featureless images have alike embeddings without being copies,
    which only their pixels show.
    """
    same = np.isin(row_keys(other.embeddings), row_keys(first.embeddings))
    if count := int(same.sum()):
        warn(
            f"{other.name} shares {count:,} of its {len(other):,} images with {first.name}, "
            "judging by identical embeddings. The accuracy on the shared images is optimistic."
        )
    rest = np.flatnonzero(~same)
    tried = rest[sample_rows(len(rest), _MOST_TRIED, 0)]
    originals = originals_in(other.embeddings[tried], first.embeddings)
    near = np.flatnonzero(originals >= 0)
    some = near[sample_rows(len(near), _MOST_CONFIRMED, 0)]
    pairs = [NearDuplicate(other.ids[tried[row]], first.ids[originals[row]]) for row in some]
    pictured = [each for each in images if each is not None]
    if pairs and len(pictured) == 2:
        before = _details(pictured[0], [each.original for each in pairs])
        after = _details(pictured[1], [each.id for each in pairs])
        pairs = [p for p in pairs if _match(before.get(p.original), after.get(p.id))]
    fraction = len(near) / len(tried) * len(pairs) / len(some) if pairs else 0.0
    if fraction < _NOTABLE:
        return []
    about = "About " * (len(tried) < len(rest) or len(some) < len(near))
    warn(
        f"{about}{fraction * len(rest):,.0f} of the {len(other):,} images of {other.name} "
        f"{'are' if len(pictured) == 2 else 'seem to be'} near duplicates of images in "
        f"{first.name}, such as {pairs[0].id!r} of {pairs[0].original!r}. The accuracy on them is "
        "optimistic."
    )
    return pairs[:_MOST_LISTED]


def _details(images: ImageSet, ids: list[str]) -> dict[str, np.ndarray]:
    """Each image in grey and without its coarse shading, scaled to length 1."""
    wanted, failures, found = images.with_ids(ids), dict[int, str](), {}
    resized = [*map_images(wanted, WholeImage(_SIDE), None, failures)]
    read = (image for row, image in enumerate(wanted.ids) if row not in failures)
    for name, (pixels, _) in zip(read, resized, strict=True):
        grey = pixels.mean(axis=2)
        detail = grey - ndimage.gaussian_filter(grey, _COARSE)
        found[name] = detail / (np.linalg.norm(detail) + 1e-6)
    return found


def _match(first: np.ndarray | None, second: np.ndarray | None) -> bool:
    """Whether their details agree under some shift, quarter turn or mirroring."""
    if first is None or second is None:
        return False
    shape = 2 * _SIDE, 2 * _SIDE
    turned = np.stack([np.rot90(each, turns) for each in (second, second.T) for turns in range(4)])
    correlation = fft.irfft2(fft.rfft2(first, shape) * fft.rfft2(turned, shape).conj(), shape)
    return bool(correlation.max() > _SAME_DETAIL)
