"""A CPU trains in bfloat16 only where it has instructions for it."""

import pytest
import torch

import ferryman
from ferryman import FerrymanError
from ferryman.encoders.devices import trains_in_bfloat16
from ferryman.training.step import Trainer
from tests.helpers import SMALL_HEAD, TINY, pictures

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "instructions, pixels, setting, wanted",
    [
        ("amx_bf16", 512 * 32**2, "", True),
        ("avx512_bf16", 512 * 32**2, "", True),
        ("avx512_vnni", 512 * 32**2, "", False),
        ("amx_bf16", 32 * 16**2, "", False),
        ("amx_bf16", 512 * 32**2, "0", False),
        ("avx2", 32 * 16**2, "1", True),
    ],
)
def test_the_choice(instructions, pixels, setting, wanted, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {instructions: True})
    monkeypatch.setenv("FERRYMAN_BFLOAT16", setting)
    assert trains_in_bfloat16(CPU, pixels) is wanted


def test_a_wrong_setting_is_named(monkeypatch):
    monkeypatch.setenv("FERRYMAN_BFLOAT16", "yes")
    with pytest.raises(FerrymanError, match="0 or 1"):
        trains_in_bfloat16(CPU, 1)


@pytest.mark.parametrize("method", ["dm", "simclr", "vicreg"])
def test_it_learns_as_in_float32_and_keeps_float32_weights(method, tmp_path, monkeypatch):
    kinds, real, losses = [], Trainer.forward, []

    def forward(self, views):
        kinds.append((found := real(self, views))[0].dtype)
        return found

    monkeypatch.setattr(Trainer, "forward", forward)
    for setting in "01":
        monkeypatch.setenv("FERRYMAN_BFLOAT16", setting)
        options = TINY | {"method": method, "steps": 2, "recipe": SMALL_HEAD}
        run = ferryman.pretrain(pictures(), out=tmp_path / setting, **options)
        losses.append(run.loss)
    assert (kinds[0], kinds[-1]) == (torch.float32, torch.bfloat16)
    assert losses[1] == pytest.approx(losses[0], rel=0.05)
    assert {w.dtype for w in ferryman.load_encoder(run).parameters()} == {torch.float32}
