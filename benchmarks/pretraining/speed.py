"""Training speed: against a rival, against the network alone, and against the six-pass critic."""

import os
import tempfile
import time
from dataclasses import asdict
from functools import partial
from itertools import count
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from torch import nn

import ferryman
from benchmarks import common
from benchmarks.pretraining import objectives, rival_simclr
from benchmarks.pretraining.trials import cifar
from benchmarks.timing import seconds, side_by_side
from ferryman.data.parallel import core_count
from ferryman.encoders.devices import fastest_convolutions
from ferryman.objectives import Objective
from ferryman.objectives.base import allow_capture
from ferryman.objectives.critic import critic_loss
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import load_checkpoint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.graphs import Replay
from ferryman.training.plan import PretrainPlan
from ferryman.training.recipe import load_recipe
from ferryman.training.step import StepRunner, Trainer
from ferryman.views.settings import preset

WARM_UP = 2


class Measured(Exception):
    pass


class NoLoss(Objective):
    def loss(self, first, second, labels):
        return first.square().mean() + second.square().mean(), {}

    def _plan_step(self):
        return ()


class OneBatch:
    """Stands in for `Batches`, and costs nothing."""

    def __init__(self, batches: Batches) -> None:
        self.batch, self.from_table = batches(0), batches.from_table

    def uploads(self, step):
        return []

    def assemble(self, step=None):
        return self.batch

    __call__ = assemble


def stepping(runner: StepRunner):
    steps = count()
    return lambda: runner(next(steps), 1e-5)


class Bench:
    def __init__(self, args) -> None:
        self.args, self.device = args, args.device
        self.pixels = cifar(args.data, "cifar10", "train")[0][:10_000]
        self.workers = [core_count()] if self.device != "cpu" else [0, 1, core_count()]

    def sizes(self, arch: str) -> tuple[int, int]:
        """Images per step, and steps per timing."""
        if self.args.tiny:
            return 4, 2
        return (512, 200) if self.device != "cpu" else (256, 30) if arch != "resnet18" else (32, 2)

    def pretrain(self, out, arch: str, steps: int, **options):
        options = {"compile": self.args.compile, "batch_size": self.sizes(arch)[0]} | options
        ferryman.pretrain(
            self.pixels, out=out, arch=arch, steps=steps, device=self.device, quiet=True, **options
        )

    def parts(self, arch: str, objective=None, mode: str | None = None, **options):
        with tempfile.TemporaryDirectory() as out:
            self.pretrain(out, arch, 0, **options)
            plan, encoder = (
                PretrainPlan.from_dict(load_checkpoint(Path(out)).plan),
                ferryman.load_encoder(out),
            )
        group = ProcessGroup(torch.device(self.device))
        trainer = Trainer(encoder, objective or plan.recipe.build_objective(), plan, group)
        batches = Batches(self.pixels, np.full((len(self.pixels), 2), 32), None, plan, group)
        runner = StepRunner(trainer, batches)
        runner.accelerate(mode or self.args.compile, 0)
        return runner, plan

    def rate(self, step, arch: str, fewer_on_a_gpu: int = 1) -> float:
        batch, steps = self.sizes(arch)
        steps //= 1 if self.device == "cpu" else fewer_on_a_gpu
        seconds(step, 1 if self.device == "cpu" else 10)
        return 2 * batch / seconds(step, steps)

    def whole_run(self, arch: str, **options) -> float:
        """Views per second by the wall clock, with the loop's logging, after the warm-up."""
        (batch, steps), began, real = self.sizes(arch), [], StepRunner.__call__
        warm_up = WARM_UP if self.device == "cpu" else 20

        def timed(*arguments):
            if len(began) in (warm_up, warm_up + steps):
                seconds(lambda: None)
            began.append(time.perf_counter())
            if len(began) > warm_up + steps:
                raise Measured
            return real(*arguments)

        # A run logs at each tenth of its length, so a long one is planned and then cut short.
        with tempfile.TemporaryDirectory() as out, mock.patch.object(StepRunner, "__call__", timed):
            try:
                self.pretrain(out, arch, 10_000, **options)
            except Measured:
                return 2 * batch * steps / (began[-1] - began[warm_up])
        raise AssertionError("the run ended before it was measured")


