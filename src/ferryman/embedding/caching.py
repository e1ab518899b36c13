"""A pass over a set of images that runs the network only on those that the cache lacks."""

import hashlib
import json
import secrets
import tempfile
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, reduce
from importlib.metadata import PackageNotFoundError, version
from operator import xor
from pathlib import Path

import numpy as np
import torch

from ferryman.core.composite import Composite
from ferryman.core.scratch import cache_folder
from ferryman.core.warnings import warn
from ferryman.data.decoding import ToDecode, content_digest, decode
from ferryman.data.images import ImageSet
from ferryman.data.parallel import (
    Omissions,
    map_all,
    map_images,
    with_omissions,
    without_unreadable,
)
from ferryman.data.pixels import fits_in_memory, fits_on_disk, shape_of
from ferryman.data.rasters.composing import Omitted
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.cache_file import Batch, CacheFile
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import EXACT, Inference
from ferryman.embedding.network import Arrays
from ferryman.encoders.encoder import digest_of

_SECONDS_BETWEEN_SAVES = 2
_BLOCK = 256
_LIBRARIES = (
    *("pillow", "pillow-heif", "tifffile", "imagecodecs", "pydicom"),
    *("torch", "torchvision", "timm", "transformers", "onnxruntime"),
)
_OWN_PACKAGES = ("core", "data", "encoders", "embedding")
_TRIAL_SHAPES = ((41, 29), (480, 720))


@dataclass(frozen=True)
class Leading:
    """Another network, with its key, whose embeddings are the first `width` values of a pass's."""

    key: bytes
    name: str
    width: int


