"""No run is lost."""

import errno
import os
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import pytest

import ferryman
from benchmarks.pretraining import kill_and_resume
from ferryman import FerrymanError
from ferryman.core.locks import held
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.plan import PretrainPlan, Request
from ferryman.training.step import Trainer
from tests.helpers import (
    SMALL_HEAD,
    TINY,
    assert_same_weights,
    class_files,
    ferryman_command,
    metrics_of,
    pictures,
    weights_of,
    write_files,
)
from tests.steps import logged_without_times

VARIANTS = {
    **{
        m: {"method": m}
        for m in ("dm", "simclr", "barlow", "vicreg", "spectral", "hinge", "logistic", "supervised")
    },
    "critic": {"recipe": SMALL_HEAD | {"extends": "dm-paper"}},
    "shaped": {"matcher": "critic"},
    "smallnet": {"arch": "smallnet"},
    "lars": {"method": "simclr", "recipe": SMALL_HEAD | {"optimiser": {"name": "lars"}}},
    "adamw": {"recipe": SMALL_HEAD | {"optimiser": {"name": "adamw"}}},
    "sgd": {"recipe": SMALL_HEAD | {"optimiser": {"name": "sgd"}}},
}


def train(out, **options):
    return ferryman.pretrain(
        pictures(), out=out, **{"steps": 11, "recipe": SMALL_HEAD, **TINY, **options}
    )


@pytest.fixture
def before_step(monkeypatch):
    """Arrange for `action(trainer)` to happen once, just before that step of the next run."""

    def arrange(number, action):
        real, taken = Trainer.step, []

        def step(self, *arguments):
            taken.append(1)
            if len(taken) == number:
                action(self)
            return real(self, *arguments)

        monkeypatch.setattr(Trainer, "step", step)

    return arrange


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.slow
def test_a_run_stopped_in_mid_epoch_ends_bit_identical(tmp_path, before_step, name):
    train(tmp_path / "whole", **VARIANTS[name])
    stop = signal.SIGTERM if len(name) % 2 else signal.SIGINT
    before_step(3, lambda _: os.kill(os.getpid(), stop))
    with pytest.raises(KeyboardInterrupt, match="saved at step 4"):
        train(tmp_path / "broken", **VARIANTS[name])
    train(tmp_path / "broken", resume=True, **VARIANTS[name])
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert logged_without_times(tmp_path / "whole") == logged_without_times(tmp_path / "broken")


@pytest.mark.slow
def test_killed_runs_resume_to_the_same_weights(tmp_path):
    outcome = kill_and_resume.survive(tmp_path, kills=4, seed=0)
    assert outcome["identical"] == outcome["kills"] == 4 and outcome["during_a_save"] >= 1


def test_a_damaged_newest_checkpoint_falls_back(tmp_path):
    train(tmp_path / "whole")
    train(tmp_path / "run", checkpoint_every=4)
    newest = max((tmp_path / "run").glob("checkpoint-*"))
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    assert "is damaged" in train(tmp_path / "run", resume=True).warnings[0]
    assert_same_weights(tmp_path / "whole", tmp_path / "run")
    assert logged_without_times(tmp_path / "whole") == logged_without_times(tmp_path / "run")


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, before_step, monkeypatch):
    train(tmp_path / "whole")
    real = Path.write_bytes

    def half_written(path, content):
        real(path, content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    before_step(6, lambda _: monkeypatch.setattr(Path, "write_bytes", half_written))
    with pytest.raises(FerrymanError, match="No space left") as caught:
        train(tmp_path / "run", checkpoint_every=4)
    assert caught.value.exit_status == 1
    monkeypatch.undo()
    assert not train(tmp_path / "run", resume=True).warnings
    assert_same_weights(tmp_path / "whole", tmp_path / "run")


def test_a_non_finite_loss_names_its_step_and_keeps_the_last_good_weights(tmp_path, before_step):
    before_step(6, lambda trainer: next(trainer.encoder.parameters()).data.fill_(float("nan")))
    with pytest.raises(FerrymanError, match=r"not finite at step 6.*from step 4") as caught:
        train(tmp_path, checkpoint_every=4)
    assert caught.value.exit_status == 1
    assert all((weights == weights).all() for weights in weights_of(tmp_path).values())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"steps": 20}, "--steps was 11 and is now 20"),
        ({"seed": 1}, "--seed"),
        ({"method": "simclr"}, "--method was dm"),
        ({"recipe": SMALL_HEAD | {"objective": {"radius": 2.0}}}, "objective.radius"),
        ({"recipe": SMALL_HEAD | {"extends": "dm-paper"}}, "objective.matcher"),
        ({"limit": 20}, "data differs"),
    ],
)
def test_resuming_with_a_difference_names_it(tmp_path, change, message):
    train(tmp_path)
    with pytest.raises(FerrymanError, match=message):
        train(tmp_path, resume=True, **change)


