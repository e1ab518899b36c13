import os
import socket

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

import ferryman
from ferryman import FerrymanError
from tests.helpers import TINY, ferryman_command, pictures

PHOTO = load_sample_image("china.jpg")


def published(spec):
    try:
        return ferryman.load_encoder(spec, resize="crop")
    except FerrymanError as error:
        pytest.skip(f"needs the model hub: {error}")


@pytest.mark.parametrize(("arch", "width"), [("resnet18", 512), ("test_vit", 64)])
def test_other_networks_train_and_load(tmp_path, arch, width):
    ferryman.pretrain(pictures(), out=tmp_path, steps=1, **TINY | {"arch": arch, "image_size": 32})
    encoder = ferryman.load_encoder(tmp_path)
    assert encoder(torch.rand(2, 3, 32, 32)).shape == (2, width)
    assert arch != "resnet18" or encoder.backbone.conv1.stride == (1, 1)


@pytest.mark.hub
def test_timm_embeddings_are_timms_own():
    ours = ferryman.embed([PHOTO], encoder=published("timm:resnet18.a1_in1k")).embeddings
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    np.testing.assert_allclose(
        ours, model(transform(Image.fromarray(PHOTO))[None]).detach(), atol=1e-4
    )


@pytest.mark.hub
def test_hugging_face_embeddings_are_transformers_own():
    transformers, name = pytest.importorskip("transformers"), "facebook/dinov2-small"
    ours = ferryman.embed([PHOTO], encoder=published(f"hf:{name}")).embeddings
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(
        PHOTO.copy(), return_tensors="pt"
    )
    theirs = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output
    np.testing.assert_allclose(ours, theirs.detach(), atol=3e-2)


@pytest.mark.hub
def test_a_cached_model_works_offline(photos, tmp_path):
    published(spec := "timm:resnet18.a1_in1k")
    options = ("--encoder", spec, "--limit", 2, "--out", tmp_path / "a.npz")
    assert (
        ferryman_command(
            "embed", photos, *options, env=os.environ | {"HF_HUB_OFFLINE": "1"}
        ).returncode
        == 0
    )


def test_an_unreachable_hub_gives_a_message_without_retrying(photos, tmp_path):
    with socket.socket() as refusing:  # Bound, but never listening.
        refusing.bind(("127.0.0.1", 0))
        hub = {
            "HF_ENDPOINT": f"http://127.0.0.1:{refusing.getsockname()[1]}",
            "no_proxy": "127.0.0.1",
            "HF_HUB_CACHE": str(tmp_path),
        }
        options = ("--encoder", "timm:resnet18.a1_in1k", "--out", tmp_path / "a.npz")
        done = ferryman_command("embed", photos, *options, env=os.environ | hub)
    assert done.returncode == 2 and "can be reached" in done.stderr
    assert "Retrying" not in done.stderr and "Traceback" not in done.stderr