def views(bench: Bench) -> dict:
    runner, plan = bench.parts("convnet", recipe={"views": rival_simclr.SAME_VIEWS})
    encoder, batches, steps = runner.trainer.encoder, runner.batches, count()

    def theirs(workers: int) -> float:
        loader = rival_simclr.endless(rival_simclr.Decoded(bench.pixels), plan.batch_size, workers)
        return bench.rate(partial(next, loader), "convnet", 5)

    def ours():
        return encoder._normalised(batches(next(steps))[0])

    rivals = {
        f"{rival_simclr.NAME}, {workers} workers": partial(theirs, workers)
        for workers in bench.workers
    }
    return side_by_side({"ours": partial(bench.rate, ours, "convnet"), **rivals}, bench.args.rounds)


def limit(bench: Bench) -> dict:
    """The limit is the network and its optimiser on one fixed batch, with a trivial loss."""
    figures = {}
    for arch in ("convnet", "resnet18") if bench.device == "cpu" else ("resnet18",):
        runner, _ = bench.parts(arch, NoLoss())
        runner.batches = OneBatch(runner.batches)
        alone = partial(bench.rate, stepping(runner), arch)
        figures[arch] = side_by_side(
            {"whole run": partial(bench.whole_run, arch), "limit": alone}, bench.args.rounds
        )
    return figures


def critic(bench: Bench) -> dict:
    """Five critic updates and an encoder update, for each of which the authors run the network."""
    recipe = {"extends": "dm-paper", "objective": {"critic_updates": 5.0}}
    size = {"batch_size": min(16, bench.sizes("resnet18")[0])} if bench.device == "cpu" else {}
    ours, _ = bench.parts("resnet18", recipe=recipe, **size)
    theirs = bench.parts("resnet18", recipe=recipe, **size)[0].trainer
    ours.batches = OneBatch(ours.batches)
    images, matcher = ours.batches(0)[0], theirs.objective.eval().matcher

    def six_passes():
        matcher.critic.requires_grad_(True)
        for _ in range(5):
            points = nn.functional.normalize(theirs.forward(images)[1].float(), dim=1)
            critic_loss(
                matcher.critic, points, theirs.objective.reference.sample(len(points)), 1
            ).backward()
            matcher.optimiser.step()
            matcher.optimiser.zero_grad()
            theirs.optimiser.zero_grad()
        matcher.critic.requires_grad_(False)
        theirs.step(images, None, 1e-5)

    steps = {"ours": stepping(ours), "six passes": six_passes}
    for step in steps.values():
        seconds(step, 1 if bench.device == "cpu" else 4)
    repeats = 1 if bench.device == "cpu" else 20
    return side_by_side(
        {k: lambda s=s: 1 / seconds(s, repeats) for k, s in steps.items()}, bench.args.rounds
    )


def rival(bench: Bench) -> dict:
    arch = "convnet" if bench.device == "cpu" else "resnet18"
    options = {
        "method": "simclr",
        "recipe": {"views": asdict(preset("natural", 32)) | rival_simclr.SAME_VIEWS},
    }
    runner, plan = bench.parts(arch, mode="off", **options)
    network = nn.Sequential(runner.trainer.encoder.backbone, runner.trainer.encoder.head)
    compiled = network if bench.device == "cpu" else torch.compile(network)
    (batch, steps), threads = bench.sizes(arch), torch.get_num_threads()
    # Until its workers have used up their head start, a loader seems quicker than it is.
    warm_up, steps = (3 * WARM_UP, steps) if bench.device == "cpu" else (48, 64)

    def theirs(workers: int, own_threads: int) -> float:
        torch.set_num_threads(own_threads)
        loader = rival_simclr.endless(
            rival_simclr.Decoded(bench.pixels), batch, workers, bench.device
        )
        ended = rival_simclr.train(compiled, loader, plan.recipe, warm_up + steps, bench.device)
        torch.set_num_threads(threads)
        return 2 * batch * steps / (ended[-1] - ended[warm_up - 1])

    settings = [(workers, max(1, threads - (workers == 1))) for workers in bench.workers]
    rivals = {
        f"{rival_simclr.NAME}, {w} workers, {t} threads": partial(theirs, w, t) for w, t in settings
    }
    return side_by_side(
        {"ours": partial(bench.whole_run, arch, **options), **rivals}, bench.args.rounds
    )


