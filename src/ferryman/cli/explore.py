"""The commands for looking around: at Ferryman, at data, at the cache and at the papers."""

from typing import Annotated

from ferryman.cli import options as o
from ferryman.cli.calling import call
from ferryman.cli.options import argument, option

_EXPERIMENTS = "dm-table-1, dm-table-2, shift-figure-1a, shift-figure-1b or shift-table-1."


def demo(
    out: Annotated[str, option("A folder for the run and the report.", "DIR")] = "ferryman-demo",
    steps: Annotated[int, option("The length of pretraining.", "N")] = 400,
    seed: o.Seed = 0,
    device: o.Device = None,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """See the whole job on digits, in about a minute.

    \b
    Example:
      ferryman demo --out ferryman-demo
    """
    call("demo", locals())


def inspect(
    data: o.Data,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    label_column: o.LabelColumn = None,
    limit: o.Limit = None,
    seed: o.Seed = 0,
    skip_unreadable: o.SkipUnreadable = False,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Show counts, sizes, unreadable files and duplicates.

    \b
    Example:
      ferryman inspect photos/ --labels labels.csv
    """
    call("inspect", locals())


def cache(
    action: Annotated[str, argument("What to do.", "list|clear")],
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """List or clear the decoded images kept on disk.

    \b
    Example:
      ferryman cache list
    """
    call("cache", locals())


def reproduce(
    name: Annotated[str, argument(_EXPERIMENTS, "NAME")],
    data: Annotated[str, option("The folder that holds the data sets.", "DIR")],
    out: Annotated[str, option("A folder for results and encoders.", "DIR")],
    scale: Annotated[str, option("smoke, cpu or paper.", "NAME")] = "cpu",
    dry_run: Annotated[bool, option("Only say what it would cost.", None, "--dry-run")] = False,
    devices: o.Devices = 1,
    seed: o.Seed = 0,
    device: o.Device = None,
    quiet: o.Quiet = False,
    json: o.Json = False,
) -> None:
    """Run one experiment of the two papers.

    \b
    Example:
      ferryman reproduce shift-figure-1a --scale cpu --data data/ --out papers
    """
    call("reproduce", locals())
