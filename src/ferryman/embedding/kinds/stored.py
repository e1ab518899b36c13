"""The encoder of a run or model folder, or one that `load_encoder` returned."""

import copy
from pathlib import Path

from ferryman.embedding.encoder_network import around_encoder
from ferryman.embedding.network import Network, NetworkSpec, Role
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import DESCRIPTION_FILE, read_encoder


def open_network(spec: NetworkSpec, role: Role) -> Network | None:
    if isinstance(spec.what, Encoder):
        encoder = copy.deepcopy(spec.what).cpu()
    elif spec.text and Path(spec.text, DESCRIPTION_FILE).is_file():
        encoder = read_encoder(Path(spec.text), spec.image_size)
        encoder.name = spec.text
    else:
        return None
    spec.refuse_weights()
    encoder.set_preprocessing(encoder.preprocessing.with_resize(spec.resize))
    return around_encoder(encoder, spec, role)
