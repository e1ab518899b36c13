"""The step is fit for a GPU. Most of that can be checked without one."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

import ferryman
from ferryman.objectives import DistributionMatching
from ferryman.training import setup as training_setup
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.step import Trainer
from tests.helpers import TINY, assert_same_weights, pictures
from tests.steps import RECIPES, runner_of


def parts_of(run, name, arch="resnet18"):
    runner = runner_of(run, name, "cpu", arch)
    return runner.trainer, runner.batches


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
    trainer, batches = parts_of(run, name, arch=arch)
    with Waits() as waits:
        loss = trainer.step(*batches(0), lr=0.01)
        assert not waits.found
        loss.item()
        assert waits.found


def test_the_network_compiles_to_one_graph_and_runs_once_a_critic_step(run):
    trainer, batches = parts_of(run, "dm-paper")
    explained = torch._dynamo.explain(trainer.network)(batches(0)[0])
    assert (explained.graph_count, explained.graph_break_count) == (1, 0)
    table = torch.from_numpy(batches._views.table(np.full((8, 2), 16), np.random.default_rng(0)))
    explained = torch._dynamo.explain(batches.from_table)(torch.zeros(8, 16, 16, 3).byte(), table)
    assert (explained.graph_count, explained.graph_break_count) == (1, 0)
    passes = []
    trainer.encoder.backbone.register_forward_hook(lambda *_: passes.append(1))
    trainer.step(*batches(0), lr=0.01)
    assert len(passes) == 1


def test_training_goes_on_where_there_is_no_compiler(tmp_path, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no C++ compiler")

    real = torch.compile
    monkeypatch.setattr(torch, "compile", lambda network, **_: real(network, backend=broken))
    for mode in ("on", "off"):
        ferryman.pretrain(pictures(), out=tmp_path / mode, steps=3, compile=mode, **TINY)
    assert "continues without it" in caplog.text
    assert_same_weights(tmp_path / "on", tmp_path / "off")


class Launches(TorchDispatchMode):
    """Counts operations, and among them those that bring data from the host."""

    def __init__(self):
        super().__init__()
        self.operations = self.uploads = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor) and result.is_meta and not operation.is_view:
            self.operations += 1
            self.uploads += any(isinstance(a, torch.Tensor) and a.is_cpu and a.ndim for a in args)
        return result


@pytest.mark.parametrize(("name", "arch"), RECIPES)
def test_a_step_launches_little_outside_the_captured_region(run, name, arch, monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # `meta` has none.
    runner, inside, outside = runner_of(run, name, "meta", arch), Launches(), Launches()

    def replay(key, inputs):
        with _disable_current_modes(), inside:
            return runner._on_device(*inputs)

    runner.replay = replay
    runner._lr = torch.zeros(())  # Adam can take its rate from a GPU, but not from `meta`.
    with outside:
        assert runner(0, 0.01).is_meta
    assert outside.operations <= 100 and outside.uploads == 2
    assert inside.operations > 100 and inside.uploads == 0


def test_a_loss_from_outside_the_package_is_never_replayed():
    class Mine(DistributionMatching):
        pass

    assert Mine(4, matcher="critic")._plan_step() is None
    critic = DistributionMatching(4, matcher="critic", critic_updates=0.5)
    assert [critic._plan_step() for _ in range(4)] == [1, 0, 1, 0]


def test_a_default_batch_that_does_not_fit_is_halved_and_a_chosen_one_is_kept(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(training_setup, "step_fits", lambda start, *_: start.plan["batch_size"] < 9)
    for asked, used in ((None, 6), (12, 12)):
        options = TINY | {"batch_size": asked, "overwrite": True}
        result = ferryman.pretrain(pictures(), out=tmp_path, steps=1, **options)
        assert load_checkpoint(tmp_path).plan["batch_size"] == used
        assert any("does not fit" in each for each in result.warnings) == (asked is None)


def test_the_callers_cudnn_settings_are_kept(tmp_path, monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "deterministic", True)
    seen, real = [], Trainer.step
    monkeypatch.setattr(
        Trainer, "step", lambda *a: seen.append((cudnn.deterministic, cudnn.benchmark)) or real(*a)
    )
    before, cudnn.conv.fp32_precision = cudnn.conv.fp32_precision, "ieee"
    try:
        ferryman.pretrain(pictures(), out=tmp_path, steps=1, validate=pictures(), **TINY)
        assert seen == [(True, False)] and cudnn.conv.fp32_precision == "ieee"
    finally:
        cudnn.conv.fp32_precision = before
