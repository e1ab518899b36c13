"""`refine`: adapt a published encoder to a set of unlabelled images."""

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
    """The result of `refine`. It can be passed wherever the path of its run folder is accepted.

    Attributes
    ----------
    out : Path
        The run folder.
    init : str
        The encoder that was refined. The run holds its weights unchanged.
    method, views : str
        The method and the augmentation preset that were used.
    turn_accuracy : float or None
        How often a probe could tell rotated images from unrotated ones. A value near 0.5 means
        that the images have no fixed orientation. It is None for fewer than 100 images.
    n, dim : int
        The number of images used, and the width of an embedding.
    comparison : Comparison or None
        If labels were given, the cross-validated accuracy `before` and `after` refining, on `n`
        labelled images. `low` and `high` are the ends of the 95% interval of the gain.
    kept : {'refined', 'original'}
        Which encoder the folder holds.
    seconds : float
        How long refining took. For a resumed run, this covers only the last call.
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
            f"Refined {self.init} with the method {self.method} on {self.n:,} images, using "
            f"{self.views} views. This took {self.seconds:,.0f} s.",
            self._verdict(),
            f"The {self.kept} encoder is in {self.out}.",
        ]

    def _verdict(self) -> str:
        if not (found := self.comparison):
            return "The gain was not measured. Pass --labels to compare accuracy before and after."
        opening = "It is unclear whether refining helped"
        if found.low > 0 or found.high < 0:
            opening = "Refining helped" if found.low > 0 else "Refining made the encoder worse"
        return (
            f"{opening}. Cross-validated on {found.n:,} labelled images, accuracy was "
            f"{percent(found.before)} before and {percent(found.after)} after (95% interval of "
            f"the change: {100 * found.low:+.0f} to {100 * found.high:+.0f} points)."
        )


@verb("tiles/ --encoder hf:facebook/dinov2-small --views overhead --out run")
def refine(
    *data: Annotated[Any, o.data_option("One or more sets of images.", "DATA...")],
    out: Annotated[PathLike, o.path_option("The run folder to write.", "RUN")],
    encoder: Annotated[
        Any,
        Option(
            "The encoder to refine: a run folder, timm:NAME or hf:NAME. Default: DINOv2.",
            "ENCODER",
            "str, path, module or network",
            "It can also be a torch module, or the result of `load_network`.",
        ),
    ] = None,
    views: Annotated[
        str | None,
        Option(
            "The augmentation preset: natural, upright, true-colour or overhead. Default: overhead "
            "if the images have no fixed orientation, and natural otherwise.",
            "NAME",
            choices=_VIEWS,
        ),
    ] = None,
    image_size: o.ImageSize = None,
    minutes: Annotated[
        float | None,
        Option(
            "Embed views of as many images as fit into about this time, up to 50,000. "
            "Default: up to 10,000 images and views of some, with no time limit.",
            "M",
            least=0,
        ),
    ] = None,
    labels: Annotated[
        Any,
        o.labels_option(
            "They are used only to compare the refined encoder with the original, and the better "
            "one is kept."
        ),
    ] = None,
    method: Annotated[
        str | None,
        Option(
            "dm (the default) whitens the features and trains a head. whitening trains no head.",
            "NAME",
            choices=("dm", "whitening"),
        ),
    ] = None,
    matcher: Annotated[
        str | None,
        Option(
            "How DM measures the distance to its reference: transport (the default) or critic.",
            "NAME",
            choices=("transport", "critic"),
        ),
    ] = None,
    dim: Annotated[
        int | None,
        Option(
            "The output width of DM's head, which is also the number of parts in its reference "
            "distribution. Default: 64.",
            "N",
            least=2,
        ),
    ] = None,
    groups: o.Groups = "auto",
    resume: Annotated[bool, Option("Continue the run in `out`, if there is one.")] = False,
    overwrite: Annotated[bool, Option("Replace the run in `out`.")] = False,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[SharedOptions],
) -> RefineResult:
    """Adapt a published encoder to your images, in minutes.

    The network stays frozen. It embeds each image, and random views of some, and a small mapping
    is learnt from the outputs of several of its layers. No labels are needed. Scenes and slides
    are cut into windows.

    Returns
    -------
    RefineResult
        The run folder, which any command accepts as its encoder. If labels were given, it also
        says whether refining helped.

    Examples
    --------
    >>> better = ferryman.refine("photos", encoder="run", out="better", views="overhead")
    >>> better.n, better.kept
    (36, 'refined')
    """

    from ferryman.data.groups.finding import check_groups
    from ferryman.data.images import concatenate
    from ferryman.data.scenes.windows import are_scenes, cut_into_windows
    from ferryman.data.sources import LabelUse, Source, each_of, open_images
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import provenance_of
    from ferryman.training import run_folder
    from ferryman.training.plan import CUSTOM_ENCODER, RefinePlan, path_text
    from ferryman.training.refining.refinement import initial_name, load_progress, run_refinement

    if not (given := each_of(*data)):
        raise FerrymanError("No images were given to refine. Pass at least one DATA.")
    out = Path(out)
    kept: dict[str, Any] = {
        k: v for k, v in shared.items() if k not in ("device", "quiet", "bands", "range")
    }
    kept |= Composite.asked(shared).options()
    run_folder.protect_inputs(out, [encoder, labels])
    plan = RefinePlan(
        path_text(encoder),
        views,
        image_size,
        minutes,
        method,
        matcher,
        dim,
        path_text(labels),
        split,
        domain,
        groups=None if groups == "auto" else groups,
        **kept,
    )
    with run_folder.claimed(out, resume, overwrite, refining=True):
        stored, finished = load_progress(out) if resume else (None, None)
        plan = stored.resumed_with(plan, out) if stored else plan
        if finished:
            warn(f"{out} is already finished, so nothing was done. Pass --overwrite to redo it.")
            return RefineResult(out, **vars(finished))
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
        check_groups(plan.groups or groups, images.samples, images.name)
        if not reads_labels:
            images = images.without_labels()
        if plan.windows is None:
            plan = replace(plan, windows=not (stored or plan.resize) and are_scenes(images))
        if plan.windows:
            images = cut_into_windows(images, settings.skip_unreadable, settings.seed)
        if encoder is None and plan.encoder == CUSTOM_ENCODER:
            raise FerrymanError(
                f"{out} was started with a network passed as a Python object. "
                "Pass it again as `encoder`."
            )
        embedder = Embedder(plan.encoder if encoder is None else encoder, settings, plan.image_size)
        embedder.expect(images)
        spec = embedder.network.spec
        plan = replace(plan, encoder=spec.text or CUSTOM_ENCODER, seed=settings.seed)
        if not images._composite.default_range:  # That would be settled again in the same way.
            plan = replace(plan, **images._composite.options())
        init = initial_name(embedder.network)
        outcome = run_refinement(images, embedder.network.as_encoder(), init, plan, settings, out)
    return RefineResult(out, **vars(outcome))