def methods(bench: Bench) -> dict:
    """Each method's time for a step as a multiple of DM's, and on a CPU DM's with `convnet`."""
    arch = "smallnet" if bench.device == "cpu" else "resnet18"
    entrants = {}
    for method in objectives.METHODS:
        images = 2 * bench.sizes(arch)[0] // load_recipe(method, None, arch).views_per_image
        entrants[method] = stepping(bench.parts(arch, method=method, batch_size=images)[0])
    if bench.device == "cpu":
        entrants["dm with convnet"] = stepping(bench.parts("convnet")[0])
    times = np.array(
        [
            [seconds(step) for step in entrants.values()]
            for _ in range(WARM_UP + bench.sizes(arch)[1])
        ]
    )[WARM_UP:]
    relative = np.quantile(times / times[:, :1], [0.25, 0.5, 0.75], axis=0).T
    return {
        "dm_seconds": np.median(times[:, 0]),
        **dict(zip(entrants, relative.tolist(), strict=True)),
    }


def profile(bench: Bench) -> dict:
    """Where a default step's milliseconds go."""
    arch = "convnet" if bench.device == "cpu" else "resnet18"
    runner, _ = bench.parts(arch)
    trainer, batches, steps = runner.trainer, runner.batches, count()
    images = batches(0)[0]
    trainer.step(images, None, 1e-4)
    ends = [each.float().clone() for each in (trainer.outputs, trainer.features)]

    def network():
        trainer.optimiser.zero_grad()
        trainer.forward(images)[1].float().square().mean().backward()

    def objective():
        outputs, features = (each.detach().requires_grad_().chunk(2) for each in ends)
        trainer.objective(*outputs, None, features).backward()

    def optimiser():
        allow_capture(trainer.optimiser)
        trainer.optimiser.step()

    stages = {
        "views": lambda: batches(next(steps)),
        "optimiser": optimiser,
        "network, forward and backward": network,
        "objective, forward and backward": objective,
    }
    if runner.replay:  # As they run inside a step, without the cost of launching them.
        stages["views"] = partial(batches.assemble, *batches.uploads(0))
        stages = {k: partial(Replay(work, images.device), (), []) for k, work in stages.items()}
    figures = {}
    for name, stage in (stages | {"whole step": stepping(runner)}).items():
        seconds(stage, 3)
        repeats = 5 if bench.device == "cpu" else 30
        figures[name] = common.spread(
            1000 * seconds(stage, repeats) for _ in range(bench.args.rounds)
        )
    return figures


def compiling(bench: Bench) -> dict:
    arch = "convnet" if bench.device == "cpu" else "resnet18"
    modes = ("on", "off") if bench.device == "cpu" else ("graphs", "on", "off")
    return side_by_side(
        {m: partial(bench.whole_run, arch, compile=m) for m in modes}, bench.args.rounds
    )


PARTS = {p.__name__: p for p in (views, limit, critic, rival, methods, profile, compiling)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--device", default="cpu")
    options.add_argument("--compile", default="auto")
    options.add_argument("--rounds", type=int, help="by default 10 on a CPU, and 3 on a GPU")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    args = options.parse_args()
    args.rounds = 1 if args.tiny else args.rounds or (10 if args.device == "cpu" else 3)
    if args.device == "cpu":  # The rival runs in float32 there.
        os.environ.setdefault("FERRYMAN_BFLOAT16", "0")
    for part in args.parts:
        with fastest_convolutions():
            common.publish(args, f"speed-{part}", PARTS[part](Bench(args)))
