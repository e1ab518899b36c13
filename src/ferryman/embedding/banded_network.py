"""Let any RGB encoder take more bands."""

import numpy as np
import torch

from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.network import Arrays, Network, Runner
from ferryman.encoders.bands import STATISTICS_WEIGHT, BandGroups
from ferryman.encoders.encoder import Encoder, fingerprint_of


def for_channels(network: Network, channels: int) -> Network:
    """It is left as it is if it cannot take that many."""
    if isinstance(network, EncoderNetwork):
        network.encoder.set_channels(channels)
    elif channels > network.channels == 3 and isinstance(network.resize, NetworkInput):
        return BandedNetwork(network, channels)
    return network


class BandedNetwork:
    """For a network that is no `Encoder`, such as an ONNX file."""

    def __init__(self, network: Network, channels: int) -> None:
        self.rgb, self.channels = network, channels
        self.spec, self.name, self.class_names = network.spec, network.name, network.class_names
        self.resize, self.preprocessing = network.resize, network.preprocessing

    def __repr__(self) -> str:
        return f"Network({self.name!r})"

    def fingerprint(self, layer: str) -> str:
        return fingerprint_of([self.rgb.fingerprint(layer), self.channels, STATISTICS_WEIGHT])

    def as_encoder(self) -> Encoder:
        encoder = self.rgb.as_encoder()
        encoder.set_channels(self.channels)
        return encoder

    def runner(self, device: torch.device, layer: str) -> Runner:
        run, splitter = self.rgb.runner(device, layer), BandGroups.around(self.channels, 1)

        def in_groups(batch: torch.Tensor) -> Arrays:
            features = torch.from_numpy(run(splitter.split(batch))["embeddings"])
            merged = BandGroups.around(self.channels, features.shape[1]).merge(
                features, batch.cpu()
            )
            return {"embeddings": np.asarray(merged)}

        return in_groups
