"""`select`: the images most worth labelling."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.atomic import atomic_path, is_stream
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table
from ferryman.core.settings import FastOptions, Settings
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@dataclass
class SelectResult(Result):
    """What `select` picked.

    Attributes
    ----------
    ids : list of str
        The chosen images. For training, the most useful come first.
    out : Path or None
        The CSV file, if one was written.
    purpose : {'training', 'audit'}
        What the labels are for.
    sampling_weights : list of float, or None
        For an audit, the number of images that each chosen one represents.
    """

    ids: list[str]
    out: Path | None
    purpose: str = "training"
    sampling_weights: list[float] | None = None

    def summary(self) -> list[str | Table]:
        if self.out is None:
            return [Table(["id"], [[image_id] for image_id in self.ids])]
        use = "`ferryman fit` as --labels"
        if self.purpose == "audit":
            use = "`ferryman audit` as --target-labels, with its other columns kept"
        return [
            f"Chose {counted(len(self.ids), 'image')}. Fill in their labels in {self.out}, "
            f"and pass it to {use}."
        ]


@verb("photos/ --encoder run --budget 35 --out to_label.csv")
def select(
    data: o.Data,
    *,
    budget: Annotated[int, Option("The number of images that you will label.", "N", least=1)],
    out: Annotated[
        PathLike | None, o.path_option("The CSV file to write.", "FILE", required=True)
    ] = None,
    purpose: Annotated[
        str,
        Option(
            "What the labels are for: training, or measuring accuracy in an audit.",
            "PURPOSE",
            choices=("training", "audit"),
            flags=("--for",),
        ),
    ] = "training",
    encoder: o.MaybeEncoder = None,
    task: o.ModelTask = None,
    groups: o.Groups = "auto",
    source: Annotated[
        Any, o.data_option("With --for audit, the labelled source of the audit.")
    ] = None,
    model: Annotated[Any, o.model_option("With --for audit, the classifier to audit.")] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    pictures: Annotated[
        PathLike | None, o.path_option("A folder to copy the chosen images into.", "DIR")
    ] = None,
    image_size: o.ModelSize = None,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> SelectResult:
    """Choose the images that are most worth labelling.

    For training, it chooses typical and varied images that have no label yet, and spreads them
    over the groups. Labels from `labels` are copied into `out`, so that the newest file has those
    of all rounds. For an audit, it draws a random sample, with more images where the classifier
    may be wrong.

    Returns
    -------
    SelectResult
        The ids of the chosen images.

    Examples
    --------
    >>> len(ferryman.select("field", encoder="run", budget=9, out="to_label.csv").ids)
    9
    """
    from ferryman.classifiers.selection import most_informative
    from ferryman.core.groups import usable_codes
    from ferryman.data.groups.finding import check_groups, grouped
    from ferryman.data.origin import images_of
    from ferryman.data.sources import LabelUse, Source
    from ferryman.data.tables.templates import LabelTemplate, claim_template, remove_notes
    from ferryman.models.predictors import first_labelled, model_spec
    from ferryman.report.pictures import claim_pictures, write_pictures
    from ferryman.workflows.tasks import task_of, with_task
    from ferryman.workflows.tasks.base import ModelRequest, Task

    settings, out = Settings(**shared), None if out is None else Path(out)
    spec = model_spec(model, weights=weights, classes=classes, mean=mean, std=std)
    if purpose == "training" and (source is not None or spec):
        raise FerrymanError("--source and --model guide a sample for an audit. Add --for audit.")
    inputs = [data, source, encoder, model, weights, classes, labels, source_labels]
    if out:
        claim_template(out, overwrite, inputs)
    use = LabelUse.AS_FOUND if labels is None else LabelUse.SCARCE
    given = [Source(data, labels, split, domain, label_use=use)]
    if source is not None:
        given.append(
            Source(source, source_labels, source_split, source_domain, "source", LabelUse.REQUIRED)
        )
    using = ModelRequest(spec, encoder, settings, image_size)

    def prepared(chosen: Task) -> Any:
        opened = chosen.opened(using, *given)
        return chosen, opened, chosen.predictor(using, first_labelled(*opened[::-1]))

    chosen, opened, predictor = with_task(task_of(spec, task), prepared, given[0], settings)
    check_groups(groups, opened[0].samples, opened[0].name)
    if pictures is not None:
        try:
            images = images_of(opened[0])
        except FerrymanError as error:
            raise FerrymanError(f"{error} --pictures needs images: pass those.") from error
        claim_pictures(images, Path(pictures), overwrite, inputs)
    embedded, *others = (predictor.scored if spec else predictor.embedder.embed_all)(*opened)
    template = LabelTemplate.around(embedded, keeps_labels=labels is not None, budget=budget)
    drawn = None
    if purpose == "audit":
        rows, drawn = chosen.audit_sample(
            template, others[0] if others else None, predictor, settings.seed
        )
    else:
        codes = usable_codes(grouped(embedded, groups).samples.groups)
        rows = most_informative(embedded.embeddings, template.done, budget, settings.seed, codes)
    ids = [embedded.ids[row] for row in rows]
    if out:
        with atomic_path(out) as staged:  # So that nothing is written beside a stream.
            template.write(staged, ids, drawn)
        if drawn is not None:
            remove_notes(out)
        elif is_stream(out):
            warn(
                f"No note can be kept beside {out} that these images were chosen for training. "
                "Do not measure accuracy with their labels."
            )
    if pictures is not None:
        write_pictures(images.with_ids(ids), Path(pictures))
    return SelectResult(ids, out, purpose, None if drawn is None else drawn.tolist())
