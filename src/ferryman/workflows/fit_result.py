"""What `fit` returns, and how that is put into words."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ferryman.core.errors import counted
from ferryman.core.results import Result, Table, percent

if TYPE_CHECKING:
    from ferryman.classifiers.label_noise import Suspect
    from ferryman.core.groups import Grouping
    from ferryman.models.classification import GroupAccuracy
    from ferryman.models.defects.fitting import Detection
    from ferryman.models.review import Review
    from ferryman.models.tags.scores import TagScore
    from ferryman.training.refining.choice import EncoderChoice

SHOWN = 10


@dataclass
class FitResult(Result):
    """What `fit` built. It can be passed wherever the path of its folder can.

    Attributes
    ----------
    out : Path
        The model folder.
    task : {'classes', 'tags', 'defects', 'map'}
        What the model is for.
    method : str
        The method that was chosen.
    classes : list of str
        The classes or tags that the model can predict.
    n_labelled, n_unlabelled, n_source : int
        The number of images of each kind that it was given. For a map, the labels are points.
    cross_validation : dict of str to float
        The accuracy of each method on held-out labels of the target. With `balanced`, it is the
        mean recall. For tags, it is the mean F1 score of an image.
    interval : dict of str to float, or None
        The `low` and `high` ends of the 95% interval for the chosen method, or for defects that of
        the recall.
    recall : dict of str to float
        For each class, the fraction of its held-out images that the chosen method got right.
        For defects, it has each kind of defect.
    balanced : bool
        Whether every class was given the same weight.
    suspects : list of Suspect
        Up to 1,000 labels that may be wrong, the most doubtful first. Each has the image's `id`,
        its `label`, the `suggested` class, and a `score`: the probability that the label is wrong,
        or for defects the image's held-out score.
    groups : Grouping or None
        What the labelled images were grouped `by`, and the number `n` of groups. The accuracy, its
        interval and the recalls are then those for new groups. With fewer than three groups, there
        are no such figures.
    by_group : list of GroupAccuracy
        Each group's `name`, its number `n` of held-out images, and the `accuracy` on them.
    review : Review or None
        With `max_error`, the confidence `threshold`, the `share` of held-out images that would be
        reviewed, the `error` on the others, and the `curve` of error against coverage. If the rate
        cannot be promised, `share` is 1, and `more_labels` estimates how many more would do.
    detection : Detection or None
        For defects: `n_good` and `n_defects`, the `threshold`, the rate of `false_alarms` that it
        is calibrated for on `n_calibration` groups, and whether those were `never_fitted` on.
        `recall` has the `value`, `low` and `high` of the fraction of held-out defects that failed.
        `left_out` are the good images that were too unusual to count.
    tags : dict of str to TagScore
        For tags, each one's `threshold`, and its held-out `precision`, `recall` and
        `average_precision`. The first two rates have a `value`, a `low` and a `high` end.
    iou : dict of str to float
        For a map, each class's intersection over union on the held-out points.
    encoder : EncoderChoice or None
        What `refine` chose: the encoder's `name`, its `image_size`, and the `views` that it was
        refined with, or else the `reason` why it was not. It is None if there was no choice.
    """

    out: Path
    method: str
    classes: list[str]
    n_labelled: int
    n_unlabelled: int = 0
    n_source: int = 0
    cross_validation: dict[str, float] = field(default_factory=dict)
    interval: dict[str, float] | None = None
    recall: dict[str, float] = field(default_factory=dict)
    balanced: bool = False
    suspects: "list[Suspect]" = field(default_factory=list)
    groups: "Grouping | None" = None
    by_group: "list[GroupAccuracy]" = field(default_factory=list)
    review: "Review | None" = None
    task: str = "classes"
    detection: "Detection | None" = None
    tags: "dict[str, TagScore]" = field(default_factory=dict)
    iou: dict[str, float] = field(default_factory=dict)
    encoder: "EncoderChoice | None" = None

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        chosen = "chosen"
        if self.interval:
            chosen += f", 95% interval {self.interval['low']:.0%} to {self.interval['high']:.0%}"
        rows = [
            [name, percent(accuracy), chosen if name == self.method else ""]
            for name, accuracy in self.cross_validation.items()
        ]
        measure = "cross-validated " + ("mean recall" if self.balanced else "accuracy")
        weakest = sorted(self.recall.items(), key=lambda pair: pair[1])[:SHOWN]
        recalls = [[name, percent(recall)] for name, recall in weakest]
        heading = "weakest classes" if len(weakest) < len(self.recall) else "class"
        return [
            f"Fitted a classifier for {len(self.classes):,} classes with the method "
            f"{self.method!r}, from {self._images_used()}.",
            *([str(self.encoder)] if self.encoder else []),
            *self._scope(),
            *([Table(["method", measure, ""], rows)] if rows else []),
            *([Table([heading, "recall"], recalls)] if recalls else []),
            *self._weakest_groups(),
            *self._likely_suspects(),
            *self._review(),
            f"The model is in {self.out}.",
        ]

    def _scope(self) -> list[str]:
        if self.groups and self.groups.too_few:
            return [
                f"The labelled images form only {self.groups}, so the accuracy on new groups "
                "cannot be told. Label images from at least three, or pass --groups none for the "
                "accuracy on more images from the same ones."
            ]
        if not self.cross_validation:
            return []
        if self.groups:
            return [
                f"The labelled images form {self.groups}. Whole groups were held out, so these "
                "figures are for new groups."
            ]
        return [
            "No groups, such as slides or parts, were held out, so these figures are for more "
            "images from the same sources."
        ]

    def _weakest_groups(self) -> list[Table]:
        weakest = sorted(self.by_group, key=lambda each: (each.accuracy, -each.n))[:SHOWN]
        rows = [[each.name, f"{each.n:,}", percent(each.accuracy)] for each in weakest]
        heading = "weakest groups" if len(weakest) < len(self.by_group) else "group"
        return [Table([heading, "images", "accuracy"], rows)] if rows else []

    def _review(self) -> list[str]:
        if not (review := self.review):
            return []
        rate = f"{100 * review.max_error:g}%"
        picture = [f"{self.out / 'review.png'} shows the error against the share that is reviewed."]
        if review.error is not None:
            unsure = f", and those with a confidence below {percent(review.threshold)}"
            unsure *= review.threshold > 1 / len(self.classes)
            return [
                f"To keep the error below {rate}, about {review.share:.0%} of the predictions go "
                f"to review: novel images{unsure}. Of the other held-out images, "
                f"{percent(review.error)} were wrong.",
                *picture,
            ]
        where = " from other groups" * bool(self.groups)
        remedy = f"Label more images{where}, so that the error can be measured."
        if review.more_labels:
            remedy = f"It needs about {review.more_labels:,} more labels{where}."
        elif review.curve:
            remedy = (
                "Even the most confident predictions are wrong about that often or more. Raise "
                f"--max-error, or improve the model with more labels{where}."
            )
        opening = f"An error below {rate} cannot be promised, so every prediction goes to review."
        return [f"{opening} {remedy}", *picture * bool(review.curve)]

    def _images_used(self) -> str:
        counts = {
            "labelled": self.n_labelled,
            "unlabelled": self.n_unlabelled,
            "source": self.n_source,
        }
        *first, last = (counted(n, f"{kind} image") for kind, n in counts.items() if n)
        return f"{', '.join(first)} and {last}" if first else last

    def _likely_suspects(self) -> list[str | Table]:
        likely = [each for each in self.suspects if each.likely]
        rows = [  # Other labels never make it certain.
            [s.id, s.label, s.suggested, f"{min(s.score, 0.99):.0%}"] for s in likely[:SHOWN]
        ]
        if not likely:
            return []
        return [
            f"Labels that are probably wrong: {len(likely):,}. `ferryman label` shows them, and "
            "--json lists them all.",
            Table(["image", "label", "suggested", "probability that it is wrong"], rows),
        ]
