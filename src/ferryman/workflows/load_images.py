"""`load_images`: any supported source as a sequence of arrays."""

from ferryman.data.images import ImageSet
from ferryman.data.parallel import readable
from ferryman.workflows.support.inputs import Data, Input, Labels
from ferryman.workflows.support.verb import verb


@verb
def load_images(
    path: Data,
    *,
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> ImageSet:
    """Open images. The result has `len`, `.ids`, `.labels` and `.class_names`.

    Item i is an upright, full-size RGB `uint8` array of shape (H, W, 3), decoded when asked for.
    With `skip_unreadable`, every image is checked now and the unreadable ones are left out.
    """
    warnings: list[str] = []
    source = Input(path, "", labels, split, domain, label_column)
    images = source.open_images(warnings, limit, seed).with_warnings(warnings)
    return readable(images, skip=True) if skip_unreadable else images
