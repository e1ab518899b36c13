"""The optimisers that a recipe can name, and the learning rate schedule."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.warnings import warn
from ferryman.encoders.encoder import digest_of
from ferryman.training.recipe import Optimiser

# With these, a rate that suits AdamW suits Muon too, so --lr means much the same for both.
_MATRIX_RATE, _VECTOR_RATE = 25, 10
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_TINY = 1e-12


def build_optimiser(weights: Iterable[Tensor], settings: Optimiser) -> torch.optim.Optimizer:
    parameters = [p for p in weights if p.requires_grad]
    if settings.name == "muon":
        return Muon(parameters, settings.lr, settings.betas, settings.weight_decay)
    groups: list[dict[str, Any]] = [{"params": parameters, "weight_decay": settings.weight_decay}]
    if settings.name in ("adamw", "lars"):  # These leave biases and normalisation alone.
        groups[0]["params"] = [p for p in parameters if p.ndim > 1]
        groups.append({"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0})
    fused = parameters[0].device.type in ("cpu", "cuda")
    if settings.name == "lars":
        return Lars(groups, settings.lr, settings.momentum, settings.trust, fused)
    if settings.name == "sgd":
        return torch.optim.SGD(groups, settings.lr, settings.momentum, fused=fused)
    adam = torch.optim.AdamW if settings.name == "adamw" else torch.optim.Adam
    return adam(groups, settings.lr, tuple(settings.betas), fused=fused)  # type: ignore[arg-type]


def learning_rate(settings: Optimiser, done: float) -> float:
    """Linear warm-up, then decay. `done` is the completed fraction of the run."""
    warmup = settings.warmup_share
    if done < warmup:
        return settings.lr * done / warmup
    if settings.decay == "none":
        return settings.lr
    decayed = min(1, (done - warmup) / (1 - warmup))
    if settings.decay == "linear":
        return settings.lr * (1 - decayed)
    return settings.lr * (1 + math.cos(math.pi * decayed)) / 2


class Lars(torch.optim.SGD):
    """LARS, from "Large Batch Training of Convolutional Networks", with a clipped trust ratio.

    It is SGD whose rate for a decayed layer is at most `trust` × its norm / its gradient's norm.
    timm's version reads the rate on the host, so a CUDA graph could not change it.
    """

    def __init__(self, groups: Any, lr: float, momentum: float, trust: float, fused: bool) -> None:
        # The decay is scaled with the gradient, so SGD must not add it again.
        groups = [{"params": each["params"], "decay": each["weight_decay"]} for each in groups]
        super().__init__(groups, lr, momentum, fused=fused)
        self._trust = trust

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            layers = [weights for weights in group["params"] if weights.grad is not None]
            if not (layers and (decay := group["decay"])):
                continue
            gradients = [weights.grad for weights in layers]
            norms, slopes = (torch.stack(torch._foreach_norm(each)) for each in (layers, gradients))
            ratios = self._trust * norms / (slopes + decay * norms + 1e-8)
            ratios = torch.where((norms > 0) & (slopes > 0), ratios, 1) / group["lr"]
            torch._foreach_add_(gradients, layers, alpha=decay)
            torch._foreach_mul_(gradients, ratios.clamp(max=1).unbind())
        return super().step(closure)


class Muon(torch.optim.Optimizer):
    """Muon, from "Muon: An optimizer for hidden layers in neural networks", at constant norms.

    A matrix moves along its orthogonalised momentum by a fraction of its norm, and keeps that norm.
    Where normalisation follows a layer, this makes weight decay needless. Vectors step as in Adam.
    torch's and timm's versions work in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float],
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(parameters, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            moving = [weights for weights in group["params"] if weights.grad is not None]
            if matrices := [weights for weights in moving if weights.ndim > 1]:
                self._move_matrices(matrices, group)
            if vectors := [weights for weights in moving if weights.ndim <= 1]:
                self._move_vectors(vectors, group)

    def _move_matrices(self, layers: list[Any], group: dict[str, Any]) -> None:
        lr, beta = group["lr"], group["betas"][0]
        gradients = [weights.grad for weights in layers]
        momenta = self._averages(layers, "momentum", gradients, beta)
        # The order of the columns is immaterial, and this one costs channels-last no copy.
        ahead = [each.movedim(1, -1) for each in torch._foreach_lerp(gradients, momenta, beta)]
        directions = orthogonalised([each.flatten(1) for each in ahead])
        norms = _norms(layers)
        norms = torch.where(norms > 0, norms, 1)  # Or a layer that starts at zero would stay there.
        rates = -_MATRIX_RATE * lr * norms / (_norms(directions) + _TINY)
        for weights, direction, like, rate in zip(layers, directions, ahead, rates, strict=True):
            weights.addcmul_(direction.reshape(like.shape).movedim(-1, 1), rate)
        scales = (1 - lr * group["weight_decay"]) * norms / (_norms(layers) + _TINY)
        torch._foreach_mul_(layers, scales.unbind())

    def _move_vectors(self, vectors: list[Any], group: dict[str, Any]) -> None:
        gradients = [weights.grad for weights in vectors]
        momenta = self._averages(vectors, "momentum", gradients, group["betas"][0])
        squares = torch._foreach_mul(gradients, gradients)
        roots = torch._foreach_sqrt(self._averages(vectors, "squares", squares, group["betas"][1]))
        torch._foreach_add_(roots, 1e-8)
        moves = torch._foreach_div(momenta, roots)
        torch._foreach_mul_(moves, _VECTOR_RATE * group["lr"])
        torch._foreach_sub_(vectors, moves)

    def _averages(self, layers: list[Tensor], slot: str, latest: Any, beta: float) -> list[Tensor]:
        for weights in layers:
            if slot not in self.state[weights]:
                self.state[weights][slot] = torch.zeros_like(weights)
        averages = [self.state[weights][slot] for weights in layers]
        torch._foreach_lerp_(averages, latest, 1 - beta)
        return averages


def _norms(tensors: list[Tensor]) -> Tensor:
    return torch.stack(torch._foreach_norm(tensors))


def orthogonalised(matrices: list[Tensor]) -> list[Tensor]:
    """Each matrix with its singular values raised to about 1, but for the very smallest."""
    tall = [len(matrix) > matrix.shape[1] for matrix in matrices]
    wides = [matrix.T if turn else matrix for matrix, turn in zip(matrices, tall, strict=True)]
    # The exact way takes a CPU half the time, but would make the host wait for a GPU.
    done = list(map(_exactly, wides)) if wides[0].is_cpu else in_stacks(wides)
    return [matrix.T if turn else matrix for matrix, turn in zip(done, tall, strict=True)]


def _exactly(wide: Tensor) -> Tensor:
    with suppress(torch.linalg.LinAlgError):
        return by_eigenvectors(wide / (wide.norm() + _TINY))
    return in_stacks([wide])[0]


def in_stacks(wides: list[Tensor]) -> list[Tensor]:
    """Iterate on all matrices of one height together. Columns of zeros change nothing."""
    done = list(wides)
    kind = torch.bfloat16 if wides[0].is_cuda else wides[0].dtype
    scales = 1 / (_norms(wides) + _TINY)
    for height in {len(wide) for wide in wides}:
        members = [i for i, wide in enumerate(wides) if len(wide) == height]
        width = max(wides[i].shape[1] for i in members)
        stack = wides[0].new_zeros(len(members), height, width, dtype=kind)
        for padded, i in zip(stack, members, strict=True):
            torch.mul(wides[i], scales[i], out=padded[:, : wides[i].shape[1]])
        for padded, i in zip(by_iteration(stack), members, strict=True):
            done[i] = torch.empty_like(wides[i]).copy_(padded[:, : wides[i].shape[1]])
    return done


def by_eigenvectors(wide: Tensor) -> Tensor:
    squares, axes = torch.linalg.eigh(wide @ wide.T)
    gains = (squares.clamp(min=0) + 1e-6 * squares[-1] + _TINY).rsqrt()
    return (axes * gains) @ axes.T @ wide


def by_iteration(stack: Tensor) -> Tensor:
    a, b, c = _NEWTON_SCHULZ
    for _ in range(5):
        gram = stack @ stack.mT
        stack = stack.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), stack, beta=a)
    return stack


