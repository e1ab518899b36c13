"""`reproduce`: one experiment of the two papers, with their numbers beside ours."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ferryman.core.atomic import write_json, write_text
from ferryman.core.errors import FerrymanError, counted, require_choice
from ferryman.core.formats import FORMAT
from ferryman.core.options import Option, PathLike
from ferryman.core.outputs import claim_folder, json_with, opening_with
from ferryman.core.progress import announce
from ferryman.core.results import NOT_IN_JSON, Result, Table
from ferryman.core.settings import Device, Quiet, Seed
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.experiments.runner import Claim

_NAME_HELP = (
    "The experiment: dm-table-1, dm-table-2, shift-figure-1a, shift-figure-1b or shift-table-1."
)
_SCALE_HELP = (
    "The size of the experiment: smoke only checks that it runs, cpu uses small networks and takes "
    "minutes, and paper uses the paper's networks and epochs."
)
_EXAMPLE_SPEED = 10_000


@dataclass
class ReproduceResult(Result):
    """What `reproduce` measured. After a dry run, `rows` and `claims` are empty.

    Attributes
    ----------
    name, scale, seed
        The options that were given.
    hardware, cost : str
        The hardware that it ran on, and how much training the experiment takes.
    data : dict of str to Path
        The data sets that were found.
    runs : dict
        The training settings of each encoder.
    rows : list of dict
        The measured figures, which `table` shows beside the paper's.
    claims : list of Claim
        Each `claim` of the paper, with its `outcome` and `evidence` at this scale.
    protocol : list of str
        The choices that were made where the paper does not say what it did.
    figure : Path or None
        The plot, if the experiment has one.
    """

    name: str
    scale: str
    seed: int
    hardware: str
    data: dict[str, Path]
    runs: dict[str, dict[str, Any]]
    cost: str
    rows: list[dict[str, Any]] = field(default_factory=list)
    claims: "list[Claim]" = field(default_factory=list)
    protocol: list[str] = field(default_factory=list)
    figure: Path | None = None
    table: Table | None = field(default=None, metadata=NOT_IN_JSON)
    format: int = FORMAT

    def summary(self) -> list[str | Table]:
        sets = ", ".join(self.data) or "no data"
        opening = (
            f"{self.name} at {self.scale} scale, on {sets}, with seed {self.seed}. "
            f"Hardware: {self.hardware}."
        )
        if self.table is None:
            return [opening, self.cost]
        claims = [[each.claim, each.outcome, each.evidence] for each in self.claims]
        return [
            opening + " The paper's figures are in brackets.",
            self.table,
            Table(["claim", "outcome", "evidence"], claims),
        ]


@verb("shift-figure-1a --scale cpu --data data/ --out papers")
def reproduce(
    name: Annotated[str, Option(_NAME_HELP, "NAME")],
    *,
    data: Annotated[
        PathLike, o.path_option("The folder that holds the data sets.", "DIR", address="copied")
    ],
    out: Annotated[PathLike, o.path_option("The folder for the results and the encoders.", "DIR")],
    scale: Annotated[str, Option(_SCALE_HELP, "NAME")] = "cpu",
    dry_run: Annotated[bool, Option("Print how much training is needed, and stop.")] = False,
    devices: o.Devices = 1,
    overwrite: o.Overwrite = False,
    seed: Seed = 0,
    device: Device = None,
    quiet: Quiet = False,
) -> ReproduceResult:
    """Repeat an experiment from the papers behind Ferryman.

    One paper introduces distribution matching (dm), and the other studies contrastive learning
    under distribution shift (shift). The results are written to NAME.md and NAME.json, beside the
    paper's figures. The trained encoders are kept in `out`, so an interrupted experiment resumes
    when it is run again, and experiments reuse each other's encoders.

    Returns
    -------
    ReproduceResult
        The figures beside the paper's, and which of its claims held.

    Examples
    --------
    >>> ferryman.reproduce("dm-table-1", data="data", out="papers", dry_run=True)  # doctest: +SKIP
    """
    from ferryman.encoders.devices import choose_device, describe_hardware
    from ferryman.experiments import dm_table_1, dm_table_2, shift_figure_1, shift_table_1
    from ferryman.experiments.runner import SCALES, Runner
    from ferryman.report.plots import is_shift_plot

    experiments: dict[str, Any] = {
        "dm-table-1": dm_table_1,
        "dm-table-2": dm_table_2,
        "shift-figure-1a": shift_figure_1.KNOWN,
        "shift-figure-1b": shift_figure_1.CLUSTERED,
        "shift-table-1": shift_table_1,
    }
    require_choice("The experiment", name, experiments)
    require_choice("--scale", scale, SCALES)
    if not Path(data).is_dir():
        raise FerrymanError(
            f"--data {data} is not a folder. Pass the folder that holds the data sets."
        )
    files = {
        f"{name}.json": json_with("scale", "rows", "claims"),
        f"{name}.md": opening_with(f"# {name}\n\n{name} at "),
    } | ({f"{name}.png": is_shift_plot} if "figure" in name else {})
    claim_folder(Path(out), {} if dry_run else files, overwrite)
    runner = Runner(Path(data), Path(out), SCALES[scale], seed, device, devices)
    experiment = experiments[name]
    runs = experiment.plan(runner)
    cost = _cost(len(runs), sum(map(runner.views, runs.values())))
    settings = {
        each.name: {"images": len(each.images), "init": "random"} | runner.settings(each)
        for each in runs.values()
    }
    hardware = describe_hardware(choose_device(device))
    result = ReproduceResult(name, scale, seed, hardware, runner.found, settings, cost)
    if dry_run:
        return result
    announce(cost)
    outcome = experiment.run(runner, runs)
    result.table, result.rows, result.figure = outcome.table, outcome.rows, outcome.figure
    result.claims, result.protocol = outcome.claims, outcome.protocol
    if most := runner.scale.most_to_probe:
        result.protocol = [
            *result.protocol,
            f"Probes and class means use at most {most:,} images per split.",
        ]
    write_json(runner.out / f"{name}.json", result.to_dict())
    write_text(runner.out / f"{name}.md", _markdown(result))
    return result


def _cost(encoders: int, views: int) -> str:
    if not encoders:
        return "No encoder is trained in full."
    return (
        f"This trains {counted(encoders, 'encoder')} on {views:,} views (augmented images) in "
        f"total, which takes {views / _EXAMPLE_SPEED / 3600:,.1f} hours at {_EXAMPLE_SPEED:,} "
        "views per second. The progress bar shows your own speed. If the command is interrupted, "
        "run it again to resume."
    )


def _markdown(result: ReproduceResult) -> str:
    runs = [
        [name, ", ".join(f"{k} {v}" for k, v in run.items())] for name, run in result.runs.items()
    ]
    parts = [f"# {result.name}", *result.summary()]
    parts += (
        [f"![accuracy against class-mean shift]({result.figure.name})"] if result.figure else []
    )
    parts += ["## Protocol", *result.protocol, Table(["run", "settings"], runs), *result.warnings]
    return (
        "\n\n".join(part if isinstance(part, str) else part.as_markdown() for part in parts) + "\n"
    )
