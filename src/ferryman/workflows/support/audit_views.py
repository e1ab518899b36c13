"""The parts of an audit that need several views of each image, or DM's head."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.results import plain
from ferryman.core.sampling import sample_rows
from ferryman.data.images import ImageSet
from ferryman.shift.auditor import begin
from ferryman.shift.dm_certificate import certificate
from ferryman.shift.dm_reference import reference_figures
from ferryman.shift.findings import TargetAudit, record
from ferryman.shift.latent import image_shifts
from ferryman.shift.side import Side
from ferryman.stats.vectors import normalised
from ferryman.workflows.support.audit_sides import points_of
from ferryman.workflows.support.classes import require_views
from ferryman.workflows.support.embedding import Embedding

_MOST_IMAGES, _MOST_VIEWED = 2_000, 500


@dataclass
class ViewAudit:
    embedding: Embedding
    n_views: int
    normalize: bool

    @property
    def _is_dm(self) -> bool:
        return self.embedding.spec is not None and self.embedding.encoder.centres is not None

    def reference(self, source: Embeddings, side: Side, names: list[str]) -> dict[str, Any] | None:
        """DM's reference table, if the encoder is a DM run."""
        if not (self._is_dm and self._made_by_encoder(source)):
            return None
        rows = sample_rows(len(source), _MOST_IMAGES, self.embedding.seed)
        heads = Side(self._heads(source.embeddings[rows]), side.labels[rows], side.n_classes)
        centres = np.asarray(self.embedding.encoder.centres.cpu())  # type: ignore[union-attr]
        classes = [names[label] for label in heads.classes]
        return plain({"classes": classes, **reference_figures(heads, centres)})

    def certify(
        self,
        found: TargetAudit,
        opened: ImageSet | Embeddings,
        target: Embeddings,
        epsilon: float | None,
        sigma: float,
    ) -> None:
        """DM's certificate, for a DM run, or for stored views as they are."""
        on_head = self._is_dm and self._made_by_encoder(target)
        if not on_head and target.views is None:
            return
        rows = np.flatnonzero(target.labels >= 0)
        rows = rows[sample_rows(len(rows), _MOST_VIEWED, self.embedding.seed)]
        if len(np.unique(target.labels[rows])) < 2 or (
            isinstance(opened, Embeddings) and target.views is None
        ):
            found.warnings.append("DM's certificate needs views of labelled images, so dm is null.")
            return
        views = self._views(opened, target, rows)
        views = self._heads(views) if on_head else normalised(views) if self.normalize else views
        found.dm = plain(certificate(views, target.labels[rows], epsilon, sigma))

    def by_image(
        self, opened: list[ImageSet | Embeddings], embedded: list[Embeddings], position: int
    ) -> TargetAudit:
        """The audit of one target with each image as its own class."""
        source, target, seed = embedded[0], embedded[position], self.embedding.seed
        sides = [
            Side(points_of(d, self.normalize), np.full(len(d), -1), 1) for d in (source, target)
        ]
        found = begin(target.name, target.ids, sides[0], sides[1], seed)
        paired = source.ids == target.ids
        count = min(len(source), len(target), _MOST_IMAGES)
        means = []
        for index, data in ((0, source), (position, target)):
            require_views(opened[index])
            views = self._views(opened[index], data, sample_rows(len(data), count, seed))
            means.append((normalised(views) if self.normalize else views).mean(axis=1))
        shifts = image_shifts(means[0], means[1], paired)
        record(found, {"mean_shift": shifts.mean(), "max_class_shift": shifts.max()})
        found.estimated += ["mean_shift", "max_class_shift"]
        how = "by their ids" if paired else "by least total distance, since the ids differ"
        found.warnings.append(
            f"Each image is its own class, and {count:,} were paired {how}. Accuracy and the "
            "figures that need real classes are null."
        )
        return found

    def _made_by_encoder(self, data: Embeddings) -> bool:
        return data.meta.get("fingerprint") == self.embedding.embedder.meta["fingerprint"]

    def _views(
        self, opened: ImageSet | Embeddings, data: Embeddings, rows: np.ndarray
    ) -> np.ndarray:
        if isinstance(opened, ImageSet):
            embedder = self.embedding.embedder
            images = opened.with_ids([data.ids[row] for row in rows])
            return np.asarray(embedder.embed(embedder.prepare(images), self.n_views).views)
        return np.asarray(data.views)[rows]

    def _heads(self, features: np.ndarray) -> np.ndarray:
        if self.embedding.layer == "head":
            return features
        import torch

        with torch.no_grad():
            flat = torch.tensor(features).flatten(0, -2)
            return self.embedding.encoder.project(flat).numpy().reshape(*features.shape[:-1], -1)