def digests(weights: dict[str, Tensor]) -> list[str]:
    return [digest_of(values).hex()[:16] for values in weights.values()]


def renumbered(
    state: dict[str, Any], encoder: nn.Module, optimiser: torch.optim.Optimizer
) -> dict[int, Any]:
    """The stored moments, under the numbers that this optimiser gives the parameters.

    An optimiser numbers its parameters in order, and a newer transformers may reorder them. Each
    parameter is therefore recognised by its values.
    """
    moments, weights = state["optimiser"], encoder.state_dict(keep_vars=True)
    then, now = state.get("order") or digests(state["encoder"]), digests(weights)
    if not moments or then == now:
        return moments
    places: dict[str, deque[int]] = defaultdict(deque)
    for place, digest in enumerate(then):
        places[digest].append(place)
    found = {
        id(values): places[digest].popleft()
        for values, digest in zip(weights.values(), now, strict=True)
        if places[digest]
    }
    if any(id(each) not in found for each in encoder.parameters()):
        warn(
            "This version of transformers arranges the network differently, so the optimiser's "
            "state is reset."
        )
        return {}
    order: list[int] = []
    for group in optimiser.param_groups:
        earlier = [found.get(id(each), len(then)) for each in group["params"]]
        order += [len(order) + i for i in sorted(range(len(earlier)), key=earlier.__getitem__)]
    return {number: moments[old] for old, number in enumerate(order) if old in moments}
