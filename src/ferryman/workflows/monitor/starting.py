"""`monitor start`: learn what is normal."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.core.groups import Grouping


@dataclass
class StartResult(Result):
    """What `monitor.start` stored.

    Attributes
    ----------
    out : Path
        The monitor's folder.
    classifier_name : str
        The classifier that it watches.
    n : int
        The number of reference images.
    classes : list of str
        The classes that labels may name.
    accuracy, pass_rate : float or None
        The classifier's accuracy on the reference, with which batches are compared. For defects,
        that is the fraction of the reference that passes.
    measure : {'accuracy', 'F1 score', 'pass rate'}
        What it follows. For tags, `accuracy` holds the mean F1 score of an image.
    groups : Grouping or None
        What the reference was grouped `by`, and the number `n` of groups. A batch may then differ
        from it as much as those groups differ from each other.
    """

    out: Path
    classifier_name: str
    n: int
    classes: list[str]
    accuracy: float | None
    groups: "Grouping | None" = None
    pass_rate: float | None = None
    measure: str = "accuracy"

    def summary(self) -> list[str | Table]:
        level = f"{len(self.classes):,} classes, {self.measure} {percent(self.accuracy)}"
        if self.pass_rate is not None:
            level = f"of which {percent(self.pass_rate)} pass"
        return [
            f"Classifier: {self.classifier_name}",
            f"Reference: {self.n:,} images, {level}"
            + (f", in {self.groups}" if self.groups else ""),
            f"Add each batch with: ferryman monitor add {self.out} BATCH",
        ]


@verb("reference/ --model classifier.onnx --out watch")
def start(
    reference: Annotated[
        Any, o.data_option("Labelled images or embeddings from normal days.", "REFERENCE")
    ],
    *,
    out: Annotated[PathLike, o.path_option("A new folder for the monitor.", "DIR")],
    model: Annotated[Any, o.model_option("The classifier to watch.", o.WITHOUT_MODEL)] = None,
    encoder: o.ModelEncoder = None,
    task: o.ModelTask = None,
    tolerance: Annotated[
        float,
        Option(
            "The loss of accuracy, or for defects of the pass rate, to tolerate without an alert.",
            "FRACTION",
            least=0,
            most=0.5,
        ),
    ] = 0.02,
    groups: o.Groups = "auto",
    judge: o.Judge = "auto",
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    image_size: o.ModelSize = None,
    layer: o.Layer = "backbone",
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[EmbeddingOptions],
) -> StartResult:
    """Learn what is normal from a reference, and store that with the classifier.

    The best reference is a few hundred labelled images that the classifier was not trained on.
    For a model for defects, it is good parts, which need no labels.
    The folder can be moved, and needs neither the reference nor a network connection afterwards.

    Returns
    -------
    StartResult
        The classifier's accuracy on the reference.

    Examples
    --------
    >>> ferryman.monitor.start("studio", encoder="run", out="watch").classes
    ['ant', 'bee', 'cat']
    """
    from ferryman.data.groups.finding import check_groups
    from ferryman.data.sources import Source
    from ferryman.models.predictors import model_spec
    from ferryman.monitoring.kept_networks import refuse_unstorable
    from ferryman.monitoring.monitor import MonitorOptions, claim_monitor, start_monitor
    from ferryman.workflows.judge_choice import choose_judge
    from ferryman.workflows.tasks import task_of, with_task
    from ferryman.workflows.tasks.base import ModelRequest, Task

    settings, folder = Settings(**shared), Path(out)
    claim_monitor(folder, overwrite, [reference, model, encoder, judge, weights, classes, labels])
    spec = model_spec(model, weights=weights, classes=classes, mean=mean, std=std)
    refuse_unstorable(spec)
    using, source = (
        ModelRequest(spec, encoder, settings, image_size, layer),
        Source(reference, labels, split, domain),
    )

    def started(chosen: Task) -> Any:
        opened = chosen.reference(using, source)
        check_groups(groups, opened.samples, opened.name)
        judged = partial(choose_judge, judge, settings)
        options = MonitorOptions(chosen.name, spec, encoder is not None, tolerance, groups, judged)
        return start_monitor(opened, chosen.predictor(using, opened), options, folder, settings)

    made, found = with_task(task_of(spec, task), started, source, settings)
    description = made.description
    return StartResult(
        folder,
        description.classifier_name,
        description.n,
        description.class_names,
        made.accuracy,
        found,
        made.level if made.accuracy is None else None,
        made.measure,
    )
