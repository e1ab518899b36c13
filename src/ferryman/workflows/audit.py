"""`audit`: will an encoder and its classifier work on other data?"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.formats import FORMAT
from ferryman.core.options import Option, PathLike
from ferryman.core.outputs import claim_folder
from ferryman.core.results import Result, Table, number, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.drift.findings import SourceAudit, TargetAudit

_EACH = "Give it once, or once for each target."


@dataclass
class AuditResult(Result):
    """What `audit` found.

    Attributes
    ----------
    classifier_name : str
        The classifier that was judged.
    source : SourceAudit
        Its `name`, `n`, `classes` and the classifier's `accuracy` there.
    targets : list of TargetAudit
        For each its `estimate`, `verdict`, `passed`, `causes` and all else of audit.json.
    classifier : {'model', 'logits', 'nearest-mean', 'none'}
        Which kind of classifier that was.
    encoder : str or None
        What made the features, where that is known.
    passed : bool or None
        Whether every target reaches `fail_under`, or None without one.
    date : str
        The day of the audit.
    image_size : int or None
        The side of the images that the classifier saw, where that is known.
    engine : str
        The arithmetic behind the features: float32, int8 or float16, or several if they differ.
    normalized, negatives, seed, fail_under, out
        As given.
    """

    classifier_name: str
    source: "SourceAudit"
    targets: "list[TargetAudit]"
    classifier: str
    encoder: str | None
    normalized: bool
    negatives: int
    seed: int
    fail_under: float | None
    passed: bool | None
    out: Path | None
    format: int = FORMAT
    date: str = ""
    image_size: int | None = None
    engine: str = "float32"

    def summary(self) -> list[str | Table]:
        header = ["target", "images", "accuracy", "estimate", "mean shift", "floor", "drift p"]
        parts: list[str | Table] = [
            f"Classifier: {self.classifier_name}",
            f"Source {self.source.name}: {self.source.n:,} images, {len(self.source.classes)} "
            f"classes, accuracy {percent(self.source.accuracy)}",
            Table([*header, "novel"], [_row(target) for target in self.targets]),
        ]
        for target in self.targets:
            parts.append(f"{target.name}: {target.verdict}")
            parts += [f"  {each.cause}: {each.sentence}" for each in target.explanations]
            if (share := target.unseen_share or 0) >= 0.005:
                parts.append(
                    f"  The classifier never sees {share:.0%} of the pixels, at the edges."
                )
        if self.passed is not None:
            parts.append(f"{'Passed' if self.passed else 'Failed'} --fail-under {self.fail_under}.")
        return parts + ([f"The report is {self.out / 'report.html'}."] if self.out else [])


def _row(target: "TargetAudit") -> list[str]:
    from ferryman.report.verdict import novel_in_words, tells_nothing

    guess = target.estimate if 0 < target.n_labelled < target.n else target.label_free_estimate
    span = "" if guess.accuracy is None else f" ({guess.low:.0%} to {guess.high:.0%})"
    return [
        target.name,
        f"{target.n:,}",
        percent(target.accuracy),
        ("cannot tell" if tells_nothing(guess) else percent(guess.accuracy)) + span,
        "~" * ("mean_shift" in target.estimated) + number(target.mean_shift),
        number(target.mean_shift_floor),
        number(target.drift.p_value),
        novel_in_words(target),
    ]


@verb("studio/ field/ --model classifier.onnx --out audit")
def audit(
    source: Annotated[
        Any, o.data_option("Images or embeddings of the domain that you know.", "SOURCE")
    ],
    *targets: Annotated[Any, o.data_option("Labelled wholly, partly or not at all.", "TARGET...")],
    target: Annotated[
        Any, o.data_option("One more target, by keyword.", on_command_line=False)
    ] = None,
    encoder: o.ModelEncoder = None,
    model: Annotated[Any, o.model_option("The classifier to audit.", o.WITHOUT_MODEL)] = None,
    weights: o.Weights = None,
    classes: o.Classes = None,
    mean: o.Mean = None,
    std: o.Std = None,
    out: Annotated[
        PathLike | None,
        o.path_option("A folder for report.html, audit.json and novelty.csv.", "DIR"),
    ] = None,
    normalize: o.Normalize = True,
    fail_under: Annotated[
        float | None,
        Option(
            "Fail, with exit status 3, if a target may be below this fraction.",
            "ACCURACY",
            least=0,
            most=1,
        ),
    ] = None,
    negatives: Annotated[int, Option("k in the contrastive losses.", "K", least=1, most=8)] = 2,
    latent: Annotated[
        str,
        Option(
            "Classes for an unlabelled source: kmeans clusters, or single images.",
            "NAME",
            choices=("kmeans", "images"),
        ),
    ] = "kmeans",
    latent_classes: Annotated[
        int | None, Option("How many clusters. Default: by silhouette.", "K", least=2)
    ] = None,
    n_views: Annotated[
        int, Option("Views of each image, where views are needed.", "N", least=1)
    ] = 4,
    view_epsilon: Annotated[
        float | None, Option("ε in DM's certificate. Default: the best.", "X", least=0)
    ] = None,
    sigma: Annotated[float, Option("σ in DM's certificate.", "X", least=0.01, most=1)] = 1.0,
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
            "Repeat it for several targets in one source.",
            "NAME",
            "str or list of str",
            repeats=True,
        ),
    ] = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> AuditResult:
    """Tell what accuracy to expect, what moved and what is new.

    A target may have all, some or none of its labels. A few labels must be a random sample, as
    `select --for audit` draws. Those that the model was fitted on are left out.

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
    from ferryman.core.embeddings import engine_of
    from ferryman.data.origin import images_if_any
    from ferryman.data.sources import LabelUse, Source, target_sources
    from ferryman.drift.auditing import AuditPlan, check_sets, run_audit
    from ferryman.drift.causes import NO_PIXELS
    from ferryman.embedding.provenance import open_for
    from ferryman.models.predictors import (
        classifier_name,
        first_labelled,
        model_spec,
        open_predictor,
    )
    from ferryman.report.audit_folder import AUDIT_FILES, write_audit
    from ferryman.report.verdict import verdict

    settings, folder = Settings(**shared), None if out is None else Path(out)
    spec = model_spec(model, weights=weights, classes=classes, mean=mean, std=std)
    given = [*targets, *([] if target is None else [target])]
    if folder:
        inputs = [source, *given, encoder, model, weights, classes, source_labels, target_labels]
        claim_folder(folder, AUDIT_FILES, overwrite, inputs)
    sources = target_sources(given, target_labels, target_split, target_domain)
    opened = open_for(
        settings,
        Source(source, source_labels, source_split, source_domain, "source", LabelUse.ALL_OR_NONE),
        *sources,
        model=spec,
        encoder=encoder,
    )
    plan = AuditPlan(
        normalize, negatives, latent, latent_classes, n_views, view_epsilon, sigma, settings.seed
    )
    check_sets(opened, plan)
    predictor = open_predictor(spec, encoder, settings, image_size, layer, first_labelled(*opened))
    embedded = predictor.scored(*opened)
    images = [
        images_if_any(one, its.ids, NO_PIXELS) for one, its in zip(opened, embedded, strict=True)
    ]
    kind, summary, findings = run_audit(
        opened,
        embedded,
        predictor.embedder,
        predictor.name,
        plan,
        predictor.record,
        [each.labels for each in sources],
        images,
    )
    summary.unseen_share = predictor.unseen_share(images[0])
    for found, its in zip(findings, images[1:], strict=True):
        found.unseen_share = predictor.unseen_share(its)
        found.passed = found.reaches(fail_under)
        found.verdict = verdict(found, summary.accuracy, fail_under)
        warn(*(f"{found.name}: {warning}" for warning in found.warnings))
    passed = None if fail_under is None else all(found.passed for found in findings)
    result = AuditResult(
        classifier_name(kind, predictor),
        summary,
        findings,
        kind,
        embedded[0].meta.get("encoder"),
        normalize,
        negatives,
        settings.seed,
        fail_under,
        passed,
        folder,
        date=date.today().isoformat(),
        image_size=predictor.image_size(embedded[0]),
        engine=", ".join(dict.fromkeys(engine_of(each.meta) for each in embedded)),
    )
    if folder:
        write_audit(folder, result.to_dict(), summary, findings, images)
    return result
