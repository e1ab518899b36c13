"""`pretrain`: images to an encoder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, number
from ferryman.core.settings import Settings, SharedOptions
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_METHODS = (
    "dm (the default), simclr, barlow, vicreg, spectral, hinge, logistic, supervised, or "
    "distillation (the default with a teacher)."
)
_ARCHS = (
    "smallnet (CPU default), resnet18 (GPU default), convnet, resnet34, resnet50 or a timm name."
)
_VIEWS = (
    "natural, upright (digits, text), true-colour or overhead. Default: a teacher's or natural."
)
_COMPILE = "off, on (torch.compile), graphs (and CUDA graphs), or auto: all that is safe on CUDA."


@dataclass
class PretrainResult(Result):
    """What `pretrain` did. It stands for its folder wherever a path is taken.

    Attributes
    ----------
    out : Path
        The run folder.
    method, arch, init : str
        The objective, the network, and where its initial weights came from.
    steps : int
        How many were taken.
    seconds : float
        The time spent in them, over every sitting of a resumed run.
    views_per_second, loss : float or None
        The speed, and the last step's loss. None without a step.
    teacher : str or None
        The encoder that it learnt from, if any.
    """

    out: Path
    method: str
    arch: str
    init: str
    steps: int
    seconds: float
    views_per_second: float | None
    loss: float | None
    teacher: str | None = None

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        source = f"from {self.init} weights"
        if self.teacher:
            source = f"with the teacher {self.teacher} and {self.init} initial weights"
        return [
            f"Trained {self.arch} by {self.method} {source}: {self.steps:,} steps "
            f"in {self.seconds:,.0f} s, {self.views_per_second or 0:,.0f} views a second, "
            f"loss {number(self.loss)}.",
            f"The encoder is in {self.out}.",
        ]


@verb("photos/ --out run --minutes 30")
def pretrain(
    *data: Annotated[Any, o.data_option("One or more sets of images.", "DATA...")],
    out: Annotated[PathLike, o.path_option("The run folder to write.", "RUN")],
    method: Annotated[
        Any, Option(_METHODS, "NAME", "str or Objective", "Or an objective of your own.")
    ] = None,
    matcher: Annotated[
        str | None, Option("DM's: transport (the default) or critic.", "NAME")
    ] = None,
    arch: Annotated[
        Any,
        Option(
            _ARCHS,
            "NAME",
            "str or module",
            "Or a module from images to features, of which a copy is trained.",
        ),
    ] = None,
    init: Annotated[
        Any,
        Option(
            "random (the default), or an encoder to start from.",
            "ENCODER",
            "str, path, module or network",
            "Or what `load_network` returned, whose preprocessing is kept.",
        ),
    ] = None,
    teacher: Annotated[
        Any,
        Option(
            "An encoder to learn from, alone or beside a method that is named.",
            "ENCODER",
            "str, path, module or network",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option("The length, in passes over the images.", "N", least=0)
    ] = None,
    steps: Annotated[int | None, Option("The length, in batches.", "N", least=0)] = None,
    minutes: Annotated[
        float | None, Option("The length, in minutes of training.", "M", least=0)
    ] = None,
    batch_size: Annotated[
        int | None, Option("Images a step, over all devices.", "N", least=2)
    ] = None,
    lr: Annotated[float | None, Option("The peak learning rate.", "X", least=0)] = None,
    image_size: Annotated[
        int | None, Option("Pixels a side. Default: from the images and the device.", "N", least=8)
    ] = None,
    dim: Annotated[int | None, Option("The width of the head's output.", "N", least=2)] = None,
    views: Annotated[
        str | None,
        Option(_VIEWS, "NAME"),
    ] = None,
    recipe: Annotated[
        Any,
        Option(
            "A packaged recipe, such as dm-paper, or a TOML file.",
            "NAME|FILE",
            "str, path or mapping",
            "Or the contents of one.",
        ),
    ] = None,
    checkpoint_every: Annotated[
        int | None,
        Option("Steps between checkpoints. Default: every two minutes.", "STEPS", least=1),
    ] = None,
    validate: Annotated[Any, o.data_option("Labelled images to log k-NN accuracy on.")] = None,
    validate_split: o.Split = None,
    devices: o.Devices = 1,
    compile: Annotated[
        str, Option(_COMPILE, "MODE", choices=("auto", "off", "on", "graphs"))
    ] = "auto",
    tensorboard: Annotated[bool, Option("Also log to RUN/tensorboard.")] = False,
    resume: Annotated[bool, Option("Continue the run in `out`, if there is one.")] = False,
    overwrite: Annotated[bool, Option("Replace the run in `out`.")] = False,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[SharedOptions],
) -> PretrainResult:
    """Train an encoder on unlabelled images.

    Only the supervised method learns from labels. Options that are left out follow the hardware,
    the data and the recipe, or, with `resume`, the run that is continued.

    Returns
    -------
    PretrainResult
        The run's folder, which any verb takes as its encoder.

    Examples
    --------
    >>> run = ferryman.pretrain("photos", out="simclr", method="simclr", steps=2)
    >>> run.method, run.init, run.steps
    ('simclr', 'random', 2)
    """
    from ferryman.data.sources import LabelUse, Source, each_of
    from ferryman.encoders.devices import choose_device
    from ferryman.report.curves import draw_curves
    from ferryman.training import processes, run_folder
    from ferryman.training.corpus import Corpus
    from ferryman.training.naming import named_parts, teacher_name
    from ferryman.training.plan import Plan, Request
    from ferryman.training.running import Sitting, train
    from ferryman.training.setup import TrainingSetup

    settings = Settings(**shared)
    names, initial, module = named_parts(method, arch, init)
    request = Request(
        **names,
        matcher=matcher,
        epochs=epochs,
        steps=steps,
        minutes=minutes,
        batch_size=batch_size,
        lr=lr,
        image_size=image_size,
        dim=dim,
        views=views,
        recipe=recipe,
        seed=shared.get("seed"),
        teacher=teacher_name(teacher),
        resize=settings.resize,
    )
    sources = [Source(each, labels, split, domain, merge_domains=True) for each in each_of(*data)]
    if not sources:
        raise FerrymanError("pretrain has no images. Pass at least one DATA.")
    if overwrite:
        run_folder.spare_inputs(Path(out), [recipe, labels, teacher])
    held_out = Source(validate, None, validate_split, None, "validate", LabelUse.ASIDE)
    device = choose_device(settings.device)
    team_size = processes.team_size(devices, device)
    corpus = Corpus(sources, None if validate is None else held_out, settings, team_size > 1)
    sitting = Sitting(Path(out), resume, overwrite, devices, compile, checkpoint_every, tensorboard)
    setup = TrainingSetup(request, corpus, initial, module, device, team_size, teacher)
    end = train(setup, sitting, draw_curves)
    plan = Plan.from_dict(end.plan)
    if not end.step:
        warn("No step was taken, so there is no loss and no speed.")
    speed = 2 * plan.batch_size * end.step / end.seconds if end.step else None
    return PretrainResult(
        sitting.out,
        plan.recipe.method,
        plan.arch,
        plan.init,
        end.step,
        end.seconds,
        speed,
        end.loss,
        plan.teacher["name"] if plan.teacher else None,
    )
