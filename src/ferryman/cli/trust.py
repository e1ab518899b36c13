"""The commands that judge a transfer."""

from typing import Annotated

import typer

from ferryman.cli import options as o
from ferryman.cli.calling import call
from ferryman.cli.options import argument, option

_BELOW_THRESHOLD = 3
_Source = Annotated[str, argument("Images or embeddings of the domain that you know.", "SOURCE")]
_EACH = "Give it once, or once for each target."


def audit(
    source: _Source,
    targets: Annotated[list[str], argument("Labelled wholly, partly or not at all.", "TARGET...")],
    encoder: o.MaybeEncoder = None,
    model: Annotated[
        str | None,
        option(
            "Audit this model. Default: the files' logits, else the nearest source mean.",
            "MODEL",
            "--model",
        ),
    ] = None,
    out: Annotated[str | None, option("A folder for report.html and audit.json.", "DIR")] = None,
    normalize: o.Normalize = True,
    fail_under: Annotated[
        float | None,
        option("Exit with status 3 if a target may be below this fraction.", "ACCURACY"),
    ] = None,
    negatives: Annotated[int, option("k in the contrastive losses.", "K")] = 2,
    latent: Annotated[
        str, option("Classes for an unlabelled source: kmeans or images.", "NAME")
    ] = "kmeans",
    latent_classes: Annotated[
        int | None, option("How many clusters. Default: by silhouette.", "K")
    ] = None,
    n_views: Annotated[int, option("Views of each image, where views are needed.", "N")] = 4,
    view_epsilon: Annotated[
        float | None, option("ε in DM's certificate. Default: the best.", "X")
    ] = None,
    sigma: Annotated[float, option("σ in DM's certificate.", "X")] = 1.0,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    target_labels: Annotated[
        list[str] | None,
        option(f"A table of id and label. {_EACH}", "FILE", "--target-labels", "--labels"),
    ] = None,
    target_split: Annotated[list[str] | None, option(_EACH, "NAME")] = None,
    target_domain: Annotated[
        list[str] | None, option("Repeat it for several targets in one source.", "NAME")
    ] = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Tell what accuracy to expect, what moved and what is new.

    \b
    Example:
      ferryman audit studio/ field/ --encoder timm:resnet18.a1_in1k --out audit
    """
    if call("audit", locals(), "source", "targets").passed is False:
        raise typer.Exit(_BELOW_THRESHOLD)


def sweep(
    source: _Source,
    test: Annotated[str, argument("Labelled images to corrupt, or CIFAR-10-C.", "TEST")],
    encoder: o.Encoder,
    out: Annotated[str | None, option("A folder for sweep.json and sweep.png.", "DIR")] = None,
    corruptions: Annotated[
        str | None, option("Only these, with commas. Default: all 15.", "NAMES")
    ] = None,
    severities: Annotated[
        str | None, option("Only these, with commas. Default: 1 to 5.", "LEVELS")
    ] = None,
    normalize: o.Normalize = True,
    image_size: o.ImageSize = None,
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    test_labels: o.Labels = None,
    test_split: o.Split = None,
    test_domain: o.Domain = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Measure accuracy and shift under 75 corruptions.

    \b
    Example:
      ferryman sweep train/ test/ --encoder run --limit 1000 --out sweep
    """
    call("sweep", locals())
