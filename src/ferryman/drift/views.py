"""The parts of an audit that need several views of each image, or DM's head."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.results import plain
from ferryman.core.samples import sample_rows
from ferryman.data.checks import require_views
from ferryman.data.images import ImageSet
from ferryman.data.sources import Opened
from ferryman.drift.auditor import without_classes
from ferryman.drift.findings import TargetAudit
from ferryman.drift.latent import image_shifts
from ferryman.drift.reference import Reference, points_of
from ferryman.stats.vectors import normalised
from ferryman.theory.dm_certificate import certificate
from ferryman.theory.dm_reference import reference_figures
from ferryman.theory.figures import ReferenceFigures, finite
from ferryman.theory.side import Side

if TYPE_CHECKING:
    from ferryman.embedding.embedder import Embedder

_MOST_IMAGES, _MOST_VIEWED = 2_000, 500
Both = tuple[Opened, Embeddings]  # A set as it was opened, and as it was embedded.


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
        rows, side = sample_rows(len(source), _MOST_IMAGES, self.seed), reference.source
        points = self.embedder.project(source.embeddings[rows])
        heads = Side(points, side.labels[rows], side.n_classes)
        classes = [reference.names[label] for label in heads.classes]
        return plain(ReferenceFigures(classes=classes) | reference_figures(heads, centres))

    def certify(self, found: TargetAudit, both: Both, epsilon: float | None, sigma: float) -> None:
        """DM's certificate, for a DM run, or for stored views as they are."""
        opened, target = both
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
            found.warnings.append("DM's certificate needs views of labelled images, so dm is null.")
            return
        views = self._views(both, rows)
        views = self.embedder.project(views) if on_head else self._scaled(views)
        found.dm = plain(certificate(views, target.labels[rows], epsilon, sigma))

    def by_image(self, first: Both, second: Both) -> TargetAudit:
        """The audit of one target with each image as its own class."""
        source, target = first[1], second[1]
        sides = [
            Side(points_of(d, self.normalize), np.full(len(d), -1), 1) for d in (source, target)
        ]
        found = without_classes(target.name, target.ids, sides[0], sides[1], self.seed)
        paired = source.ids == target.ids
        count = min(len(source), len(target), _MOST_IMAGES)
        means = []
        for both in (first, second):
            require_views(both[0])
            views = self._views(both, sample_rows(len(both[1]), count, self.seed))
            means.append(self._scaled(views).mean(axis=1))
        shifts = image_shifts(means[0], means[1], paired)
        found.mean_shift, found.max_class_shift = finite(shifts.mean()), finite(shifts.max())
        found.estimated += ["mean_shift", "max_class_shift"]
        how = "by their ids" if paired else "by least total distance, since the ids differ"
        found.warnings.append(
            f"Each image is its own class, and {count:,} were paired {how}. Accuracy and the "
            "figures that need real classes are null."
        )
        return found

    def _centres(self, data: Embeddings) -> np.ndarray | None:
        """Those of the DM run that embedded `data`, if one did."""
        self.embedder.follow(data.meta)
        encoder = self.embedder.own_encoder
        if encoder is None or encoder.centres is None or encoder.bands is not None:
            return None
        made_it = data.meta.get("fingerprint") == self.embedder.meta["fingerprint"]
        return np.asarray(encoder.centres.cpu()) if made_it else None

    def _views(self, both: Both, rows: np.ndarray) -> np.ndarray:
        opened, data = both
        if isinstance(opened, ImageSet):
            images = opened.with_ids([data.ids[row] for row in rows])
            return np.asarray(self.embedder.embed_all(images, n_views=[self.n_views])[0].views)
        return np.asarray(data.views)[rows]

    def _scaled(self, views: np.ndarray) -> np.ndarray:
        return normalised(views) if self.normalize else views
