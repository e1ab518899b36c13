"""`predict`: a model's label, confidence and novelty flag for each image."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ferryman.core.atomic import check_writable
from ferryman.core.csv_files import csv_rows
from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.core.results import Result, Table
from ferryman.data.images import ImageSet
from ferryman.stats.vectors import row_blocks, softmax
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, PathLike, refuse_to_replace_input
from ferryman.workflows.support.model import load_model
from ferryman.workflows.support.verb import verb


@dataclass
class PredictResult(Result):
    out: Path
    n: int
    n_novel: int
    classes: dict[str, int]

    def summary(self) -> list[str | Table]:
        rows = [[name, f"{count:,}"] for name, count in Counter(self.classes).most_common(20)]
        return [
            f"Wrote {self.n:,} predictions to {self.out}, {self.n_novel:,} of them flagged novel.",
            Table(["label", "images"], rows),
        ]


@verb
def predict(
    data: Data,
    *,
    model: PathLike,
    out: PathLike,
    encoder: EncoderSpec = None,
    split: str | None = None,
    domain: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> PredictResult:
    """Stream `id`, `label`, `confidence` and `novel` to the CSV file `out`.

    `encoder` is needed only to give images to a model that was fitted on embeddings.
    """
    out, loaded = Path(out), load_model(model)
    check_writable(out)
    refuse_to_replace_input(out, data)
    spec = loaded.encoder if encoder is None else encoder
    size = None if encoder is None else loaded.meta.get("image_size")
    embedding = Embedding(spec, size, device, skip_unreadable, loaded.layer, seed)
    opened = Input(data, "", None, split, domain).open(embedding.warnings, limit, seed)
    if isinstance(opened, ImageSet) and spec is None:
        raise FerrymanError(
            f"The model {loaded.folder} was fitted on embeddings and has no encoder. "
            "Pass embeddings, or the --encoder that made them."
        )
    result = PredictResult(
        out, 0, 0, dict.fromkeys(loaded.class_names, 0), warnings=embedding.warnings
    )
    with csv_rows(out, ["id", "label", "confidence", "novel"]) as write:
        for batch in _batches(opened, embedding):
            loaded.check(batch)
            chances = softmax(loaded.classifier.logits(batch.embeddings))
            names = [loaded.class_names[label] for label in chances.argmax(axis=1)]
            novel = loaded.territory.is_novel(batch.embeddings)
            flags = np.where(novel, "true", "false").tolist()
            write(zip(batch.ids, names, chances.max(axis=1).round(6).tolist(), flags, strict=True))
            result.n += len(batch)
            result.n_novel += int(novel.sum())
            for name in names:
                result.classes[name] += 1
    return result


def _batches(opened: ImageSet | Embeddings, embedding: Embedding) -> Iterator[Embeddings]:
    if isinstance(opened, Embeddings):
        rows = np.arange(len(opened))
        yield from (opened.take(rows[block]) for block in row_blocks(len(opened), 4 * opened.width))
        return
    embedder, done = embedding.embedder, 0
    prepared = embedder.prepare(opened, may_cache=False)
    for arrays in embedder.batches(prepared):
        batch = from_arrays({**arrays, "meta": embedder.meta}, opened.name)
        yield replace(batch, ids=prepared.images.ids[done : done + len(batch)])
        done += len(batch)
