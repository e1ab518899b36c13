"""`pretrain`: train an encoder on images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, number
from ferryman.core.settings import Settings, SharedOptions
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_METHODS = (
    "The training objective: dm (the default), simclr, barlow, vicreg, spectral, hinge, logistic, "
    "supervised, or distillation (the default with a teacher)."
)
_ARCHS = (
    "The network: smallnet (the default on a CPU), resnet18 (the default on a GPU), convnet, "
    "resnet34, resnet50, or the name of a timm model."
)
_VIEWS = (
    "The augmentation preset: natural, upright (for digits and text), true-colour or overhead. "
    "Default: the teacher's preset if there is one, and natural otherwise."
)
_COMPILE = (
    "How steps are sped up: off, on (torch.compile), graphs (torch.compile and CUDA graphs), or "
    "auto (whatever is safe on CUDA, and off on other devices)."
)


@dataclass
class PretrainResult(Result):
    """The result of `pretrain`. It can be passed wherever the path of its run folder is accepted.

    Attributes
    ----------
    out : Path
        The run folder.
    method, arch, init : str
        The objective, the network, and the source of its initial weights.
    steps : int
        The number of training steps taken.
    seconds : float
        The time spent in those steps, including the time before the run was resumed.
    views_per_second, loss : float or None
        The training speed, and the loss of the last step. Both are None if no step was taken.
    teacher : str or None
        The encoder that was distilled, if any.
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
        teacher = f" and the teacher {self.teacher}" if self.teacher else ""
        lines: list[str | Table] = [
            f"Trained {self.arch} with the method {self.method}{teacher}. "
            f"Initial weights: {self.init}."
        ]
        if self.views_per_second:
            lines.append(
                f"It took {counted(self.steps, 'step')} in {self.seconds:,.0f} s "
                f"({self.views_per_second:,.0f} views per second). "
                f"The final loss is {number(self.loss)}."
            )
        return [*lines, f"The encoder is in {self.out}."]


@verb("photos/ --out run --minutes 30")
def pretrain(
    *data: Annotated[Any, o.data_option("One or more sets of images.", "DATA...")],
    out: Annotated[PathLike, o.path_option("The run folder to write.", "RUN")],
    method: Annotated[
        Any, Option(_METHODS, "NAME", "str or Objective", "It can also be your own objective.")
    ] = None,
    matcher: Annotated[
        str | None,
        Option(
            "How DM measures the distance to its reference: transport (the default) or critic.",
            "NAME",
        ),
    ] = None,
    arch: Annotated[
        Any,
        Option(
            _ARCHS,
            "NAME",
            "str or module",
            "It can also be a torch module that maps images to features. A copy of it is trained.",
        ),
    ] = None,
    init: Annotated[
        Any,
        Option(
            "The initial weights: random (the default), or an encoder to start from.",
            "ENCODER",
            "str, path, module or network",
            "It can also be the result of `load_network`, whose preprocessing is kept.",
        ),
    ] = None,
    teacher: Annotated[
        Any,
        Option(
            "An encoder to distil into the new network. If a method is also named, both losses "
            "are used.",
            "ENCODER",
            "str, path, module or network",
        ),
    ] = None,
    epochs: Annotated[
        int | None, Option("Train for this many passes over the images.", "N", least=0)
    ] = None,
    steps: Annotated[int | None, Option("Train for this many batches.", "N", least=0)] = None,
    minutes: Annotated[float | None, Option("Train for this many minutes.", "M", least=0)] = None,
    batch_size: Annotated[
        int | None, Option("Images per step, summed over all devices.", "N", least=2)
    ] = None,
    lr: Annotated[float | None, Option("The peak learning rate.", "X", least=0)] = None,
    image_size: Annotated[
        int | None,
        Option("Pixels per side. Default: chosen to suit the images and the device.", "N", least=8),
    ] = None,
    dim: Annotated[
        int | None, Option("The output width of the projection head.", "N", least=2)
    ] = None,
    views: Annotated[
        str | None,
        Option(_VIEWS, "NAME"),
    ] = None,
    recipe: Annotated[
        Any,
        Option(
            "The training settings: a packaged recipe, such as dm-paper, or a TOML file.",
            "NAME|FILE",
            "str, path or mapping",
            "It can also be a mapping with the contents of such a file.",
        ),
    ] = None,
    checkpoint_every: Annotated[
        int | None,
        Option("Steps between checkpoints. Default: every two minutes.", "STEPS", least=1),
    ] = None,
    validate: Annotated[
        Any, o.data_option("Labelled images on which k-NN accuracy is logged during training.")
    ] = None,
    validate_split: o.Split = None,
    devices: o.Devices = 1,
    compile: Annotated[
        str, Option(_COMPILE, "MODE", choices=("auto", "off", "on", "graphs"))
    ] = "auto",
    tensorboard: Annotated[bool, Option("Also write TensorBoard logs to RUN/tensorboard.")] = False,
    resume: Annotated[bool, Option("Continue the run in `out`, if there is one.")] = False,
    overwrite: Annotated[bool, Option("Replace the run in `out`.")] = False,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[SharedOptions],
) -> PretrainResult:
    """Train an encoder on unlabelled images.

    Only the supervised method uses labels. Options that you leave out are chosen to suit the
    hardware, the data and the recipe. With `resume`, they are taken from the existing run.

    Returns
    -------
    PretrainResult
        The run folder, which any command accepts as its encoder.

    Examples
    --------
    >>> run = ferryman.pretrain("photos", out="simclr", method="simclr", steps=2)
    >>> run.method, run.init, run.steps
    ('simclr', 'random', 2)
    """
    from ferryman.data.sources import LabelUse, Source, each_of
    from ferryman.encoders.devices import choose_device
    from ferryman.report.plots import draw_curves
    from ferryman.training import distributed, run_folder
    from ferryman.training.dataset import TrainingData
    from ferryman.training.initialisation import named_parts, teacher_name
    from ferryman.training.plan import PretrainPlan, Request
    from ferryman.training.pretraining import RunOptions, train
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
        raise FerrymanError("No images were given to pretrain on. Pass at least one DATA.")
    if overwrite:
        run_folder.protect_inputs(Path(out), [recipe, labels, teacher])
    held_out = Source(validate, None, validate_split, None, "validate", LabelUse.ASIDE)
    device = choose_device(settings.device)
    n_processes = distributed.group_size(devices, device)
    images = TrainingData(
        sources, None if validate is None else held_out, settings, n_processes > 1
    )
    options = RunOptions(
        Path(out), resume, overwrite, devices, compile, checkpoint_every, tensorboard
    )
    setup = TrainingSetup(request, images, initial, module, device, n_processes, teacher)
    end = train(setup, options, draw_curves)
    plan = PretrainPlan.from_dict(end.plan)
    if not end.step:
        warn("No step was taken, so there is no loss or speed to report.")
    speed = plan.views_per_step * end.step / end.seconds if end.step else None
    return PretrainResult(
        options.out,
        plan.recipe.method,
        plan.arch,
        plan.init,
        end.step,
        end.seconds,
        speed,
        end.loss,
        plan.teacher_name,
    )
