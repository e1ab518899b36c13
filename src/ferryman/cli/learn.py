"""The commands that make encoders and embeddings."""

from typing import Annotated

from ferryman.cli import options as o
from ferryman.cli.calling import call
from ferryman.cli.options import argument, option

_METHODS = "dm (the default), simclr, barlow, vicreg, spectral, hinge, logistic or supervised."


def pretrain(
    data: Annotated[list[str], argument("One or more sets of images.", "DATA...")],
    out: Annotated[str, option("The run folder to write.", "RUN")],
    method: Annotated[str | None, option(_METHODS, "NAME")] = None,
    matcher: Annotated[
        str | None, option("DM's: transport (the default) or critic.", "NAME")
    ] = None,
    arch: Annotated[
        str | None,
        option(
            "convnet (CPU default), resnet18 (GPU default), resnet34, resnet50 or a timm name.",
            "NAME",
        ),
    ] = None,
    init: Annotated[
        str | None, option("random (the default), or an encoder to start from.", "ENCODER")
    ] = None,
    epochs: Annotated[int | None, option("The length, in passes over the images.", "N")] = None,
    steps: Annotated[int | None, option("The length, in batches.", "N")] = None,
    minutes: Annotated[float | None, option("The length, in minutes of training.", "M")] = None,
    batch_size: Annotated[int | None, option("Images a step, over all devices.", "N")] = None,
    lr: Annotated[float | None, option("The peak learning rate.", "X")] = None,
    image_size: Annotated[
        int | None, option("Pixels a side. Default: from the images and the device.", "N")
    ] = None,
    dim: Annotated[int | None, option("The width of the head's output.", "N")] = None,
    views: Annotated[
        str | None, option("natural (the default), upright (digits, text) or true-colour.", "NAME")
    ] = None,
    recipe: Annotated[
        str | None, option("A packaged recipe, such as dm-paper, or a TOML file.", "NAME|FILE")
    ] = None,
    checkpoint_every: Annotated[int | None, option("Default: every two minutes.", "STEPS")] = None,
    validate: Annotated[
        str | None, option("Labelled images to log k-NN accuracy on.", "DATA")
    ] = None,
    validate_split: o.Split = None,
    devices: o.Devices = 1,
    compile: Annotated[
        str, option("torch.compile: auto (on CUDA), off, on, or graphs (with CUDA graphs).", "MODE")
    ] = "auto",
    tensorboard: Annotated[
        bool, option("Also log to RUN/tensorboard.", None, "--tensorboard")
    ] = False,
    resume: Annotated[
        bool, option("Continue the run in --out, if there is one.", None, "--resume")
    ] = False,
    overwrite: Annotated[bool, option("Replace the run in --out.", None, "--overwrite")] = False,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Train an encoder on unlabelled images.

    \b
    Example:
      ferryman pretrain photos/ --out run --minutes 30
    """
    call("pretrain", locals(), "data")


def embed(
    data: o.Data,
    encoder: o.Encoder,
    out: Annotated[str, option("An .npz or .parquet file to write.", "FILE")],
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    n_views: Annotated[
        int, option("Also store this many views: the plain one, then random ones.", "N")
    ] = 0,
    devices: o.Devices = 1,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    device: o.Device = None,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Turn images into embeddings. Repeat an interrupted command to continue it.

    \b
    Example:
      ferryman embed photos/ --encoder run --out photos.npz
    """
    call("embed", locals())
