"""The images that a run trains on: opening, decoding and recognising them again."""

import hashlib
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED, present_classes, relabel
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.composites import Provenance
from ferryman.data.images import ImageSet, by_band_groups, concatenate
from ferryman.data.pixels import Pixels, load_pixels
from ferryman.data.resizing import WholeImage
from ferryman.data.scenes.windows import are_scenes, cut_into_windows
from ferryman.data.sources import LabelUse, Source, open_images
from ferryman.training.plan import PretrainPlan, with_stored
from ferryman.training.recipe import Recipe

_SOURCE_OPTIONS = ("labels", "split", "domain")
_SETTINGS_OPTIONS = ("label_column", "limit", "skip_unreadable")


@dataclass(frozen=True)
class TrainingData:
    """All `sources` have the same selection. With `shared`, several processes read the pixels."""

    sources: list[Source]
    validation: Source | None
    settings: Settings
    shared: bool
    like: Provenance | None = None  # The encoder that the run starts from.
    run: Provenance | None = None  # The run itself, once it has begun.
    windows: bool | None = None  # Whether scenes are cut. By default, the images decide.

    def selection(self) -> dict[str, Any]:
        """The options that chose the images, for the plan."""
        given = {name: getattr(self.sources[0], name) for name in _SOURCE_OPTIONS}
        given |= {name: getattr(self.settings, name) for name in _SETTINGS_OPTIONS}
        return {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in given.items()
            if isinstance(value, str | int | os.PathLike) and value
        }

    def _completed_from(self, plan: PretrainPlan) -> "TrainingData":
        """With omitted options taken from the plan. Older runs did not store their --limit."""
        stored = plan.data.get("selection", {"limit": plan.data["n"]})
        sources = [
            with_stored(each, stored, _SOURCE_OPTIONS) if each.path else each
            for each in self.sources
        ]
        settings = replace(with_stored(self.settings, stored, _SETTINGS_OPTIONS), seed=plan.seed)
        if not any(each.path for each in sources):
            settings = replace(settings, label_column=self.settings.label_column)
        run = Provenance("the run", Composite.of(plan.data))
        sources = [replace(each, every_file=run.composite.first_bands) for each in sources]
        return replace(
            self,
            sources=sources,
            settings=settings,
            run=run,
            windows=bool(plan.data.get("windows")),
        )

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
        elif (
            are_scenes(images) and not self.settings.resize
            if self.windows is None
            else self.windows
        ):
            images = cut_into_windows(images, self.settings.skip_unreadable, self.settings.seed)
        if self.settings.limit is not None:
            images = images.take(sample_rows(len(images), self.settings.limit, self.settings.seed))
        return images, sets[-1] if held_out else None

    def decoded(self, images: ImageSet, size: int) -> Pixels:
        """The stored pixels. More than three bands are split into groups, as for embedding."""
        skip = self.settings.skip_unreadable
        pixels = load_pixels(by_band_groups(images), WholeImage(size), skip, on_disk=self.shared)
        warn(*pixels.images.warnings)
        if len(pixels.images) < 2:
            raise FerrymanError(f"{images.name} has only one usable image. Pass many more.")
        return pixels

    def reopened(self, plan: PretrainPlan, owner: str) -> tuple[Pixels, ImageSet | None]:
        """The same pixels that `plan` was made for, and the images to validate on."""
        data = self._completed_from(plan)
        images, held_out = data.open(plan.recipe)
        pixels = data.decoded(images, plan.stored_size)
        if fingerprint(pixels, plan.recipe) != plan.data["fingerprint"]:
            raise FerrymanError(
                f"The data differs: {owner} was started on {plan.data['n']:,} images from "
                f"{plan.data['name']}, and the {len(pixels.images):,} images from "
                f"{pixels.images.name} are not the same ones. Pass the same DATA and options, or "
                "start a new run."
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
            f"{counted(len(classes), 'class', 'classes')}. Pass --labels, or choose a method that "
            "needs no labels."
        )
    rows = np.flatnonzero(images.labels != UNLABELLED)
    if len(rows) < len(images):
        warn(f"Training leaves out {counted(len(images) - len(rows), 'image')} without a label.")
    labels = relabel(images.labels, images.class_names, classes)
    return images.with_labels(labels, classes).take(rows)