class CachedPass:
    """A pass that reads every image when it is created, to find unreadable ones early.

    `images` are the readable ones. `seconds_saved` is what the rows from the cache once took.
    The rows that it computes are stored for the `leading` network too.
    """

    def __init__(
        self,
        inference: Inference,
        cache: CacheFile,
        network: bytes,
        images: ImageSet,
        skip: bool,
        may_spill: bool,
        leading: Leading | None = None,
    ) -> None:
        inference.check_bands(images)
        self._leading = leading
        self._inference, self._cache, self._network = inference, cache, network
        self._resize, self.seconds_saved, began = inference.network.resize, 0.0, time.perf_counter()
        self._pixels = self._room_for(images, may_spill)
        self._slots: dict[bytes, int] = {}  # The row of `_pixels` that holds each key's image.
        self._keys: list[bytes] = []
        self._notes: dict[bytes, str] = {}
        failures, omissions = dict[int, str](), Omissions(images._composite)
        for key, note, pixels in map_images(images, self._read, "Reading", failures, omissions):
            self._keys.append(key)
            self._notes[key] = note
            if pixels is not None and self._pixels is not None:
                self._pixels[self._slots.setdefault(key, len(self._slots))] = pixels
        self.images = without_unreadable(
            with_omissions(images, omissions.messages()), failures, skip
        )
        self.fingerprint = hashlib.sha256(b"".join(self._keys)).hexdigest()
        self._seconds_to_read = (time.perf_counter() - began) / (len(self._slots) or len(self))
        warn(*self.images.warnings)

    def __len__(self) -> int:
        return len(self._keys)

    @property
    def is_cached(self) -> bool:
        return self._cache.touch(self._keys) == {*self._keys}

    def batches(self, start: int = 0) -> Iterator[Arrays]:
        """Yield the outputs from row `start` on, in order."""
        keys = self._keys
        known = self._cache.touch(keys[start:])
        new = [row for row in range(start, len(keys)) if keys[row] not in known]
        with closing(self._computed(new, "Embedding")) as computed:
            for first in range(start, len(keys), _BLOCK):
                rows = range(first, min(first + _BLOCK, len(keys)))
                found = self._recalled([row for row in rows if keys[row] in known])
                records = [found[row] if row in found else next(computed) for row in rows]
                block = np.frombuffer(b"".join(map(np.void.tobytes, records)), records[0].dtype)
                yield {name: block[name].copy() for name in block.dtype.names or ()}

    def _room_for(self, images: ImageSet, may_spill: bool) -> np.ndarray | None:
        """Allocate room for the resized images. Without it, they are decoded again later."""
        if not isinstance(resize := self._resize, NetworkInput):
            return None
        shape = shape_of(images, resize)
        if fits_in_memory(images, resize):
            return np.empty(shape, np.uint8)
        if may_spill and fits_on_disk(images, resize):
            with suppress(OSError), tempfile.TemporaryFile(dir=cache_folder()) as file:
                return np.memmap(file, np.uint8, "w+", shape=shape)
        return None

    def _key(self, raw: ToDecode) -> bytes:
        return _combined(self._network, content_digest(raw))

    def _read(self, raw: ToDecode) -> tuple[bytes, str, np.ndarray | None]:
        """Return an image's key, a note of what decoding omits, and its pixels if needed.

        The note lets a second pass give the same warnings as the first.
        """
        key = self._key(raw)
        if (note := self._cache.note(key)) is not None and _restore(raw.omitted, note):
            return key, note, None
        if self._pixels is None:
            decode(raw, 1)
            return key, _note_of(raw.omitted), None
        key, pixels = self._decoded(raw, key)
        return key, _note_of(raw.omitted), pixels

    def _decoded(self, raw: ToDecode, key: bytes | None = None) -> tuple[bytes, np.ndarray]:
        """Return the key and the pixels. A file that changes meanwhile gets a random key."""
        key, pixels = key or self._key(raw), self._resize(raw)[0]
        changed = isinstance(raw.stored, Path) and self._key(raw) != key
        return secrets.token_bytes(16) if changed else key, pixels

    def _inputs(self, rows: list[int]) -> Iterator[tuple[bytes, np.ndarray]]:
        keys, slots = self._keys, self._slots
        again = self.images.take(np.array([row for row in rows if keys[row] not in slots], int))
        decoded = map_all(again, self._decoded)
        for key in (keys[row] for row in rows):
            yield (key, self._pixels[slots[key]]) if key in slots else next(decoded)  # type: ignore[index]

    def _computed(self, rows: list[int], title: str | None) -> Generator[np.void, None, None]:
        """Run the network, and store its outputs every few seconds and when it is stopped."""
        keys: deque[bytes] = deque()
        unsaved: list[tuple[bytes, np.void]] = []

        def pixels() -> Iterator[np.ndarray]:
            for key, image in self._inputs(rows):
                keys.append(key)
                yield image

        self._inference.load()
        since = time.perf_counter()
        try:
            for arrays in self._inference.outputs(pixels(), len(rows), title=title):
                records = _as_records(arrays)
                keyed = [(keys.popleft(), record) for record in records]
                if all(np.isfinite(values).all() for values in arrays.values()):
                    unsaved += keyed
                if (now := time.perf_counter()) - since > _SECONDS_BETWEEN_SAVES:
                    self._save(unsaved, now - since)
                    unsaved, since = [], now
                yield from records
        finally:
            self._save(unsaved, time.perf_counter() - since)

    def _save(self, computed: list[tuple[bytes, np.void]], seconds: float) -> None:
        computed = [(key, record) for key, record in computed if key in self._notes]
        if not computed:
            return
        seconds = seconds / len(computed) + self._seconds_to_read
        keys, records = zip(*computed, strict=True)
        notes = [self._notes[key] for key in keys]
        self._put(self._inference.network.name, keys, notes, records, seconds)
        if other := self._leading:
            vectors = np.stack([record["embeddings"][: other.width] for record in records])
            theirs = [_combined(key, self._network, other.key) for key in keys]
            self._put(other.name, theirs, notes, [*_as_records({"embeddings": vectors})], seconds)

    def _put(
        self,
        name: str,
        keys: Sequence[bytes],
        notes: list[str],
        records: Sequence[np.void],
        seconds: float,
    ) -> None:
        engine, size = self._inference.engine, self._inference.meta.get("image_size")
        kind = "embeddings" if engine is EXACT else f"embeddings ({engine.name})"
        batch = Batch(kind, name, size, json.dumps(records[0].dtype.descr), seconds)
        rows = [*zip(keys, notes, map(np.void.tobytes, records), strict=True)]
        for start in range(0, len(rows), _BLOCK):  # A full cache refuses a batch whole.
            self._cache.put(batch, rows[start : start + _BLOCK])

    def _recalled(self, rows: list[int]) -> dict[int, np.void]:
        """Read rows from the cache, and recompute any that are damaged or have been evicted."""
        stored, found = self._cache.get([self._keys[row] for row in rows]), {}
        for row in rows:
            if kept := stored.get(self._keys[row]):
                found[row] = np.frombuffer(kept.content, _record_type(kept.layout))[0]
                self.seconds_saved += kept.seconds
        if lost := [row for row in rows if row not in found]:
            found.update(zip(lost, self._computed(lost, None), strict=True))
        return found


