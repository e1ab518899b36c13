"""The plain name and meaning of each technical quantity on the audit's page."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ferryman.drift.findings import TargetAudit

# For each key of audit.json, its label and a sentence that explains it.
GLOSSARY = {
    "mean_shift": (
        "Class-mean shift",
        "The distance between a class's mean embedding in the source and in the target, averaged "
        "over the classes.",
    ),
    "mean_shift_floor": (
        "Noise level",
        "The class-mean shift that random sampling alone would give; only a shift well above it "
        "is a real change.",
    ),
    "drift.effect": (
        "Overall difference",
        "How much the target differs from the source as a whole, from 0 (not at all) to 1.",
    ),
    "drift.p_value": (
        "p-value of the difference",
        "Below 0.05, the difference is unlikely to be chance, although it may not cost accuracy.",
    ),
    "novel_share": (
        "Novel images",
        "The fraction of the target that belongs to none of the source's classes.",
    ),
    "class_shift": ("Shift of the mean", "How far the class's mean embedding moved."),
    "class_shift_floor": ("Noise level", "How far random sampling alone would move that mean."),
    "class_w1": (
        "Wasserstein distance",
        "How far the class's source embeddings must move, on average, to match those of the "
        "target, so it also counts changes of shape.",
    ),
    "margin_drop": (
        "Margin drop",
        "How much closer the class's images came to being misclassified; a shift with no margin "
        "drop is harmless.",
    ),
    "hull_residual": (
        "Distance from the known classes",
        "The distance from the class's target mean to the nearest blend of the source's class "
        "means; near 0, it looks like a mixture of known classes.",
    ),
    "augmented_mean_accuracy": (
        "Accuracy of the class means",
        "The accuracy of a classifier that compares each image with each class's mean over all "
        "views.",
    ),
    "dm_error_bound": (
        "DM's error bound",
        "The highest error rate that this classifier can have on these images; it is 1 unless the "
        "condition is met.",
    ),
    "max_mean_inner_product": (
        "Class overlap",
        "The largest dot product between two class means; lower means better separated classes.",
    ),
    "certificate_gap": (
        "Excess overlap",
        "How far the class overlap is above what the condition allows; below 0, it is met.",
    ),
    "view_epsilon": (
        "View tolerance (ε)",
        "The distance within which the views of one image are expected to lie.",
    ),
    "u_t": ("Unstable images", "The fraction of images with two views further apart than ε."),
    "view_delta": (
        "Class diameter (δ)",
        "The largest distance between two images of one class, measured between their closest "
        "views.",
    ),
    "gamma_min": (
        "Class concentration (Γ)",
        "A score from −1 to 1 that is high when the classes are tight and the views are stable.",
    ),
    "psi": (
        "Allowed overlap (ψ)",
        "The class overlap that the condition allows, as a fraction of the largest squared length "
        "of an embedding.",
    ),
    "reference_w1": (
        "Distance to the centres",
        "How far the embeddings must move, on average, to be spread equally over the centres.",
    ),
    "source_max_mean_inner_product": (
        "Class overlap",
        "The largest dot product between two class means; lower means better separated classes.",
    ),
    "matched_mass": (
        "Matched fraction",
        "The fraction of images that go to their class's centre, when each class is given one.",
    ),
}

# The methods behind the label-free estimate, and the published ones that it is compared with.
METHODS = {
    "unadapted": "Reference classifier, as fitted on the source",
    "recentred": "Reference classifier, recentred on the target",
    "self_trained": "Reference classifier, self-trained on the target",
    "transport": "Optimal transport, with the estimated class proportions",
    "average_confidence": "Average confidence",
    "difference_of_confidences": "Difference of confidences",
    "atc": "Average thresholded confidence (ATC)",
    "confidence_transport": "Confidence optimal transport",
}

_BOUND_NAMES = {
    "target_error_bound": "From the margin drops",
    "target_error_bound_w1": "From the Wasserstein distances",
    "source_bound": "From the contrastive loss",
    "collision_bound": "From the contrastive loss and the spread of the classes",
    "task_bound": "From the contrastive loss with several negatives",
    "lemma_bound": "From the contrastive loss and the bias",
    "target_loss_bound": "From the source loss and the drop in scores",
    "bias_sup": "From the largest shift and the gradient",
    "bias_bound": "From the largest shift and the longest embedding",
    "bias_bound_subgaussian": "From the largest shift and the tails of the classes",
    "dm_error_bound": "DM's error bound",
}
# For each loss figure, what it is and the bounds on it.
_BOUNDED_LOSSES = {
    "sup_loss_source": ("{} loss on the source", ("source_bound", "collision_bound")),
    "task_loss": ("{} loss on random subsets of the classes", ("task_bound",)),
    "sup_loss_moved_means": ("{} loss on the source, with the target's means", ("lemma_bound",)),
    "sup_loss_target": ("{} loss on the target", ("target_loss_bound",)),
    "bias": ("{} loss: size of the bias", ("bias_sup", "bias_bound", "bias_bound_subgaussian")),
}


@dataclass(frozen=True)
class Bound:
    """An upper bound, by its `key` in audit.json, beside the `measured` value of its `quantity`."""

    quantity: str
    measured: float
    key: str
    value: float
    sampled: bool = False

    @property
    def name(self) -> str:
        return _BOUND_NAMES[self.key]

    @property
    def vacuous(self) -> bool:
        """An error cannot exceed 1, and scoring every class alike gives a loss of 1."""
        return self.value >= 1 - 1e-9


def bounds_of(target: TargetAudit) -> list[Bound]:
    """Every bound that could be computed for this target."""
    bounds = []
    if target.source_mean_accuracy is not None:
        error = 1 - target.source_mean_accuracy
        for key in ("target_error_bound", "target_error_bound_w1"):
            value, sampled = getattr(target, key), key in target.estimated
            bounds.append(Bound("Error rate on the target", error, key, value, sampled))
    if dm := target.dm:
        quantity = "Error rate with the means over all views"
        error = 1 - dm["augmented_mean_accuracy"]
        bounds.append(Bound(quantity, error, "dm_error_bound", dm["dm_error_bound"]))
    for loss in ("hinge", "logistic"):
        figures: Mapping[str, Any] = getattr(target, loss) or {}
        for name, (template, keys) in _BOUNDED_LOSSES.items():
            quantity, measured = template.format(loss.capitalize()), figures.get(name)
            for key in keys:
                if measured is not None and figures.get(key) is not None:
                    # The lemma's bound is the source bound minus an exact term.
                    sampled = key.replace("lemma", "source") in figures["standard_errors"]
                    bounds.append(Bound(quantity, abs(measured), key, figures[key], sampled))
    return bounds
