"""What an audit finds. docs/mathematics.md defines each name. None means that it is unknown."""

from dataclasses import dataclass, field

import numpy as np

from ferryman.core.groups import Grouping
from ferryman.core.results import NOT_IN_JSON
from ferryman.data.duplicates import NearDuplicate
from ferryman.drift.causes import Explanation
from ferryman.drift.drift_test import Drift
from ferryman.models.tags.scores import TagScore
from ferryman.stats.intervals import Rate
from ferryman.theory.bounds import LossFigures
from ferryman.theory.dm import Certificate, ReferenceFigures


@dataclass(frozen=True)
class Estimate:
    accuracy: float | None = None
    low: float | None = None
    high: float | None = None
    method: str | None = None


@dataclass(frozen=True)
class NovelShare:
    """The fraction of images in no source class. `value` is None if a shift may explain them."""

    value: float | None
    low: float
    high: float


@dataclass
class ClassAudit:
    """`n_target` counts labelled images. The `estimated_` figures use no target label.

    A class is `damaged` if it has lost more accuracy than chance explains.
    """

    name: str
    status: str
    n_source: int
    n_target: int
    source_accuracy: float | None = None
    accuracy: float | None = None
    estimated_accuracy: float | None = None
    estimated_share: float | None = None
    class_shift: float | None = None
    class_shift_floor: float | None = None
    class_w1: float | None = None
    class_w1_floor: float | None = None
    margin_drop: float | None = None
    hull_residual: float | None = None
    novel_bias: dict[str, float] | None = None
    most_shifted: list[str] = field(default_factory=list)
    damaged: bool = False


@dataclass(frozen=True)
class Confusion:
    """`n` images of the class `true`, or the fraction `share`, are classified as `predicted`."""

    true: str
    predicted: str
    share: float
    n: int = 0


@dataclass(frozen=True)
class Mistake:
    """`label` is a guess unless it is `known`, and None for an image that fits no class."""

    id: str
    predicted: str
    label: str | None
    known: bool


@dataclass(frozen=True)
class NovelGroup:
    share: float
    hull_residual: float
    ids: list[str]


@dataclass(frozen=True)
class Sketch:
    """A sample of both sides and the class means, on a plane. Each is (points, classes)."""

    source: tuple[np.ndarray, np.ndarray]
    target: tuple[np.ndarray, np.ndarray]
    source_means: dict[int, np.ndarray]
    target_means: dict[int, np.ndarray]
    names: list[str]


@dataclass
class SourceAudit:
    name: str
    n: int
    classes: dict[str, int]
    latent: str | None  # How classes were made up for a source without labels.
    accuracy: float | None  # Of the audited classifier.
    dm: ReferenceFigures | None = None
    unseen_share: float | None = None  # Of the pixels, those that the classifier never sees.
    examples: list[str] = field(default_factory=list, repr=False, metadata=NOT_IN_JSON)
    groups: Grouping | None = None
    cross_validated: bool = False  # Whether images that the model was fitted on were held out.
    failure_rate: float | None = None  # For defects, the fraction of the images that fail.
    tags: dict[str, TagScore] = field(default_factory=dict)


@dataclass
class TargetAudit:
    """`estimated` names the figures that are estimates here although they could be measured."""

    name: str
    n: int
    n_labelled: int
    warnings: list[str] = field(default_factory=list)
    verdict: str = ""
    passed: bool | None = None
    causes: list[str] = field(default_factory=list)
    accuracy: float | None = None
    estimate: Estimate = Estimate()
    label_free_estimate: Estimate = Estimate()
    judge: str | None = None  # The network that gave a second opinion on that.
    unrelated: bool = False  # Whether it seems to show other things than the source's classes.
    signals: dict[str, float] = field(default_factory=dict)
    baselines: dict[str, float] = field(default_factory=dict)
    drift: Drift = field(default_factory=Drift)
    novel_share: float | None = None
    estimated: list[str] = field(default_factory=list)
    intervals: dict[str, dict[str, float]] = field(default_factory=dict)
    unseen_share: float | None = None
    radius: float | None = None
    mean_shift: float | None = None
    mean_shift_floor: float | None = None
    max_class_shift: float | None = None
    tau: float | None = None
    tau_k: float | None = None
    tau_0: float | None = None
    intra_class_deviation: float | None = None
    max_mean_inner_product: float | None = None
    source_max_mean_inner_product: float | None = None
    epsilon_1: float | None = None
    epsilon_1_l1: float | None = None
    epsilon_2: float | None = None
    marginal_w1: float | None = None
    marginal_w1_floor: float | None = None
    source_accuracy: float | None = None
    source_mean_accuracy: float | None = None
    target_mean_accuracy: float | None = None
    nearest_source_mean_accuracy: float | None = None
    target_error_bound: float | None = None
    target_error_bound_w1: float | None = None
    hinge: LossFigures | None = None
    logistic: LossFigures | None = None
    dm: Certificate | None = None
    classes: list[ClassAudit] = field(default_factory=list)
    confusions: list[Confusion] = field(default_factory=list)
    novel_groups: list[NovelGroup] = field(default_factory=list)
    explanations: list[Explanation] = field(default_factory=list)
    mistakes: list[Mistake] = field(default_factory=list)
    groups: Grouping | None = None
    near_duplicates: list[NearDuplicate] = field(default_factory=list)
    failure_rate: Rate | None = None  # For defects, the fraction of the images that fail.
    tags: dict[str, TagScore] = field(default_factory=dict)  # For tags, if there are labels.
    tag_shares: dict[str, float] = field(default_factory=dict)
    ids: list[str] = field(default_factory=list, repr=False, metadata=NOT_IN_JSON)
    novelty: np.ndarray | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    sketch: Sketch | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    # For the verdict: accuracy on unseen source images, if the classifier has seen these.
    unseen_source_accuracy: float | None = field(default=None, repr=False, metadata=NOT_IN_JSON)
    shifted: bool = field(default=False, repr=False, metadata=NOT_IN_JSON)
    broken_share: float = field(default=0.0, repr=False, metadata=NOT_IN_JSON)

    def set_interval(self, name: str, low: float, high: float) -> None:
        self.intervals[name] = {"low": low, "high": high}

    @property
    def gated_accuracy(self) -> float | None:
        """What `--fail-under` compares. An estimate assumes the source's classes."""
        if self.unrelated:
            return None
        return self.accuracy if self.n_labelled == self.n else self.estimate.low

    def reaches(self, gate: float | None) -> bool | None:
        accuracy = self.gated_accuracy
        return None if gate is None else accuracy is not None and accuracy >= gate
