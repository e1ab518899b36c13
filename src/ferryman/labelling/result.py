"""What `label` returns."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ferryman.core.errors import counted
from ferryman.core.results import Result, Table, percent

if TYPE_CHECKING:
    from ferryman.core.groups import Grouping
    from ferryman.training.refining.choice import EncoderChoice


@dataclass
class LabelResult(Result):
    """The state of the labels when the page was closed.

    Attributes
    ----------
    labels : Path
        The label file.
    n, n_labelled, n_held_out : int
        The number of images, of labelled images, and of those held out to measure accuracy. For
        a map, they count the scenes, the labelled points, and the points that measure.
    classes : dict of str to int
        The number of labels per class.
    accuracy : float or None
        The accuracy on the held-out images, if there are enough of them. For tags, it is the mean
        F1 score of an image.
    interval : dict of str to float, or None
        The `low` and `high` ends of its 95% interval.
    n_passed_over : int
        The number of random images that were skipped. The accuracy does not cover such images.
    out : Path or None
        The model's folder, if one was saved.
    outdated : bool
        Whether that model was saved before the latest changes, so that `accuracy` is not its own.
    groups : Grouping or None
        What the labelled images were grouped `by`, and the number `n` of groups. With three or
        more, the accuracy is that for new groups.
    task : str
        What the labels are for.
    encoder : EncoderChoice or None
        What `refine` chose, as in the result of `fit`.
    """

    labels: Path
    n: int
    n_labelled: int
    n_held_out: int
    classes: dict[str, int]
    accuracy: float | None
    interval: dict[str, float] | None
    n_passed_over: int
    out: Path | None
    groups: "Grouping | None" = None
    outdated: bool = False
    task: str = "classes"
    encoder: "EncoderChoice | None" = None

    def summary(self) -> list[str | Table]:
        from ferryman.labelling.active.assessment import ENOUGH_HELD_OUT

        held = f"labels for {self.n_labelled:,} of the {self.n:,} images"
        if self.task == "map":
            held = f"{counted(self.n_labelled, 'point')} on {counted(self.n, 'scene')}"
        parts: list[str | Table] = [
            f"{self.labels} has {held}. To continue, run the same command again.",
            *([str(self.encoder)] if self.encoder else []),
        ]
        if self.outdated:
            return [
                *parts,
                f"The model in {self.out} was not made from the present labels. To replace it, run "
                "the command again and save it under Finish.",
            ]
        if self.accuracy is not None and self.n_held_out < ENOUGH_HELD_OUT * (
            self.task == "classes"
        ):
            parts.append(
                f"{self.accuracy * self.n_held_out:.0f} of {self.n_held_out} held-out labels were "
                "predicted correctly, which is too few to tell the accuracy."
            )
        elif span := self.interval:
            measure = "Mean F1 score" if self.task == "tags" else "Accuracy"
            parts.append(
                f"{measure} on {self.n_held_out:,} held-out labels: {percent(self.accuracy)} "
                f"(95% interval {span['low']:.0%} to {span['high']:.0%})."
            )
            if self.groups:
                scope = "more images from the same ones" if self.groups.too_few else "new groups"
                parts.append(f"The labelled images form {self.groups}. That figure is for {scope}.")
            if self.n_passed_over:
                parts.append(f"That does not count {counted(self.n_passed_over, 'skipped image')}.")
        return [*parts, f"The model is in {self.out}." if self.out else "No model was saved."]
