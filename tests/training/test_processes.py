"""Real processes, on the CPU and the loopback interface."""

import copy
import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from timm.layers import BatchNormAct2d
from torch import nn

import ferryman
from ferryman.encoders.devices import choose_device
from ferryman.training.distributed import join_group, synchronise_batch_norm
from tests.helpers import COMMAND, TINY, metrics_of
from tests.steps import assert_same_update

# With plain SGD, equal weights after a step mean equal gradients.
RECIPE = {"head": {"hidden": [16], "dim": 8}, "optimiser": {"name": "sgd", "lr": 0.01}}
METHODS = ("dm", "simclr", "barlow", "vicreg", "spectral", "hinge", "logistic", "supervised")
VARIANTS = {method: {"method": method} for method in METHODS} | {"critic": {"matcher": "critic"}}
OPTIONS = {"steps": 2, "recipe": RECIPE, **TINY}
SCRIPT = """
import json, sys, ferryman
photos, out, run = sys.argv[1:4]
for name, options in json.loads(sys.argv[4]).items():
    ferryman.pretrain(photos, out=f"{out}/{name}", **options)
ferryman.embed(photos, encoder=run, out=f"{out}/embedded.npz", device="cpu")
"""
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and names `lo`")


@pytest.fixture(scope="module")
def two_nodes(tmp_path_factory, photos, run):
    folder = tmp_path_factory.mktemp("nodes")
    (folder / "job.py").write_text(SCRIPT)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    jobs = json.dumps({name: OPTIONS | options for name, options in VARIANTS.items()})
    launch = f"-m torch.distributed.run --nnodes 2 --master-addr 127.0.0.1 --master-port {port}"
    nodes = [
        subprocess.Popen(
            [
                sys.executable,
                *launch.split(),
                f"--node-rank={rank}",
                folder / "job.py",
                photos,
                folder / str(rank),
                run,
                jobs,
            ],
            env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        )
        for rank in (0, 1)
    ]
    try:
        assert [node.wait(300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
    return folder


@linux_only
@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_two_nodes_give_the_loss_and_gradients_of_one_process(two_nodes, photos, tmp_path, name):
    alone = ferryman.pretrain(photos, out=tmp_path, **OPTIONS | VARIANTS[name])
    assert metrics_of(two_nodes / "0" / name)[-1]["loss"] == pytest.approx(
        alone.loss, rel=2e-3, abs=1e-4
    )
    ferryman.pretrain(photos, out=tmp_path / "start", **OPTIONS | VARIANTS[name] | {"steps": 0})
    assert_same_update(tmp_path / "start", tmp_path, two_nodes / "0" / name)


@linux_only
@pytest.mark.slow
def test_embedding_is_sharded_and_only_the_first_node_writes(two_nodes, photos, run):
    alone, shared = ferryman.embed(photos, encoder=run).data, np.load(two_nodes / "0/embedded.npz")
    assert shared["ids"].tolist() == alone.ids
    np.testing.assert_allclose(shared["embeddings"], alone.embeddings, atol=1e-5)
    assert not list((two_nodes / "1").glob("**/*"))


@pytest.mark.slow
@pytest.mark.parametrize("with_teacher", [False, True])
def test_two_devices_match_one(photos, run, tmp_path, with_teacher):
    options = OPTIONS | ({"teacher": run, "arch": "smallnet"} if with_teacher else {})
    for devices in (1, 2):
        ferryman.pretrain(photos, out=tmp_path / str(devices), devices=devices, **options)
    ferryman.pretrain(photos, out=tmp_path / "start", **options | {"steps": 0})
    assert_same_update(tmp_path / "start", tmp_path / "1", tmp_path / "2")


@linux_only
@pytest.mark.slow
def test_when_a_worker_dies_the_main_process_says_so_and_one_device_resumes(photos, tmp_path):
    options = (
        "--arch convnet --batch-size 8 --steps 60 --checkpoint-every 2 --devices 2 --device cpu"
    )
    command = [*COMMAND, "pretrain", photos, "--out", tmp_path, *options.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as main:
        while main.poll() is None and not list(tmp_path.glob("checkpoint-*4.*")):
            time.sleep(0.01)
        children = Path(f"/proc/{main.pid}/task/{main.pid}/children").read_text()
        os.kill(int(children.split()[0]), signal.SIGKILL)
        message = main.communicate(timeout=120)[1]
    assert main.returncode == 1 and "--resume" in message and "Traceback" not in message
    assert ferryman.pretrain(photos, out=tmp_path, resume=True, device="cpu").steps == 60
    steps = [row["step"] for row in metrics_of(tmp_path)]
    assert steps == sorted(set(steps))


@pytest.fixture
def alone(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    return join_group("cpu", 0, 0, 1, dist.HashStore())


@linux_only
def test_shared_norms_are_batch_norm_and_compile_to_one_graph(alone):
    torch.manual_seed(0)
    plain = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), BatchNormAct2d(4))
    synchronise_batch_norm(shared := copy.deepcopy(plain))
    images = 5 + torch.randn(6, 3, 5, 5)
    with alone:
        torch.testing.assert_close(shared(images), plain(images), atol=1e-4, rtol=0)
        torch.testing.assert_close(shared.state_dict(), plain.state_dict())
        explained = torch._dynamo.explain(shared)(images)
    assert (explained.graph_count, explained.graph_break_count) == (1, 0)


@linux_only
def test_a_fault_of_nccl_is_not_blamed_on_a_dead_process(alone):
    with pytest.raises(ferryman.FerrymanError, match="Duplicate GPU") as caught, alone:
        raise dist.DistBackendError("NCCL error: invalid usage.\nDuplicate GPU detected")
    assert "died" not in str(caught.value)


def test_a_launched_process_touches_only_its_own_gpu(monkeypatch):
    touched = []
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch, "zeros", lambda n, device: touched.append(device) or torch.ones(n))
    assert [choose_device("cuda")] == touched == [torch.device("cuda:3")]
