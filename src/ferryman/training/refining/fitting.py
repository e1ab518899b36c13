"""Fit a refiner to embedded views, without labels: whitening first, and then a head."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.progress import progress
from ferryman.encoders.networks import Refiner
from ferryman.objectives import DistributionMatching, Objective
from ferryman.stats.vectors import row_blocks
from ferryman.training.optimisers import build_optimiser, learning_rate
from ferryman.training.recipe import Optimiser
from ferryman.training.refining.whitening import fit_whitening, neighbours_of

_OWN_WEIGHTS, _IMAGES_FOR_EQUAL_WEIGHT = (0.3, 2.5), 450
_OPTIMISER = Optimiser("adamw", lr=0.002, weight_decay=0.05, warmup_share=0.05, decay="linear")
_BATCH_SIZE, _DROPOUT = 256, 0.1
_NEIGHBOURS, _HOPS, _HOP_PROBABILITY = 10, 2, 0.7
_STEPS, _IMAGES_PER_STEP = (300, 2_000), 10
_LOG_EVERY = 10
_MATCHERS: dict[str, dict] = {
    "transport": {"temperature": 0.5, "match_weight": 2.0},
    "critic": {"matcher": "critic", "critic_updates": 1.0, "match_weight": 1.0},
}


@dataclass(frozen=True)
class HeadSettings:
    """The head's sizes and its loss. `objective` takes the width of the head's output."""

    objective: Callable[[int], Objective]
    dim: int = 64
    hidden: int = 512
    weight: float = 0.5  # Beside the whitened stages, which count as 1.


def distribution_matching(matcher: str = "transport") -> Callable[[int], Objective]:
    return lambda dim: DistributionMatching(dim, **_MATCHERS[matcher])


def learn_refiner(
    views: np.ndarray,
    widths: list[int],
    head: HeadSettings | None,
    seed: int,
    plain: np.ndarray | None = None,
) -> tuple[Refiner, list[dict[str, float]]]:
    """The refiner and its head's log. `widths` lists the network's output, then its stages.

    With `plain`, which has a row for every image, the views are those of the first images.
    """
    return build_refiner(*fit_whitening(views, widths, plain), views, widths[0], head, seed, plain)


def new_refiner(
    centre: np.ndarray,
    axes: np.ndarray,
    own: np.ndarray,
    own_weight: float,
    head: list[int] | None = None,
    head_weight: float = 0.0,
) -> Refiner:
    """`own` is the network's own output for the images that the whitening was fitted on."""
    spread = float(own.var(axis=0, dtype=float).sum() ** 0.5)
    refiner = Refiner(list(axes.shape), own.shape[1], own_weight, head, head_weight, spread)
    refiner.centre, refiner.axes = torch.from_numpy(centre), torch.from_numpy(axes)
    return refiner


def build_refiner(
    centre: np.ndarray,
    axes: np.ndarray,
    views: np.ndarray,
    own_width: int,
    head: HeadSettings | None,
    seed: int,
    plain: np.ndarray | None = None,
) -> tuple[Refiner, list[dict[str, float]]]:
    """The refiner for a fitted whitening, and the log of its head, which is trained if given."""
    own = np.array((views[:, 0] if plain is None else plain)[:, :own_width])
    # The fewer the images, the more of the network's own output is kept.
    own_weight = float(np.clip((_IMAGES_FOR_EQUAL_WEIGHT / len(own)) ** 0.5, *_OWN_WEIGHTS))
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        layers = [axes.shape[1], head.hidden, head.dim] if head else None
        refiner = new_refiner(centre, axes, own, own_weight, layers, head.weight if head else 0)
        if head is None:
            return refiner.eval(), []
        whitened = functional.normalize(_views_of_all(refiner, views, plain), dim=-1)
        return refiner, train_head(refiner, whitened, head.objective(head.dim))


def _views_of_all(refiner: Refiner, views: np.ndarray, plain: np.ndarray | None) -> Tensor:
    """On the refiner's axes. An image without views is moved as views have moved other images."""

    def on_axes(stages: np.ndarray) -> Tensor:
        blocks = (torch.tensor(stages[each]) for each in row_blocks(len(stages), stages[0].size))
        return torch.cat([(block - refiner.centre) @ refiner.axes for block in blocks])

    seen = on_axes(views)
    if plain is None:
        return seen
    others, moves = on_axes(plain[len(seen) :])[:, None], (seen[:, 1:] - seen[:, :1]).flatten(0, 1)
    moved = others + moves[torch.randint(len(moves), (len(others), seen.shape[1] - 1))]
    return torch.cat([seen, torch.cat([others, moved], dim=1)])


@torch.enable_grad()
def train_head(refiner: Refiner, views: Tensor, objective: Objective) -> list[dict[str, float]]:
    """`views` is (N, V, d), with the plain image first. Returns the log.

    A pair is two views of one image, or of images that a short walk over neighbours joins. With so
    few views of each, a head would otherwise memorise them.
    """
    n, count, _ = views.shape
    near = torch.from_numpy(neighbours_of(views.mean(dim=1).numpy(), _NEIGHBOURS))
    # Halfway to the plain image, which is all that the head will see afterwards.
    views = torch.lerp(views, views[:, :1], 0.5)
    steps = min(max(_STEPS[0], n // _IMAGES_PER_STEP), _STEPS[1])
    optimiser, log = build_optimiser(refiner.train().parameters(), _OPTIMISER), []
    with progress("Training the head", steps) as report:
        for step in range(1, steps + 1):
            first = second = torch.randperm(n)[:_BATCH_SIZE]
            for _ in range(_HOPS):
                onward = near[second, torch.randint_like(second, near.shape[1])]
                second = torch.where(torch.rand(len(first)) < _HOP_PROBABILITY, onward, second)
            one = torch.randint_like(first, count)
            other = (one + torch.randint_like(first, 1, count)) % count
            pairs = functional.dropout(
                torch.cat([views[first, one], views[second, other]]), _DROPOUT
            )
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(_OPTIMISER, (step - 0.5) / steps)
            optimiser.zero_grad()
            loss = objective(*refiner.through_head(pairs).chunk(2))
            loss.backward()
            optimiser.step()
            if step % _LOG_EVERY == 0:
                terms = {name: float(term) for name, term in objective.terms.items()}
                log.append({"step": step, "loss": loss.item(), **terms})
                report(step)
    refiner.eval()
    return log
