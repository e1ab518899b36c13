"""Turn opened sources into embeddings, loading torch and a network only if images need them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from itertools import chain, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.embeddings import (
    EXACT_ENGINE,
    UNREFINED_WIDTH,
    Embeddings,
    check_comparable,
    check_space,
    from_arrays,
)
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.embedding.cache_file import CacheFile, cache_limit
from ferryman.embedding.network import AS_STATED, Arrays, Network, NetworkSpec, Role
from ferryman.embedding.store import MemoryStore

if TYPE_CHECKING:
    from ferryman.embedding.caching import Leading
    from ferryman.embedding.inference import Engine, Inference, Prepared
    from ferryman.encoders.encoder import Encoder
    from ferryman.encoders.hf_models import Prompts
    from ferryman.encoders.networks import Refiner

BEST_DEFAULT, PLAIN_DEFAULT = "hf:facebook/dinov2-small", "timm:resnet18.a1_in1k"


def default_encoder() -> str:
    if find_spec("transformers"):
        warn(f"No --encoder was given, so {BEST_DEFAULT} is used.")
        return BEST_DEFAULT
    warn(
        f"No --encoder was given, so {PLAIN_DEFAULT} is used. Install the optional 'hf' packages "
        f"to use {BEST_DEFAULT}, which is more accurate."
    )
    return PLAIN_DEFAULT


class Pass(Protocol):
    """A network's pass over a set of readable images. Equal fingerprints mean equal images."""

    @property
    def images(self) -> ImageSet: ...
    @property
    def fingerprint(self) -> str | None: ...
    @property
    def seconds_saved(self) -> float: ...
    def batches(self, start: int = 0) -> Iterator[Arrays]: ...


class _PlainPass:
    def __init__(self, inference: "Inference", prepared: "Prepared", n_views: int) -> None:
        self.images, self.fingerprint, self.seconds_saved = prepared.images, prepared.fingerprint, 0
        self.batches = partial(inference.batches, prepared, n_views)


class _RefinedPass:
    def __init__(self, stages: Pass, refiner: "Refiner") -> None:
        self._stages, self._refiner = stages, refiner
        self.images, self.fingerprint = stages.images, stages.fingerprint

    @property
    def seconds_saved(self) -> float:
        return self._stages.seconds_saved

    def batches(self, start: int = 0) -> Iterator[Arrays]:
        for arrays in self._stages.batches(start):
            yield {"embeddings": self._refiner.applied(arrays["embeddings"])}


def collect(work: Pass, store: MemoryStore | None = None) -> Arrays:
    """Run a pass from where the store stopped, and return the outputs for all its images."""
    store = store or MemoryStore(len(work.images))
    return store.filled(work.batches(store.done))


