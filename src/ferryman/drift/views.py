"""The parts of an audit that need several views of each image, or DM's head."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import counted
from ferryman.core.results import finite, plain
from ferryman.core.samples import sample_rows
from ferryman.data.checks import require_views
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.findings import TargetAudit
from ferryman.drift.latent import image_shifts
from ferryman.drift.reference import Reference
from ferryman.stats.vectors import normalised
from ferryman.theory.dm import ReferenceFigures, certificate, reference_figures
from ferryman.theory.points import LabelledPoints

if TYPE_CHECKING:
    from ferryman.embedding.embedder import Embedder

_MOST_IMAGES, _MOST_VIEWED = 2_000, 500


@dataclass(frozen=True)
class AuditedSet:
    """A set as it was opened, its embeddings, and its images if they can be had."""

    opened: ImagesOrEmbeddings
    data: Embeddings
    images: ImageSet | None


@dataclass
class ViewAudit:
    embedder: "Embedder"
    n_views: int
    normalize: bool
    seed: int

    def against_parts(self, source: Embeddings, reference: Reference) -> ReferenceFigures | None:
        """DM's reference table, if the encoder is a DM run."""
        if (centres := self._centres(source)) is None:
            return None
        rows, side = sample_rows(len(source), _MOST_IMAGES, self.seed), reference.source.side
        points = self.embedder.project(source.embeddings[rows])
        heads = LabelledPoints(points, side.labels[rows], side.n_classes)
        classes = [reference.names[label] for label in heads.classes]
        return plain(ReferenceFigures(classes=classes) | reference_figures(heads, centres))

    def certify(
        self, found: TargetAudit, audited: AuditedSet, epsilon: float | None, sigma: float
    ) -> None:
        """Fill in DM's error bound, for a DM run, or for stored views as they are."""
        opened, target = audited.opened, audited.data
        on_head = self._centres(target) is not None
        if not on_head and target.views is None:
            return
        if not found.n_labelled:
            return
        rows = np.flatnonzero(target.labels >= 0)
        rows = rows[sample_rows(len(rows), _MOST_VIEWED, self.seed)]
        if len(np.unique(target.labels[rows])) < 2 or (
            isinstance(opened, Embeddings) and target.views is None
        ):
            found.warnings.append("DM's error bound needs views of labelled images, so dm is null.")
            return
        views = self._views(audited, rows)
        views = self.embedder.project(views) if on_head else self._scaled(views)
        found.dm = plain(certificate(views, target.labels[rows], epsilon, sigma))

    def shift_by_image(self, found: TargetAudit, source: AuditedSet, target: AuditedSet) -> None:
        """Fill in the shift, with each image as a class whose mean is taken over its views."""
        paired = source.data.ids == target.data.ids
        count = min(len(source.data), len(target.data), _MOST_IMAGES)
        means = []
        for each in (source, target):
            require_views(each.opened)
            views = self._views(each, sample_rows(len(each.data), count, self.seed))
            means.append(self._scaled(views).mean(axis=1))
        shifts = image_shifts(means[0], means[1], paired)
        found.mean_shift, found.max_class_shift = finite(shifts.mean()), finite(shifts.max())
        found.estimated += ["mean_shift", "max_class_shift"]
        how = "by their ids" if paired else "by least total distance, since the ids differ"
        found.warnings.append(
            f"Each image is its own class, and {counted(count, 'image was', 'images were')} paired "
            f"{how}. The accuracy and the figures that need real classes are null."
        )

    def _centres(self, data: Embeddings) -> np.ndarray | None:
        """The reference centres of the DM run that embedded `data`, if one did."""
        self.embedder.follow(data.meta)
        encoder = self.embedder.own_encoder
        if encoder is None or encoder.centres is None or encoder.bands is not None:
            return None
        made_it = data.meta.get("fingerprint") == self.embedder.meta["fingerprint"]
        return np.asarray(encoder.centres.cpu()) if made_it else None

    def _views(self, audited: AuditedSet, rows: np.ndarray) -> np.ndarray:
        opened, data = audited.opened, audited.data
        if isinstance(opened, ImageSet):
            images = opened.with_ids([data.ids[row] for row in rows])
            return np.asarray(self.embedder.embed_all(images, n_views=[self.n_views])[0].views)
        return np.asarray(data.views)[rows]

    def _scaled(self, views: np.ndarray) -> np.ndarray:
        return normalised(views) if self.normalize else views
