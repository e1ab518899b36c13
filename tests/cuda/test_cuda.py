"""What only a GPU can show. These import nothing that a bare machine might lack."""

import copy

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn

import ferryman
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.distributed import join_group, synchronise_batch_norm
from ferryman.training.graphs import Replay
from ferryman.training.optimisers import in_stacks
from ferryman.training.step import StepRunner
from tests.helpers import TINY, metrics_of, pictures
from tests.steps import RECIPES, runner_of

pytestmark = [
    pytest.mark.cuda,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU"),
]
ON_CUDA = TINY | {"device": "cuda", "batch_size": 24}


@pytest.fixture
def never_waiting():
    def call(work):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return work()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return call


@pytest.mark.parametrize(("name", "arch"), RECIPES)
def test_a_step_never_waits_and_has_the_cpus_views(run, name, arch, never_waiting):
    runner = runner_of(run, name, "cuda", arch)
    trainer, batches = runner.trainer, runner.batches
    trainer.step(*batches(0), 0.01)
    losses = never_waiting(lambda: [trainer.step(*batches(step), 0.01) for step in range(1, 7)])
    assert losses[-1].dtype == torch.float32 and losses[-1].isfinite()
    on_cpu = runner_of(run, name, "cpu", arch).batches(3)
    torch.testing.assert_close(batches(3), on_cpu, atol=1e-3, rtol=0, check_device=False)


@pytest.mark.parametrize(("name", "arch"), RECIPES)
def test_replayed_steps_are_the_direct_ones(run, name, arch, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    direct, replayed = (runner_of(run, name, "cuda", arch) for _ in range(2))
    replayed.capture()
    losses = []
    for step in range(17):
        lr = 2.0 ** -(9 + step % 3)  # Exact in float32, and changing.
        for runner in (direct, replayed):
            torch.manual_seed(step)
            losses.append(runner(step, lr).item())
    assert len(replayed.replay.graphs) == (2 if name == "dm-paper" else 1)
    assert losses[1::2] == pytest.approx(losses[::2], rel=0.02, abs=0.02)
    start = ferryman.load_encoder(run).backbone[0].weight.cuda()
    ours, theirs = (each.trainer.encoder.backbone[0].weight for each in (replayed, direct))
    assert (ours - theirs).norm() < 0.1 * (theirs - start).norm()


def test_work_that_waits_is_done_without_a_graph(caplog):
    replay = Replay(lambda x: x.sum().item(), torch.device("cuda"))
    assert [replay((), [torch.full((2,), i, device="cuda")]) for i in range(4)] == [0, 2, 4, 6]
    assert not replay.graphs and "without CUDA graphs" in caplog.text


@pytest.mark.parametrize("mode", ["off", "on", "auto"])
def test_a_run_learns_resumes_and_embeds_as_on_the_cpu(tmp_path, mode, caplog, monkeypatch):
    real = StepRunner.__call__

    def cut_off(self, step, lr):
        if step == 50:
            assert bool(self.replay and self.replay.graphs) == (mode == "auto")
            raise KeyboardInterrupt
        return real(self, step, lr)

    options = ON_CUDA | {"steps": 100, "compile": mode, "checkpoint_every": 20, "resume": True}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StepRunner, "__call__", cut_off)
        ferryman.pretrain(pictures(96), out=tmp_path, **options)
    ferryman.pretrain(pictures(96), out=tmp_path, validate=pictures(), **options)
    rows = metrics_of(tmp_path)
    assert rows[-1]["loss"] < rows[0]["loss"] and "continues without" not in caplog.text
    on_cpu, on_cuda = (
        ferryman.embed(pictures(), encoder=tmp_path, device=d).embeddings for d in ("cpu", "cuda")
    )
    assert np.linalg.norm(on_cuda - on_cpu) < 2e-5 * np.linalg.norm(on_cpu)


def test_fast_is_half_precision(run, photos):
    half, exact = (
        ferryman.embed(photos, encoder=run, device="cuda", fast=f) for f in (True, False)
    )
    error = np.linalg.norm(half.embeddings - exact.embeddings) / np.linalg.norm(exact.embeddings)
    assert half.engine == "float16" and 0 < error < 0.01


def test_a_default_batch_is_halved_until_it_fits(tmp_path):
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction((0.15 * free + 3e9) / total)
    try:
        options = {"arch": "resnet18", "image_size": 224, "compile": "off", "device": "cuda"}
        result = ferryman.pretrain(pictures(256), out=tmp_path, steps=2, **options)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert load_checkpoint(tmp_path).plan["batch_size"] < 256
    assert result.steps == 2 and "does not fit" in result.warnings[0]


def test_muons_iteration_in_bfloat16_points_where_it_does_in_float32():
    torch.manual_seed(0)
    matrix = torch.logspace(0, -1.5, 64)[:, None] * torch.randn(64, 576)
    exact, rounded = (in_stacks([each])[0].cpu().flatten() for each in (matrix, matrix.cuda()))
    assert torch.cosine_similarity(exact, rounded, dim=0) > 0.995


def test_shared_norms_never_wait(never_waiting, monkeypatch):
    for library in ("GLOO", "NCCL"):
        monkeypatch.setenv(f"{library}_SOCKET_IFNAME", "lo")
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).cuda()
    synchronise_batch_norm(shared := copy.deepcopy(plain))
    images = torch.randn(6, 3, 5, 5, device="cuda")
    with join_group("cuda", 0, 0, 1, dist.HashStore()):
        torch.testing.assert_close(shared(images), plain(images), atol=1e-4, rtol=0)
        never_waiting(lambda: shared(images).square().sum().backward())
        compiled = torch.compile(shared, fullgraph=True)
        torch.testing.assert_close(compiled(images), plain(images), atol=1e-2, rtol=0)
