"""`refine`: a published encoder and unlabelled images to a better encoder for those images."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import Settings, SharedOptions
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.classifiers.comparison import Comparison

_VIEWS = ("natural", "upright", "true-colour", "overhead")


@dataclass
class RefineResult(Result):
    """What `refine` did. It stands for its folder wherever a path is taken.

    Attributes
    ----------
    out : Path
        The run folder.
    init : str
        The frozen encoder, whose weights the run holds unchanged.
    method, views : str
        The learner and the views that were used.
    turn_accuracy : float or None
        How often a probe told turned images from the others. Near half, they have no up.
    n, dim : int
        How many images were learnt from, and how many numbers an embedding has.
    comparison : Comparison or None
        With labels, the cross-validated accuracy `before` and `after` on `n` of them, and the
        `low` and `high` ends of the gain's 95% interval.
    kept : {'refined', 'original'}
        Which encoder the folder holds.
    seconds : float
        How long the last sitting took.
    """

    out: Path
    init: str
    method: str
    views: str
    turn_accuracy: float | None
    n: int
    dim: int
    comparison: "Comparison | None"
    kept: str
    seconds: float

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        return [
            f"Refined {self.init} by {self.method} on {self.n:,} images with {self.views} views, "
            f"in {self.seconds:,.0f} s.",
            self._verdict(),
            f"The {self.kept} encoder is in {self.out}.",
        ]

    def _verdict(self) -> str:
        if not (found := self.comparison):
            return "Whether it helped is unchecked. With --labels it compares before and after."
        opening = (
            "It helped"
            if found.low > 0
            else "It harmed"
            if found.high < 0
            else "It is unclear whether it helped"
        )
        return (
            f"{opening}: cross-validated on {found.n:,} labels, {percent(found.before)} before and "
            f"{percent(found.after)} after "
            f"({100 * found.low:+.0f} to {100 * found.high:+.0f} points)."
        )


@verb("tiles/ --encoder hf:facebook/dinov2-small --views overhead --out run")
def refine(
    *data: Annotated[Any, o.data_option("One or more sets of images.", "DATA...")],
    out: Annotated[PathLike, o.path_option("The run folder to write.", "RUN")],
    encoder: Annotated[
        Any,
        Option(
            "A run folder, timm:NAME or hf:NAME. Default: DINOv2.",
            "ENCODER",
            "str, path, module or network",
            "Or a torch module, or what `load_network` returned.",
        ),
    ] = None,
    views: Annotated[
        str | None,
        Option(
            "natural, upright, true-colour or overhead. Default: overhead if the images have no "
            "up, else natural.",
            "NAME",
            choices=_VIEWS,
        ),
    ] = None,
    image_size: o.ImageSize = None,
    minutes: Annotated[
        float | None,
        Option(
            "Learn from as many images as fit into about this time, up to 50,000. "
            "Default: up to 10,000.",
            "M",
            least=0,
        ),
    ] = None,
    labels: Annotated[
        Any, o.labels_option("They only judge the result, and the better encoder is kept.")
    ] = None,
    method: Annotated[
        str | None,
        Option(
            "dm (the default), or whitening for the closed form alone.",
            "NAME",
            choices=("dm", "whitening"),
        ),
    ] = None,
    matcher: Annotated[
        str | None,
        Option("DM's: transport (the default) or critic.", "NAME", choices=("transport", "critic")),
    ] = None,
    dim: Annotated[
        int | None,
        Option("The width of DM's head, and its number of parts. Default: 64.", "N", least=2),
    ] = None,
    resume: Annotated[bool, Option("Continue the run in `out`, if there is one.")] = False,
    overwrite: Annotated[bool, Option("Replace the run in `out`.")] = False,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[SharedOptions],
) -> RefineResult:
    """Fit a published encoder to your images, in minutes.

    The network stays frozen. Five views of each image are embedded at several of its depths, and a
    small map is learnt from those without any label.

    Returns
    -------
    RefineResult
        The run's folder, which any verb takes as its encoder, and with labels whether it helped.

    Examples
    --------
    >>> better = ferryman.refine("photos", encoder="run", out="better", views="overhead")
    >>> better.n, better.kept
    (36, 'refined')
    """
    import numpy as np

    from ferryman.data.images import concatenate
    from ferryman.data.sources import LabelUse, Source, each_of, open_images
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import provenance_of
    from ferryman.training import run_folder
    from ferryman.training.refining.plan import OWN_OBJECT, RefinePlan, earlier_outcome, text_of
    from ferryman.training.refining.running import Outcome, run_refinement

    if not (given := each_of(*data)):
        raise FerrymanError("refine has no images. Pass at least one DATA.")
    out = Path(out)
    kept: dict[str, Any] = {
        k: v for k, v in shared.items() if k not in ("device", "quiet", "bands", "range")
    }
    kept |= Composite.asked(shared).options()
    run_folder.spare_inputs(out, [encoder, labels])
    plan = RefinePlan(
        text_of(encoder),
        views,
        image_size,
        minutes,
        method,
        matcher,
        dim,
        text_of(labels),
        split,
        domain,
        **kept,
    )
    with run_folder.claimed(out, resume, overwrite, refining=True):
        plan = plan.continuing(out) if resume else plan
        if resume and (finished := earlier_outcome(out)):
            warn(f"{out} is finished already, so nothing was done. --overwrite starts anew.")
            return RefineResult(out, **vars(Outcome.from_dict(finished)))
        settings = plan.applied_to(Settings(**shared))
        labels = plan.labels if labels is None else labels
        reads_labels = labels is not None or plan.label_column is not None
        use = LabelUse.SCARCE if reads_labels else LabelUse.UNREAD
        sources = [
            Source(each, labels, plan.split, plan.domain, "", use, True, True) for each in given
        ]
        like = provenance_of(plan.encoder if encoder is None else encoder)
        sets = open_images(settings, *sources, encoder=like)
        images = concatenate(sets, " + ".join(source.name for source in sources))
        if not reads_labels:
            images = images.with_labels(np.full(len(images), -1), [])
        if encoder is None and plan.encoder == OWN_OBJECT:
            raise FerrymanError(f"{out} was started on a network of your own. Pass that again.")
        embedder = Embedder(plan.encoder if encoder is None else encoder, settings, plan.image_size)
        embedder.expect(images)
        spec = embedder.network.spec
        plan = replace(plan, encoder=spec.text or OWN_OBJECT, seed=settings.seed)
        if not images._composite.default_range:  # That would be settled again in the same way.
            plan = replace(plan, **images._composite.options())
        init = spec.name if spec.text else f"{embedder.network.name}'s own"
        outcome = run_refinement(images, embedder.network.as_encoder(), init, plan, settings, out)
    return RefineResult(out, **vars(outcome))
