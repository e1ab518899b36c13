"""The commands that lead from a few labels to a shipped classifier."""

from typing import Annotated

from ferryman.cli import options as o
from ferryman.cli.calling import call
from ferryman.cli.options import argument, option

_PROBES = "mean, nearest-mean, augmented-mean, knn, linear"
_Views = Annotated[int, option("Views of each image, for augmented-mean.", "N")]


def probe(
    train: Annotated[str, argument("Labelled images or embeddings to fit on.", "TRAIN")],
    test: Annotated[str, argument("Labelled images or embeddings to score on.", "TEST")],
    encoder: o.MaybeEncoder = None,
    probes: Annotated[str | None, option(f"Any of {_PROBES}, with commas.", "NAMES")] = None,
    shots: Annotated[int | None, option("Draw this many training images a class.", "N")] = None,
    ways: Annotated[int | None, option("Draw tasks of this many classes.", "K")] = None,
    draws: Annotated[int, option("How often to draw --shots and --ways.", "N")] = 50,
    n_views: _Views = 8,
    normalize: o.Normalize = False,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    train_labels: o.Labels = None,
    train_split: o.Split = None,
    train_domain: o.Domain = None,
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
    """Compare simple classifiers on an encoder.

    \b
    Example:
      ferryman probe train/ test/ --encoder run --shots 5
    """
    call("probe", locals())


def select(
    data: o.Data,
    budget: Annotated[int, option("How many images you will label.", "N")],
    out: Annotated[str, option("The CSV file to write.", "FILE")],
    encoder: o.MaybeEncoder = None,
    pictures: Annotated[
        str | None, option("Copy the chosen images here, to look at.", "DIR")
    ] = None,
    image_size: o.ImageSize = None,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Pick the images most worth labelling.

    \b
    Example:
      ferryman select photos/ --encoder run --budget 35 --out to_label.csv
    """
    call("select", locals())


def fit(
    target: Annotated[str, argument("Labelled wholly, partly or not at all.", "TARGET")],
    out: Annotated[str, option("The model folder to write.", "MODEL")],
    encoder: o.MaybeEncoder = None,
    probe: Annotated[str | None, option(f"Fit just one of {_PROBES}, unadapted.", "NAME")] = None,
    source: Annotated[str | None, option("Labelled images from another domain.", "DATA")] = None,
    unlabelled: Annotated[str | None, option("More images of the target.", "DATA")] = None,
    n_views: _Views = 8,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    labels: Annotated[
        str | None,
        option(
            "The target's labels: a table of id and label.", "FILE", "--labels", "--target-labels"
        ),
    ] = None,
    split: Annotated[
        str | None, option("The target's split.", "NAME", "--split", "--target-split")
    ] = None,
    domain: Annotated[
        str | None, option("The target's domain.", "NAME", "--domain", "--target-domain")
    ] = None,
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    unlabelled_split: o.Split = None,
    unlabelled_domain: o.Domain = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Build a classifier from a few labels, a source, or both.

    \b
    Example:
      ferryman fit photos/ --labels to_label.csv --encoder run --out model
    """
    call("fit", locals())


def predict(
    data: o.Data,
    model: Annotated[str, option("A folder that fit wrote.", "MODEL", "--model")],
    out: Annotated[str, option("The CSV file to write.", "FILE")],
    encoder: Annotated[
        str | None,
        option("Only for a model that was fitted on embeddings.", "ENCODER", "--encoder"),
    ] = None,
    split: o.Split = None,
    domain: o.Domain = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Label images, with a confidence and a novelty flag.

    \b
    Example:
      ferryman predict new_photos/ --model model --out predictions.csv
    """
    call("predict", locals())


def export(
    encoder: Annotated[str, argument("An encoder, or a model folder.", "ENCODER|MODEL")],
    out: Annotated[str, option("The .onnx file to write.", "FILE")],
    image_size: o.ImageSize = None,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Write an encoder or a model as ONNX.

    \b
    Example:
      ferryman export model --out model.onnx
    """
    call("export", locals())
