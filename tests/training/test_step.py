"""The step is fit for a GPU. Most of that can be checked without one."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import ferryman
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.learner import Learner
from ferryman.training.plan import Plan
from ferryman.training.recipe import PACKAGED, load_recipe
from ferryman.training.team import Team
from tests.helpers import SMALL_HEAD, TINY, assert_same_weights, metrics_of, pictures

RECIPES = [*((name, "resnet18") for name in PACKAGED), ("dm", "convnet")]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


def parts_of(run, name, device="cpu", arch="resnet18"):
    plan, team = Plan.from_dict(load_checkpoint(run, []).plan), Team(torch.device(device))
    recipe = load_recipe(SMALL_HEAD | {"extends": name}, None, arch)
    pixels, labels = pictures()
    learner = Learner(ferryman.load_encoder(run), recipe.build_objective(), recipe.optimiser, team)
    return learner, Batches(pixels, np.full((24, 2), 16), labels, plan, team)


class Waits(TorchDispatchMode):
    """Collects the operations that would make the host wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        name = operation.__name__.partition(".")[0]
        masked = (
            name.startswith("index")
            and isinstance(args[1], list | tuple)
            and any(i is not None and i.dtype == torch.bool for i in args[1])
        )
        if masked or name in ("_local_scalar_dense", "nonzero", "masked_select", "bincount"):
            self.found.add(name)
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize(("name", "arch"), RECIPES)
def test_a_step_never_reads_a_value_back(run, name, arch):
    learner, batches = parts_of(run, name, arch=arch)
    with Waits() as waits:
        loss = learner.step(*batches(0), lr=0.01)
        assert not waits.found
        loss.item()
        assert waits.found


def test_the_network_compiles_to_one_graph_and_runs_once_a_critic_step(run):
    learner, batches = parts_of(run, "dm-paper")
    explained = torch._dynamo.explain(learner.network)(batches(0)[0])
    assert (explained.graph_count, explained.graph_break_count) == (1, 0)
    passes = []
    learner.encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    learner.step(*batches(0), lr=0.01)
    assert len(passes) == 1


def test_training_goes_on_where_there_is_no_compiler(tmp_path, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no C++ compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda network, **_: real(network, backend=broken))
    for mode in ("on", "off"):
        ferryman.pretrain(pictures(), out=tmp_path / mode, steps=3, compile=mode, **TINY)
    assert "goes on without it" in caplog.text
    assert_same_weights(tmp_path / "on", tmp_path / "off")


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize(("name", "arch"), RECIPES)
def test_no_synchronisation_on_cuda(run, name, arch):
    learner, batches = parts_of(run, name, "cuda", arch)
    learner.step(*batches(0), lr=0.01)
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [learner.step(*batches(step), lr=0.01) for step in range(1, 7)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert losses[-1].dtype == torch.float32 and losses[-1].isfinite()
    on_cpu = parts_of(run, name)[1](3)[0]
    torch.testing.assert_close(batches(3)[0].cpu(), on_cpu, atol=5e-3, rtol=0)


@needs_cuda
@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["off", "on", "graphs"])
def test_a_cuda_run_learns_and_embeds_as_on_the_cpu(tmp_path, mode, caplog):
    options = TINY | {"device": "cuda", "batch_size": 24}
    ferryman.pretrain(pictures(96), out=tmp_path, steps=100, compile=mode, **options)
    rows = metrics_of(tmp_path)
    assert rows[-1]["loss"] < rows[0]["loss"] and "torch.compile failed" not in caplog.text
    both = [
        ferryman.embed(pictures(), encoder=tmp_path, device=d).embeddings for d in ("cpu", "cuda")
    ]
    np.testing.assert_allclose(*both, atol=2e-2)
