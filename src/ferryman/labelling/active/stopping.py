"""Whether more labels would still help."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.errors import counted
from ferryman.labelling.active.assessment import STAGES
from ferryman.labelling.active.held_out import Examples, HeldOutScorer

MORE = 50
_FEWEST_SINGLE, _FEWEST_PER_CLASS = 30, 6
_TRAINING = 0.75  # The fraction of further labels that is not held out.
_GAIN_PER_CHANGE = 0.18
_SMALL_GAIN, _LARGE_GAIN = 0.008, 0.02


@dataclass(frozen=True)
class Advice:
    stop: bool
    reason: str


def expected_gain(scorer: HeldOutScorer, examples: Examples) -> float | None:
    """The accuracy that `MORE` labels are likely to add, or None if it is too early to tell.

    A few held-out labels hardly show a slope, but the number of predictions that the latest labels
    changed does. Only single labels count as such, since a confirmed group seldom changes any.
    """
    single = [each for each in examples if each.weight == 1]
    now = scorer.learn(examples)
    if now is None or len(single) < max(_FEWEST_SINGLE, _FEWEST_PER_CLASS * len(now.classes)):
        return None
    latest = {*single[STAGES[len(single) / 1.3 >= STAGES][-1] :]}
    if (then := scorer.learn(tuple(each for each in examples if each not in latest))) is None:
        return None
    changed = np.mean(then.predict(scorer.pool.sampled)[0] != now.predict(scorer.pool.sampled)[0])
    n = sum(each.weight for each in examples)
    rate = changed / np.log(n / (n - len(latest)))
    return float(_GAIN_PER_CHANGE * rate * np.log1p(_TRAINING * MORE / n))


class StoppingRule:
    """Once the gain was small, it takes a large one or a change of classes to withdraw that."""

    def __init__(self) -> None:
        self._settled_for: set[str] | None = None

    def advise(self, gain: float | None, classes: set[str], to_measure: int, left: int) -> Advice:
        """`to_measure` random images are still to be labelled, and `left` images in all."""
        if gain is None or gain > _LARGE_GAIN or classes != self._settled_for:
            self._settled_for = classes if gain is not None and gain <= _SMALL_GAIN else None
        if not left:
            return Advice(True, "No image is left to label.")
        if gain is None:
            return Advice(False, "It takes more single labels to tell whether they still help.")
        if self._settled_for is None:
            reason = "The latest labels still changed predictions."
            if gain >= _LARGE_GAIN:
                reason += f" {MORE} more may add about {gain * 100:.0f} points."
            return Advice(False, reason)
        if to_measure:
            wanted = counted(to_measure, "more random image")
            return Advice(False, f"The predictions have settled. Label {wanted} to measure them.")
        return Advice(
            True,
            f"The predictions have settled, so {MORE} more labels would probably add 2 points at "
            "most. Look at Unknown for classes that you missed, and then finish.",
        )
