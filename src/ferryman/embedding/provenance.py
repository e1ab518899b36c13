"""Find the bands and the range that a model or an encoder was made with, without loading it."""

import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ferryman.core.composite import Composite
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import read_versioned_json
from ferryman.core.progress import announce
from ferryman.core.settings import Settings
from ferryman.data.band_survey import refuse_clipped
from ferryman.data.composites import Provenance
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.origin import images_of
from ferryman.data.sources import Source, open_sources
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.network import NetworkSpec


def open_for(
    settings: Settings, *sources: Source, model: Any = None, encoder: Any = None
) -> list[ImagesOrEmbeddings]:
    """Open the sources with the bands and the range that the model or the encoder expects."""
    return open_sources(
        settings,
        *sources,
        model=provenance_of(model),
        encoder=provenance_of(encoder),
        embed_again=partial(_embedded_again, settings, encoder),
    )


def provenance_of(named: Any) -> Provenance | None:
    """Return how a network's images were read, or None if it does not state that.

    Errors are ignored here, because they are reported when the network is loaded.
    """
    if named is None or isinstance(named, Provenance):
        return named
    spec = NetworkSpec.of(named)
    if hasattr(spec.what, "provenance"):  # A model in memory.
        return spec.what.provenance
    with suppress(Exception):
        if spec.text and (model := Path(spec.text, "model.json")).is_file():
            return Provenance.of(spec.name, read_versioned_json(model)["embeddings"])
        return Provenance(spec.name, Composite.of(_stated(spec)))
    return None


def _stated(spec: NetworkSpec) -> Mapping[str, Any]:
    path = Path(spec.text)
    if not spec.text:
        return getattr(spec.what, "origin", {})["data"]
    if path.suffix.lower() == ".pt2":
        with zipfile.ZipFile(path) as archive:
            notes = [name for name in archive.namelist() if name.endswith("/extra/ferryman.json")]
            exported = json.loads(archive.read(notes[0]))
    elif path.suffix.lower() == ".onnx":
        import onnx

        notes = onnx.load(path, load_external_data=False).metadata_props
        exported = {note.key: json.loads(note.value) for note in notes}
    else:
        return read_versioned_json(path / "encoder.json")["data"]
    if not {"format", "preprocessing"} <= exported.keys():
        raise ValueError("another program wrote it")
    return exported.get("composite", {})


def _embedded_again(
    settings: Settings, encoder: Any, data: Embeddings, composite: Composite
) -> Embeddings | None:
    """Embed the images behind `data` with another range, or return None if that is impossible."""
    named = str(data.meta.get("encoder"))
    if encoder is None or isinstance(encoder, Provenance):
        if not (named.startswith(("timm:", "hf:")) or Path(named, "encoder.json").is_file()):
            return None
        encoder = named
    embedder = Embedder(encoder, replace(settings, resize=None))
    try:
        images = replace(images_of(data).read_with(composite), name=data.name)
        embedder.expect(data, images)
        if embedder.meta["fingerprint"] != data.meta["fingerprint"]:
            return None
    except FerrymanError:
        return None
    refuse_clipped(images, "the range of the other inputs")
    announce(f"Embedding the images of {data.name} again with {composite}, like the other inputs.")
    (again,) = embedder.embed_all(
        images, n_views=[0 if data.views is None else data.views.shape[1]]
    )
    return replace(again, meta=data.meta | again.meta)
