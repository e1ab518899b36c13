"""A backbone together with its normalisation and, after pretraining, its head."""

import hashlib
import json
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.bands import BandGroups
from ferryman.encoders.networks import Refiner


class Encoder(nn.Module):
    """A torch module from images to embeddings, as `load_encoder` returns it.

    It takes RGB images (N, 3, H, W), `uint8` or float in [0, 1], and normalises them itself. An
    encoder for more than three bands takes that many `channels`.

    Attributes
    ----------
    width : int
        The number of values in an embedding.
    preprocessing : Preprocessing
        How to resize images first: `image_size`, `crop_share`, `interpolation` and `squash`.
    backbone : torch.nn.Module
        The network itself, which takes normalised images.
    origin : dict
        How the weights were trained: the method, the data and the initial weights.

    Examples
    --------
    >>> encoder = ferryman.load_encoder("run")
    >>> encoder(torch.rand(2, 3, 32, 32)).shape
    torch.Size([2, 256])
    """

    mean: Tensor
    std: Tensor
    centres: Tensor | None

    def __init__(
        self,
        backbone: nn.Module,
        width: int,
        preprocessing: Preprocessing,
        architecture: dict[str, Any],
        origin: dict[str, Any],
    ) -> None:
        super().__init__()
        self.backbone = backbone
        self.name = architecture["name"]
        self.head: nn.Module | None = None
        self._joined = 0.0
        self.refiner: Refiner | None = None
        self.bands: BandGroups | None = None
        self.width = width
        self.architecture = architecture  # Enough to build the same network again.
        self.origin = origin
        self.set_preprocessing(preprocessing)
        self.register_buffer("centres", None)

    def set_preprocessing(self, preprocessing: Preprocessing) -> None:
        self.preprocessing = preprocessing
        for name in ("mean", "std"):
            values = torch.tensor(getattr(preprocessing, name)).view(1, 3, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.bands is None:
            return self._read_out(self._features(images))
        features = self._features(self.bands.split(images))
        if self.bands.own_width:  # Its refiner has learnt from all bands together.
            return self._read_out(self.bands.merge(features, images))
        return self.bands.merge(self._read_out(features), images)

    @property
    def channels(self) -> int:
        return 3 if self.bands is None else self.bands.count

    def set_channels(self, channels: int) -> None:
        if channels == self.channels:
            return
        if self.bands is not None and self.bands.own_width:
            raise FerrymanError(
                f"{self.name} was refined on {self.channels} bands, and cannot take another "
                "number of bands. Pass the encoder that it was refined from."
            )
        width = self.width if self.bands is None else self.bands.group_width
        self.bands, self.width = None, width
        self.architecture = {k: v for k, v in self.architecture.items() if k != "bands"}
        if channels > 3:
            self.set_bands(BandGroups.around(channels, width))

    def set_bands(self, bands: BandGroups) -> None:
        self.bands, self.width = bands, bands.width
        self.architecture = self.architecture | {"bands": bands.describe()}

    def _features(self, images: Tensor) -> Tensor:
        return self.backbone(self._normalised(images))

    def _read_out(self, features: Tensor) -> Tensor:
        if self._joined and self.head is not None:
            own, head = (nn.functional.normalize(x, dim=1) for x in (features, self.head(features)))
            return torch.cat([own, self._joined * head], dim=1)
        return features if self.refiner is None else self.refiner(features)

    def _set_head(self, head: nn.Module, described: dict[str, Any], joined: float) -> None:
        """Attach a head. With `joined`, its unit output is appended with that weight."""
        self.head, self._joined = head, joined
        self.width = described["widths"][0] + (described["widths"][-1] if joined else 0)
        others = {key: value for key, value in self.architecture.items() if key != "joined"}
        self.architecture = others | {"head": described} | ({"joined": joined} if joined else {})

    @property
    def _feature_width(self) -> int:
        """The width of the head's input."""
        return self.architecture["head"]["widths"][0] if self._joined else self.width

    def set_refiner(self, refiner: Refiner) -> None:
        self.refiner, self.width = refiner, refiner.width
        self.architecture = self.architecture | {"refiner": refiner.describe()}

    @property
    def _unrefined_width(self) -> int | None:
        """How many leading values of a refined embedding are the network's unchanged output."""
        intact = not self._joined and (self.bands is None or self.bands.own_width)
        return self.refiner.own_width if self.refiner and self.refiner.spread and intact else None

    def _with_refiner(self, refiner: Refiner | None) -> "Encoder":
        """Return an encoder of stages with another refiner or none. It shares this backbone."""
        width = len(self.refiner.centre) if self.refiner else self.width
        architecture = {key: each for key, each in self.architecture.items() if key != "refiner"}
        other = Encoder(self.backbone, width, self.preprocessing, architecture, self.origin)
        other.name, other.bands = self.name, self.bands
        if refiner:
            other.set_refiner(refiner)
        return other

    def _normalised(self, images: Tensor) -> Tensor:
        if images.dtype == torch.uint8:
            images = images / 255
        mean, std = self.mean, self.std
        if images.is_cpu and images.stride(1) == 1:  # A CPU vectorises over a row, not 3 channels.
            mean, std = (
                each.expand(1, 3, 1, images.shape[3]).contiguous(memory_format=torch.channels_last)
                for each in (mean, std)
            )
        normalised = (images - mean).div_(std)
        if self.architecture["family"] == "module":  # A user's `view` may need the usual layout.
            normalised = normalised.contiguous()
        return normalised.flip(1) if self.preprocessing.bgr else normalised

    def project(self, features: Tensor) -> Tensor:
        """Return the head's output for embeddings. After DM, it lies on the reference's sphere."""
        if self.bands is not None and not self.bands.own_width:
            raise FerrymanError(
                f"The head of {self.name} takes three bands. Use --layer backbone, or choose three "
                "with --bands."
            )
        if self.head is None and self.refiner and (widths := self.refiner.head_widths):
            return nn.functional.normalize(features[:, -widths[-1] :], dim=1)
        if self.head is None:
            raise FerrymanError(
                f"{self.name} has no projection head, because Ferryman did not pretrain it. "
                "Use --layer backbone."
            )
        if self._joined:
            projected = features[:, self._feature_width :] / self._joined
        else:
            projected = self.head(features)
        if self.centres is None:
            return projected
        return nn.functional.normalize(projected, dim=1) * self.centres[0].norm()

    def fingerprint(self, layer: str = "backbone") -> str:
        """Return a digest of the weights, the preprocessing and the layer."""
        uses_head = layer == "head" or self._joined
        modules = (self.backbone, self.refiner, self.head if uses_head else None)
        present = (module for module in modules if module is not None)
        joined = [self._joined] if self._joined else []
        newer = [self.architecture[key] for key in ("bands", "pooling") if key in self.architecture]
        if self.refiner and self.refiner.spread:
            newer.append(self.refiner.describe())
        return fingerprint_of([layer, self.preprocessing.to_dict(), *joined, *newer], *present)


class WithoutNormalising(nn.Module):
    """An encoder for images that something else has normalised."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder._read_out(self.encoder.backbone(images))


def fingerprint_of(settings: Any, *modules: nn.Module) -> str:
    digest = hashlib.sha256(json.dumps(settings).encode())
    for module in modules:
        # Libraries rename and reorder weights between versions, so neither may matter.
        weights = (w for w in module.state_dict().values() if isinstance(w, Tensor))
        for piece in sorted(map(digest_of, weights)):
            digest.update(piece)
    return digest.hexdigest()[:16]


def digest_of(weights: Tensor) -> bytes:
    values = weights.dequantize() if weights.is_quantized else weights.detach()
    return hashlib.sha256(values.cpu().float().contiguous().numpy().tobytes()).digest()