class Embedder:
    """Embeds a verb's inputs with one network. If `given` is None, that is the default one."""

    def __init__(
        self,
        given: Any,
        settings: Settings,
        image_size: int | None = None,
        layer: str = "backbone",
        *,
        role: Role = Role.ENCODER,
        devices: int = 1,
        known_as: dict[str, Any] | None = None,
    ) -> None:
        self._options = {"image_size": image_size, "resize": settings.resize}
        self.spec = None if given is None else NetworkSpec.of(given, **self._options)
        self.settings, self.layer, self._role, self._devices = settings, layer, role, devices
        self.known_as = known_as
        self.images_per_second: float | None = None  # Of the last `embed_all`, without the cache.
        self.leading: Leading | None = None
        self._settled = False

    @cached_property
    def network(self) -> Network:
        from ferryman.embedding.loading import resolve

        return resolve(NetworkSpec.of(self.spec), self._role)

    @cached_property
    def inference(self) -> "Inference":
        from ferryman.embedding.inference import Inference

        return Inference(self.network, self.settings, self.layer, self._devices)

    @property
    def meta(self) -> dict[str, Any]:
        return self.known_as or self.inference.meta

    @property
    def own_encoder(self) -> "Encoder | None":
        """The network, if it is one of Ferryman's own."""
        return None if self.spec is None else getattr(self.network, "encoder", None)

    def follow(self, meta: Mapping[str, Any]) -> None:
        """Adopt the settings that these embeddings were made with, unless the user chose others."""
        if self.spec is None or "network" in vars(self):
            return
        if self.spec.image_size is None and self.spec.transform is None:
            self.spec = replace(self.spec, image_size=meta.get("image_size"))
        if meta.get("fingerprint") and self._role is Role.ENCODER:
            # Embeddings without this key were made before whole images became the default.
            resize = self.spec.resize or (
                meta.get("resize") if self.spec.transform is None else None
            )
            channels = self.spec.channels or Composite.of(meta).channels
            self.spec = replace(self.spec, resize=resize or AS_STATED, channels=channels)
        if meta.get("layer") == "head":
            self.layer = "head"

    def expect(self, *opened: ImagesOrEmbeddings) -> None:
        """Choose the network and its settings, to match any embeddings among these sets."""
        images = [data for data in opened if isinstance(data, ImageSet)]
        if self.spec is None and len(images) == len(opened):
            self.spec = NetworkSpec.of(default_encoder(), **self._options)
        if self.spec is None and images:
            raise FerrymanError(
                f"{images[0].name} holds images, which must be embedded with the encoder that made "
                "the embeddings in the other inputs. Pass it as --encoder, or pass only embedding "
                "files."
            )
        for data in opened:
            if isinstance(data, Embeddings):
                self.follow(data.meta)
        if images and self.spec is not None and "network" not in vars(self):
            self.spec = replace(self.spec, channels=images[0]._composite.channels)

    def settle_engine(self, *opened: ImagesOrEmbeddings) -> None:
        """Choose the engine once, on a sample of all sets, to keep their embeddings comparable."""
        images = [data for data in opened if isinstance(data, ImageSet)]
        if self.settings.fast and images and not self._settled:
            from ferryman.embedding.fast import choose_engine

            self.expect(*opened)
            self._settled = True
            choose_engine(self.inference, images, self.cache, self.settings.seed)

    @property
    def lower_precision(self) -> "Engine | None":
        """The engine that `--fast` has chosen, unless it is the exact one."""
        engine = self.inference.engine if self._settled else None
        return engine if engine and engine.name != EXACT_ENGINE else None

    def adopt_engine(self, engine: "Engine | None") -> None:
        """Take the choice that another process has made for the same network."""
        self._settled = True
        if engine:
            self.inference.use(engine)

    def identity(self) -> list[Any]:
        """What decides its outputs, apart from the images and from rounding."""
        network, engine = self.network, self.inference.engine
        layer = "head" if self._role is Role.MODEL else self.layer
        return [network.fingerprint(layer), network.class_names, engine.name, engine.conversion]

    def portable_spec(self) -> NetworkSpec | None:
        """For another machine. It holds the weights if the network can be stored."""
        from ferryman.encoders.storage import Packed

        if self.spec is None or (encoder := self.own_encoder) is None:
            return self.spec
        return replace(self.spec, what=Packed(encoder), weights=None)

    def prepare(
        self, *opened: ImagesOrEmbeddings, n_views: Sequence[int] = (), may_spill: bool = True
    ) -> list[Pass]:
        """Return a pass for each set of images, after checking that its images can be read."""
        self.expect(*opened)
        self.settle_engine(*opened)
        pairs = zip(opened, chain(n_views, repeat(0)), strict=False)
        return [self._pass(d, views, may_spill) for d, views in pairs if isinstance(d, ImageSet)]

    def _pass(self, images: ImageSet, n_views: int, may_spill: bool) -> Pass:
        from ferryman.embedding.caching import CachedPass

        inference, skip = self.inference, self.settings.skip_unreadable
        if n_views or self.cache is None:  # Random views depend on an image's place in its set.
            return _PlainPass(inference, inference.prepare(images, may_spill), n_views)
        if stages := self._stages:
            return _RefinedPass(stages[0]._pass(images, 0, may_spill), stages[1])
        return CachedPass(inference, self.cache, self.key, images, skip, may_spill, self.leading)

    @cached_property
    def _stages(self) -> "tuple[Embedder, Refiner] | None":
        """What precedes a refiner, and the refiner. All refinements then share the cache."""
        encoder = self.own_encoder
        if self.settings.fast or UNREFINED_WIDTH not in self.inference.meta:
            return None
        if encoder is None or encoder.refiner is None or encoder.head is not None:
            return None
        return Embedder(encoder._with_refiner(None), self.settings), encoder.refiner

    @cached_property
    def cache(self) -> CacheFile | None:
        return CacheFile() if self.settings.cache and cache_limit() else None

    @cached_property
    def key(self) -> bytes:
        from ferryman.embedding.caching import network_key

        return network_key(self.inference)

    def load_for(self, *opened: ImagesOrEmbeddings) -> None:
        """Load the network now, if any of these sets needs it."""
        self.expect(*opened)
        if any(isinstance(data, ImageSet) for data in opened):
            self.meta  # noqa: B018

    def embed_all(
        self, *opened: ImagesOrEmbeddings, n_views: Sequence[int] = ()
    ) -> list[Embeddings]:
        """Return the embeddings of each set, and check that they can be compared."""
        self.load_for(*opened)
        self.settle_engine(*opened)
        began, seen, saved = time.perf_counter(), 0, 0.0
        passes, embedded = self.prepare(*opened, n_views=n_views), []
        for data, views in zip(opened, chain(n_views, repeat(0)), strict=False):
            if isinstance(data, ImageSet):
                each = passes.pop(0)
                data = self.wrap(collect(each), each.images)
                seen, saved = seen + len(data) * max(1, views), saved + each.seconds_saved
            embedded.append(data)
            check_comparable(embedded[0], data)
        self.images_per_second = seen / (time.perf_counter() - began + saved) or None
        return embedded

    def wrap(self, arrays: Arrays, images: ImageSet) -> Embeddings:
        """Return a pass's outputs as `Embeddings`, without the logits, which have no names yet."""
        if "embeddings" not in arrays:
            raise FerrymanError(
                f"{self.network.name} gives only class scores, but an audit also needs "
                "embeddings. Add an --encoder, such as timm:resnet18.a1_in1k."
            )
        meta = self.inference.engine.written_into(images._composite.written_into(self.meta))
        kept = {**arrays, "logits": None, "meta": meta}
        return replace(from_arrays(kept, images.name), samples=images.samples)

    def encoder_to_store(self, *embedded: Embeddings) -> "Encoder | None":
        """Return the encoder to store in a model, after checking that it made these embeddings."""
        if self.spec is None:
            return None
        from ferryman.encoders.storage import check_storable

        for data in embedded:
            check_space(f"--encoder {self.network.name}", data.width, self.meta, data)
        try:
            encoder = self.network.as_encoder()
            check_storable(encoder)
        except FerrymanError as error:
            warn(
                "The model is stored without its encoder, so pass --encoder whenever you use it. "
                f"{error}"
            )
            return None
        width = encoder.width if self.layer == "backbone" else embedded[0].width
        check_space(f"--encoder {encoder.name}", width, {}, embedded[0])
        return encoder

    def prompts(self) -> "Prompts | None":
        """Return the network's text model, if it has one."""
        text = self.spec.text if self.spec else ""
        if not (text.startswith("hf:") or (text and Path(text, "config.json").is_file())):
            return None
        from ferryman.encoders.hf_models import Prompts

        return Prompts.of(text.removeprefix("hf:"))

    def project(self, features: np.ndarray) -> np.ndarray:
        """Return the projection head's output for embeddings that this network made."""
        if self.layer == "head":
            return features
        import torch

        with torch.no_grad():
            projected = self.network.as_encoder().project(torch.tensor(features).flatten(0, -2))
        return projected.numpy().reshape(*features.shape[:-1], -1)