def _combined(*digests: bytes) -> bytes:
    """Their exclusive or, so that an image's key for one network gives that for another."""
    return reduce(xor, (int.from_bytes(each[:16]) for each in digests)).to_bytes(16)


def _as_records(arrays: Arrays) -> np.ndarray:
    fields = [(name, values.dtype, values.shape[1:]) for name, values in arrays.items()]
    records = np.empty(len(next(iter(arrays.values()))), fields)
    for name, values in arrays.items():
        records[name] = values
    return records


@cache
def _record_type(layout: str) -> np.dtype:
    return np.dtype([tuple(field) for field in json.loads(layout)])


def _note_of(omitted: Omitted) -> str:
    noted = {name: np.asarray(value).tolist() for name, value in vars(omitted).items() if value}
    return json.dumps(noted) if noted else ""


def _restore(omitted: Omitted, note: str) -> bool:
    with suppress(ValueError):
        for name, value in json.loads(note or "{}").items():
            setattr(omitted, name, tuple(value) if isinstance(value, list) else value)
        return True
    return False


def network_key(inference: Inference) -> bytes:
    """Return a digest of everything besides the image that decides a network's outputs.

    The fingerprint is not enough, because it covers neither code nor heads.
    """
    network = inference.network
    digest = hashlib.sha256(software(*_OWN_PACKAGES))
    settings = [inference.meta["fingerprint"], inference.device.type, network.class_names]
    settings += [inference.engine.name, inference.engine.conversion]
    if isinstance(network, EncoderNetwork):
        encoder = network.encoder
        settings += [network.role.value, encoder.architecture]
        rest = [*(encoder.head.state_dict().values() if encoder.head else ()), encoder.centres]
        digest.update(b"".join(digest_of(each) for each in rest if each is not None))
    as_stored = json.loads(json.dumps(settings, default=str))  # Its keys are all text.
    digest.update(json.dumps(as_stored, sort_keys=True).encode())
    if not (isinstance(network, EncoderNetwork) and network.is_built_here):
        digest.update(_behaviour(inference))
    return digest.digest()


def _behaviour(inference: Inference) -> bytes:
    """Identify a user's code by its outputs for a small image and a large one."""
    rng, resize = np.random.default_rng(0), inference.network.resize
    channels = inference.network.channels
    shaded = (
        (rng.random(shape) ** np.geomspace(0.1, 10, shape[1])[:, None] * 255).astype(np.uint8)
        for shape in ((*sides, channels) for sides in _TRIAL_SHAPES)
    )
    jobs = (ToDecode(image, Composite(n_bands=channels)) for image in shaded)
    with torch.random.fork_rng(devices=[]):
        found = list(inference.outputs((resize(job)[0] for job in jobs), 2, title=None))
    return b"".join(k.encode() + v.tobytes() for arrays in found for k, v in arrays.items())


@cache
def software(*packages: str) -> bytes:
    """Identify the installed code, so that results from before an upgrade are not reused."""
    digest, root = hashlib.sha256(), Path(__file__).parent.parent
    for package in packages:
        for file in sorted((root / package).rglob("*.py")):
            digest.update(file.read_bytes())
    for library in _LIBRARIES:
        with suppress(PackageNotFoundError):
            digest.update(f"{library} {version(library)}".encode())
    return digest.digest()
