"""The images that a run trains on."""

import hashlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import UNLABELLED, present_classes, relabel
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.composites import Provenance
from ferryman.data.images import ImageSet, by_band_groups, concatenate
from ferryman.data.pixels import Pixels, load_pixels
from ferryman.data.resizing import WholeImage
from ferryman.data.sources import LabelUse, Source, open_images
from ferryman.training.plan import Plan
from ferryman.training.recipe import Recipe

_OF_SOURCES, _OF_SETTINGS = (
    ("labels", "split", "domain"),
    ("label_column", "limit", "skip_unreadable"),
)


@dataclass(frozen=True)
class Corpus:
    """All `sources` have the same selection. With `shared`, several processes read the pixels."""

    sources: list[Source]
    validation: Source | None
    settings: Settings
    shared: bool
    like: Provenance | None = None  # The encoder that the run starts from.
    run: Provenance | None = None  # The run itself, once it has begun.

    def selection(self) -> dict[str, Any]:
        """The options that chose the images, for the plan."""
        given = {name: getattr(self.sources[0], name) for name in _OF_SOURCES}
        given |= {name: getattr(self.settings, name) for name in _OF_SETTINGS}
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in given.items()
            if isinstance(value, str | int | os.PathLike) and value
        }

    def as_in(self, plan: Plan) -> "Corpus":
        """Options that are left out come from the run. Older runs did not note their --limit."""
        stored = plan.data.get("selection", {"limit": plan.data["n"]})

        def completed(given: Any, names: tuple[str, ...]) -> Any:
            omitted = (n for n in names if getattr(given, n) is None or getattr(given, n) is False)
            return replace(given, **{name: stored[name] for name in omitted if name in stored})

        sources = [completed(each, _OF_SOURCES) if each.path else each for each in self.sources]
        settings = replace(completed(self.settings, _OF_SETTINGS), seed=plan.seed)
        if not any(each.path for each in sources):
            settings = replace(settings, label_column=self.settings.label_column)
        run = Provenance("the run", Composite.of(plan.data))
        sources = [replace(each, every_file=run.composite.first_bands) for each in sources]
        return replace(self, sources=sources, settings=settings, run=run)

    def open(self, recipe: Recipe) -> tuple[ImageSet, ImageSet | None]:
        """The images to train on, and those to validate on."""
        use = LabelUse.AS_FOUND if recipe.needs_labels else LabelUse.UNREAD
        sources = [replace(source, label_use=use) for source in self.sources]
        held_out = [self.validation] if self.validation else []
        sets = open_images(
            replace(self.settings, limit=None),
            *sources,
            *held_out,
            model=self.run,
            encoder=self.like,
        )
        images = concatenate(sets[: len(sources)], " + ".join(source.name for source in sources))
        if recipe.needs_labels:
            images = _labelled(images, recipe.method)
        if self.settings.limit is not None:
            images = images.take(sample_rows(len(images), self.settings.limit, self.settings.seed))
        return images, sets[-1] if held_out else None

    def decoded(self, images: ImageSet, size: int) -> Pixels:
        """More than three bands are learnt from three at a time, as they will be embedded."""
        skip = self.settings.skip_unreadable
        pixels = load_pixels(by_band_groups(images), WholeImage(size), skip, on_disk=self.shared)
        warn(*pixels.images.warnings)
        if len(pixels.images) < 2:
            raise FerrymanError(f"{images.name} has one usable image. Pretraining needs many.")
        return pixels

    def again(self, plan: Plan, owner: str) -> tuple[Pixels, ImageSet | None]:
        """The very pixels that `plan` was made for, and the images to validate on."""
        corpus = self.as_in(plan)
        images, held_out = corpus.open(plan.recipe)
        pixels = corpus.decoded(images, plan.stored_size)
        if fingerprint(pixels, plan.recipe) != plan.data["fingerprint"]:
            raise FerrymanError(
                f"The data differs: {owner} was started on {plan.data['n']:,} images of "
                f"{plan.data['name']}, and the {len(pixels.images):,} of {pixels.images.name} are "
                "not the same. Pass the same DATA and options, or start a new run."
            )
        return pixels, held_out


def fingerprint(pixels: Pixels, recipe: Recipe) -> str:
    if not recipe.needs_labels:
        return pixels.fingerprint
    content = pixels.fingerprint.encode() + pixels.images.labels.tobytes()
    return hashlib.sha256(content).hexdigest()[:16]


def _labelled(images: ImageSet, method: str) -> ImageSet:
    classes = present_classes(images.labels, images.class_names)
    if len(classes) < 2:
        raise FerrymanError(
            f"--method {method} needs labels of two or more classes, and {images.name} has "
            f"{len(classes)}. Pass --labels, or choose a method that needs none."
        )
    rows = np.flatnonzero(images.labels != UNLABELLED)
    if len(rows) < len(images):
        warn(f"{len(images) - len(rows):,} images have no label and are unused.")
    labels = relabel(images.labels, images.class_names, classes)
    return images.with_labels(labels, classes).take(rows)
