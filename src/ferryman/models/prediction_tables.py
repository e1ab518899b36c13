"""Predictions as an Arrow table, which is one part of a folder."""

import json
import sys
from typing import Any

import numpy as np

from ferryman.core.embedding_tables import (
    arrow_array,
    header_of,
    numpy_array,
    valid_ids,
    with_header,
)
from ferryman.core.formats import FORMAT
from ferryman.models.predictions import Predictions
from ferryman.models.predictor import Batch

# Each array's column.
_COLUMNS = {
    **{name: name for name in ("confidence", "novel", "review", "probabilities")},
    "scores": "score",
}
_FITTED = "fitted_on"


def table_of(batch: Batch) -> Any:
    import pyarrow as pa

    found, fitted = batch.predictions, batch.fitted
    ids, exact = valid_ids(found.ids)
    columns = {"id": pa.array(ids, pa.string()), "label": pa.array(found.labels, pa.string())}
    for name, column in _COLUMNS.items():
        if (values := getattr(found, name)) is not None:
            columns[column] = arrow_array(values.astype(np.float32) if values.ndim > 1 else values)
    if found.tags is not None:
        columns["tags"] = pa.array(found.tags, pa.list_(pa.string()))
    if found.boxes is not None:
        columns["boxes"] = pa.array(map(json.dumps, found.boxes), pa.string())
    columns[_FITTED] = pa.array(np.zeros(len(ids), bool) if fitted is None else fitted)
    header = {"format": FORMAT, "class_names": found.classes, "engine": batch.engine}
    return with_header(pa.table(columns), header | ({"exact_ids": exact} if exact else {}))


def batch_of(table: Any) -> Batch:
    header, names = header_of(table.schema), table.column_names
    arrays: dict[str, Any] = {
        name: numpy_array(table[column].combine_chunks(), column).copy()
        if column in names
        else None
        for name, column in _COLUMNS.items()
    }
    if arrays["probabilities"] is not None:
        arrays["probabilities"] = arrays["probabilities"].astype(float)
    if "tags" in names:
        arrays["tags"] = [[*map(sys.intern, each)] for each in table["tags"].to_pylist()]
    if "boxes" in names:
        arrays["boxes"] = [[*map(tuple, json.loads(each))] for each in table["boxes"].to_pylist()]
    exact = header.get("exact_ids", {})
    ids = [exact.get(each, each) for each in table["id"].to_pylist()]
    labels = [*map(sys.intern, table["label"].to_pylist())]
    found = Predictions(ids, labels, classes=header["class_names"], **arrays)
    return Batch(found, header["engine"], table[_FITTED].to_numpy())