def test_the_network_of_tagged_weights_may_be_named_without_the_tag(run):
    stored = PretrainPlan.from_dict(load_checkpoint(run).plan)
    plan = replace(stored, arch="resnet18.a1_in1k", init="timm:resnet18.a1_in1k")
    plan.check_request(Request(arch="resnet18"), run)
    with pytest.raises(FerrymanError, match="--arch was"):
        plan.check_request(Request(arch="resnet34"), run)


def test_resuming_needs_no_options_and_leaves_a_finished_run_alone(tmp_path):
    first = train(tmp_path)
    assert (
        ferryman.pretrain(pictures(), out=tmp_path, resume=True, device="cpu").to_dict()
        == first.to_dict()
    )


def test_a_used_folder_is_protected(tmp_path):
    train(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(FerrymanError, match=r"--resume.*--overwrite"):
        train(tmp_path)
    with (
        held(tmp_path / ".ferryman-lock"),
        pytest.raises(FerrymanError, match="Another process"),
    ):
        train(tmp_path, resume=True)
    with pytest.raises(FerrymanError, match="does not exist"):
        ferryman.pretrain(tmp_path / "typo", out=tmp_path, overwrite=True)
    assert metrics_of(tmp_path)[-1]["step"] == 11
    train(tmp_path, overwrite=True, steps=2)
    assert not (tmp_path / ".ferryman-lock").exists()
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert [row["step"] for row in metrics_of(tmp_path)] == [1, 2]


def test_a_file_system_without_locks_does_not_stop_a_run(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    assert train(tmp_path, steps=1).steps == 1


def test_running_out_of_memory_gives_advice(tmp_path, before_step):
    import torch

    before_step(1, lambda _: torch.empty(2**50))
    with pytest.raises(FerrymanError, match=r"--image-size.*--batch-size"):
        train(tmp_path)


@pytest.mark.slow
def test_omitted_options_come_from_the_run(tmp_path):
    for split, seed in (("train", 0), ("test", 1)):
        write_files(tmp_path / "data" / split, class_files(*pictures(seed=seed)))
    first = {"split": "train", "limit": 16, "seed": 3, "steps": 4, "checkpoint_every": 2, **TINY}
    whole = ferryman.pretrain(tmp_path / "data", out=tmp_path / "whole", **first).out
    (shutil.copytree(whole, tmp_path / "cut") / "checkpoint-00000004.safetensors").unlink()
    resume = ("pretrain", tmp_path / "data", "--out", tmp_path / "cut", "--resume")
    assert "--seed was 3 and is now 0" in ferryman_command(*resume, "--seed", 0).stderr
    assert ferryman_command(*resume).returncode == 0
    assert_same_weights(whole, tmp_path / "cut")


def test_the_checkpoint_that_divergence_leaves_can_embed(tmp_path):
    options = TINY | {"arch": "resnet18", "method": "vicreg", "recipe": SMALL_HEAD, "lr": 1e6}
    with pytest.raises(FerrymanError, match="keeps the last good"):
        ferryman.pretrain(pictures(), out=tmp_path, steps=20, checkpoint_every=1, **options)
    assert ferryman.embed(pictures(), encoder=tmp_path).n == 24
