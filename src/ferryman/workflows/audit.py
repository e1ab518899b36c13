"""`audit`: will an encoder and its classifier work on other data?"""

import inspect
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.options import Option, PathLike
from ferryman.core.outputs import claim_folder
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.data.sources import Source

_EACH = "Give it once, or once for each target."


def _is_chosen(name: str, value: Any) -> bool:
    parameter = inspect.signature(audit).parameters.get(name)
    is_plain = value is None or isinstance(value, str | int | float)
    return parameter is not None and not (is_plain and value == parameter.default)


def _arguments_of(target: "Source") -> dict[str, Any]:
    own = {
        "target": target.data,
        "labels": target.labels,
        "split": target.split,
        "domain": target.domain,
    }
    return {name: value for name, value in own.items() if value is not None}


@verb("studio/ field/ --model classifier.onnx --out audit")
def audit(
    source: Annotated[
        Any, o.data_option("Images or embeddings of the domain that you know.", "SOURCE")
    ],
    *targets: Annotated[
        Any,
        o.data_option("Images or embeddings to audit, with all, some or no labels.", "TARGET..."),
    ],
    target: Annotated[
        Any, o.data_option("One more target, by keyword.", on_command_line=False)
    ] = None,
    encoder: o.ModelEncoder = None,
    model: Annotated[Any, o.model_option("The classifier to audit.", o.WITHOUT_MODEL)] = None,
    task: o.ModelTask = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    out: Annotated[
        PathLike | None,
        o.path_option("A folder for report.html, audit.json and novelty.csv.", "DIR"),
    ] = None,
    groups: o.Groups = "auto",
    judge: o.Judge = "auto",
    normalize: o.Normalize = True,
    fail_under: Annotated[
        float | None,
        Option(
            "Fail, with exit status 3, if the accuracy on a target may be below this fraction.",
            "ACCURACY",
            least=0,
            most=1,
        ),
    ] = None,
    negatives: Annotated[
        int, Option("The number of negatives in the contrastive losses.", "K", least=1, most=8)
    ] = 2,
    latent: Annotated[
        str,
        Option(
            "What serves as classes if the source has no labels: k-means clusters, or images.",
            "NAME",
            choices=("kmeans", "images"),
        ),
    ] = "kmeans",
    latent_classes: Annotated[
        int | None,
        Option(
            "The number of clusters. By default, the silhouette score chooses it.", "K", least=2
        ),
    ] = None,
    n_views: Annotated[
        int,
        Option("The number of augmented views per image, where views are needed.", "N", least=1),
    ] = 4,
    view_epsilon: Annotated[
        float | None,
        Option("ε in DM's error bound. By default, the best value is used.", "X", least=0),
    ] = None,
    sigma: Annotated[float, Option("σ in DM's error bound.", "X", least=0.01, most=1)] = 1.0,
    image_size: o.ModelSize = None,
    layer: o.Layer = "backbone",
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    target_labels: Annotated[
        Any, o.labels_option(_EACH, flags=("--target-labels", "--labels"), repeats=True)
    ] = None,
    target_split: Annotated[
        str | Sequence[str] | None,
        Option(f"Which split to read. {_EACH}", "NAME", "str or list of str", repeats=True),
    ] = None,
    target_domain: Annotated[
        str | Sequence[str] | None,
        Option(
            "Which domain to read. Repeat it for several targets within one data set.",
            "NAME",
            "str or list of str",
            repeats=True,
        ),
    ] = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> AuditResult:
    """Estimate the accuracy on other data, and find what changed and what is new.

    A target may have all, some or none of its labels. If it has only some, they must be a random
    sample, such as `select --for audit` draws. Labels that the model was fitted on are left out.
    For a model for defects, it tells whether more parts fail than in the source, and why.
    For tags, the accuracy is the mean F1 score of an image, and for a map that on random pixels.

    Returns
    -------
    AuditResult
        The accuracy, the shift and the novel share of each target.

    Examples
    --------
    >>> result = ferryman.audit("studio", "field", encoder="run")
    >>> result.targets[0].estimate.method
    'label-free'
    """
    asked = locals() | shared
    from ferryman.data.sources import LabelUse, Source, target_sources
    from ferryman.drift.auditing import AuditOptions
    from ferryman.models.predictors import model_spec
    from ferryman.report.audit_page import AUDIT_FILES
    from ferryman.report.next_steps import Commands
    from ferryman.workflows.judge_choice import choose_judge
    from ferryman.workflows.tasks import task_of, with_task
    from ferryman.workflows.tasks.base import AuditRequest, ModelRequest

    settings, folder = Settings(**shared), None if out is None else Path(out)
    spec = model_spec(model, weights=weights, classes=classes, mean=mean, std=std)
    given = [*targets, *([] if target is None else [target])]
    if folder:
        inputs = [
            source,
            *given,
            encoder,
            judge,
            model,
            weights,
            classes,
            source_labels,
            target_labels,
        ]
        claim_folder(folder, AUDIT_FILES, overwrite, inputs)
    sources = target_sources(given, target_labels, target_split, target_domain)
    known = Source(
        source, source_labels, source_split, source_domain, "source", LabelUse.ALL_OR_NONE
    )
    options = AuditOptions(
        [each.labels for each in sources],
        *(normalize, negatives, latent, latent_classes, n_views, view_epsilon, sigma, groups),
        partial(choose_judge, judge, settings),
        settings,
    )
    arguments = {name: value for name, value in asked.items() if _is_chosen(name, value)}

    def commands(number: int, has_images: bool) -> Commands:
        return Commands(arguments | _arguments_of(sources[number - 1]), number, has_images)

    using = ModelRequest(spec, encoder, settings, image_size, layer)
    request = AuditRequest([known, *sources], options, fail_under, folder, commands)
    return with_task(
        task_of(spec, task), lambda chosen: chosen.audit(using, request), known, settings
    )
