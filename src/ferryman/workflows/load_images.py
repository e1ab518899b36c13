"""`load_images`: any supported source as a sequence of arrays."""

from dataclasses import replace
from typing import Unpack

from ferryman.core.settings import ReadingOptions, Settings
from ferryman.core.warnings import collected, warn
from ferryman.data.images import ImageSet
from ferryman.data.parallel import readable
from ferryman.data.sources import Source, open_images
from ferryman.data.survey import with_early_warnings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@verb()
def load_images(
    path: o.Data,
    *,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[ReadingOptions],
) -> ImageSet:
    """Open a set of images, each of which is decoded when it is accessed.

    With `skip_unreadable`, every image is checked at once. Otherwise only the first few are
    checked, to warn of bands, pages or bit depth that would be lost.

    Returns
    -------
    ImageSet
        A sequence of RGB arrays, with `ids`, `labels` and `class_names`.

    Examples
    --------
    >>> images = ferryman.load_images("photos")
    >>> len(images), images[0].shape, images.class_names
    (36, (16, 16, 3), ['ant', 'bee', 'cat'])
    """
    settings = Settings(**shared)
    (images,) = open_images(settings, Source(path, labels, split, domain))
    images = (
        readable(images, skip=True) if settings.skip_unreadable else with_early_warnings(images)
    )
    warn(*images.warnings)
    return replace(images, warnings=collected())
