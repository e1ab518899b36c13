"""What labels have shown the label-free estimate to miss, carried on to later batches."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.vectors import softmax

_KEPT_AT_NEW_LABELS, _KEPT_EACH_BATCH = 0.7, 0.99
_MISSES = np.array([0.015, 0.2])  # The estimate is about right, or far off.
_CHANCE_OF_FAR_OFF = {False: 0.1, True: 0.6}  # Without a shift, and with one.


@dataclass(frozen=True)
class Correction:
    """The mean `miss` and its `precision`, from batches whose shift was about `shift`."""

    miss: float = 0.0
    precision: float = 0.0
    shift: float = 0.0

    def with_labels(self, miss: float, variance: float, shift: float) -> "Correction":
        old, new = _KEPT_AT_NEW_LABELS * self.precision, 1 / variance
        if old and (miss - self.miss) ** 2 > 9 * (variance + 1 / old):
            old = 0.0  # Something has changed since.
        share = new / (old + new)
        return Correction(
            self.miss + share * (miss - self.miss),
            old + new,
            self.shift + share * (shift - self.shift),
        )

    def aged(self) -> "Correction":
        return Correction(self.miss, _KEPT_EACH_BATCH * self.precision, self.shift)

    def for_batch(self, shift: float | None) -> tuple[float, float]:
        """What to add to the estimate, and its deviation. `shift` is None without a shift."""
        if not self.precision:
            return 0.0, 0.0
        totals, far = _MISSES**2 + 1 / self.precision, _CHANCE_OF_FAR_OFF[shift is not None]
        chances = softmax(np.log([1 - far, far]) - (np.log(totals) + self.miss**2 / totals) / 2)
        shrunk = _MISSES**2 / totals
        mean = float(chances @ shrunk) * self.miss
        variance = chances @ (shrunk / self.precision + (shrunk * self.miss - mean) ** 2)
        # What was learnt under a strong shift says less about a mild one.
        part = 1.0 if shift is None else min(1.0, np.sqrt((shift + 1e-3) / (self.shift + 1e-3)))
        return float(part * mean), float(part * np.sqrt(variance))
