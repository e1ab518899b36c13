"""Read monitors of layout 1, which stored less of the reference and no estimate for a batch.

Their files are converted in memory each time, and are never rewritten for that.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.drift.assessment import ExpectedErrors
from ferryman.drift.causes import CAMERA_FAULTS, Explanation
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.drift.movement import ZScores
from ferryman.drift.performance import Performance
from ferryman.monitoring.batches import Findings
from ferryman.stats.intervals import Z_95

_KEPT_IN_MODEL = (
    *("counts", "means", "points", "labels", "held_out"),
    *("frames", "frame_labels", "duplicate_radius"),
)
_KEPT_IN_PERFORMANCE = "accuracy", "size", "inverse_temperature", "usual_error", "error_deviation"
_STATE_KEYS = {
    "wealth": "log_martingales",
    "wealth_on_labels": "log_martingales_on_labels",
    "surprises": "z",
}


def reference_of_layout_1(
    document: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reference in the form that `Reference.from_stored` takes.

    The stored discriminant and its held-out logits are kept, so that new error probabilities are
    comparable with those in the history. What adaptation needs besides is fitted to the stored
    sample of the reference. A class that the sample lacks is represented by its mean.
    """
    k, labels = len(arrays["means"]), arrays["labels"]
    lacking = np.setdiff1d(np.arange(k), labels)
    points = np.concatenate([arrays["points"], arrays["means"][lacking].astype(np.float32)])
    model = SourceModel(points, np.append(labels, lacking), seed=0).arrays()
    model |= {name: arrays[name] for name in _KEPT_IN_MODEL}
    model["priors"] = arrays["shares"]
    model |= {"weights": arrays["judge_weights"], "offsets": arrays["judge_offsets"]}
    # The frames are a sample of their own only if the reference had many near duplicates.
    repeats = not np.array_equal(arrays["frames"], arrays["points"])
    distinct = arrays["counts"].sum() / document["n"]
    model |= {"rows": np.arange(len(labels)), "duplicate_fraction": repeats * (1 - distinct)}

    nothing = np.zeros(0, int)
    performance: dict[str, Any] = {name: arrays[name] for name in _KEPT_IN_PERFORMANCE}
    performance |= {"rows": nothing, "predicted": nothing, "margins": nothing}
    performance |= {"held_out": False, "suspect": False}
    performance["mean_logits"] = arrays["mean_logits"][:, :k]
    converted = {"source.classes": np.arange(k), "source.means": arrays["means"]}
    converted |= {f"model.{name}": values for name, values in model.items()}
    converted |= {f"performance.{name}": values for name, values in performance.items()}
    for name, values in arrays.items():
        if name.startswith("appearance."):
            converted[name.replace("traits", "values")] = values
    settings = {"name": document["reference"], "names": document["class_names"], "seed": 0}
    settings |= {"uses_logits": document["classifier"] != "nearest-mean", "normalize": True}
    return settings | {"latent": False, "appearance": document["appearance"]}, converted


def state_of_layout_1(stored: Mapping[str, Any]) -> dict[str, Any]:
    return {_STATE_KEYS.get(key, key): value for key, value in stored.items()}


def findings_of_layout_1(
    stored: Mapping[str, Any], arrays: Mapping[str, np.ndarray], usual: Performance
) -> Findings:
    explanations = [Explanation(**each) for each in stored["explanations"]]
    novel, broken = NovelShare(**stored["novel"]), stored["broken_share"]
    counted, z = arrays["errors"][arrays["counted"]], ZScores(*stored["surprises"])
    errors = ExpectedErrors(counted, bool(novel.value), stored["shift"], z)
    estimate = Estimate()
    if len(counted):
        estimate = _estimate_then(errors, novel, explanations, broken, usual)
    correct = 1 - arrays["errors"]
    return Findings(arrays["predicted"], correct, errors, estimate, novel, explanations, broken)


def _estimate_then(
    errors: ExpectedErrors,
    novel: NovelShare,
    explanations: list[Explanation],
    broken: float,
    usual: Performance,
) -> Estimate:
    """The label-free estimate that was recorded for a batch, whose embeddings are gone.

    This must never change, or replaying a history would rewrite its old records.
    """
    found, wrong = {each.cause: each.share or 0.0 for each in explanations}, errors.probabilities
    implied = errors.implied_accuracy(usual, shifted=bool(found.keys() - {"class-mix"}))
    value = float(np.clip(implied, 0, 1))
    variance = float(np.mean(wrong * (1 - wrong)) + 1 / len(wrong)) / len(wrong)
    variance += (usual.accuracy * (1 - usual.accuracy) + 1 / usual.size) / usual.size
    doubt = 0.15 * max(0.0, usual.accuracy - implied) + 0.06 * np.sqrt(errors.shift)
    low = value - Z_95 * np.sqrt(variance + (1.4 * doubt) ** 2)
    high = value + Z_95 * np.sqrt(variance + doubt**2)
    if "novel" in found:
        low = min(low, usual.accuracy * (1 - novel.high))
        high = max(high, value + 0.6 * usual.accuracy * (novel.value or 0))
    if found.keys() & set(CAMERA_FAULTS):
        low -= found.get("class-mix", 0.0)
    low, high = float(np.clip(low, 0, value)), float(np.clip(high, value, 1))
    sound = 1 - broken
    return Estimate(sound * value, sound * low, sound * high + broken, "label-free")
