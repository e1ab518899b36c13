"""The `ferryman` command, and the settings of its process."""

import logging
import os
import signal
from typing import Annotated, Any

import typer

import ferryman
from ferryman.cli.commands import command_for
from ferryman.cli.terminal import WarningLines, prefer_utf8_to_ascii, reporting_failed_output
from ferryman.core.allocator import keep_freed_memory

_COMMANDS = (
    *("demo", "inspect", "refine", "pretrain", "embed", "probe", "label", "select", "fit"),
    *("predict", "audit", "sweep", "export", "cache", "reproduce"),
)
_MONITOR = [getattr(ferryman.monitor, name) for name in ("start", "add", "show", "remove")]
# Plain help, since importing Rich would double the time that --help takes.
app = typer.Typer(
    rich_markup_mode=None,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"ferryman {ferryman.__version__}", flush=True)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Show the version and exit.", callback=_show_version, is_eager=True
        ),
    ] = False,
) -> None:
    """Build an image classifier from a few labels, and check that it works on new data.

    \b
    1. Learn an encoder, which turns images into vectors: refine, pretrain.
    2. Build a classifier on it from a few labels: label, select, fit, predict.
    3. Check that it works on new images: audit, sweep, monitor.

    Run 'ferryman COMMAND --help' for the options of a command.

    \b
    Example:
      ferryman demo
    """


def _add_command(group: typer.Typer, verb: Any, program: str) -> None:
    # Without `short_help`, the list of commands would cut a long first line short.
    summary = verb.__doc__.partition("\n")[0]
    group.command(verb.__name__, short_help=summary)(command_for(verb, program))


for _name in _COMMANDS:
    _add_command(app, getattr(ferryman, _name), "ferryman")

_monitor = typer.Typer(rich_markup_mode=None, no_args_is_help=True)
app.add_typer(
    _monitor,
    name="monitor",
    help="Track a deployed classifier's accuracy, batch by batch.\n\n\b\nExample:\n"
    + "\n".join(f"  ferryman monitor {v.__name__} {vars(v)['example']}" for v in _MONITOR),
)
for _verb in _MONITOR:
    _add_command(_monitor, _verb, "ferryman monitor")


def main() -> None:
    prefer_utf8_to_ascii()
    log = logging.getLogger("ferryman")
    log.addHandler(WarningLines())
    log.propagate = False
    # So that work is saved, as on Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    keep_freed_memory()
    # NumPy's and SciPy's idle threads would spin on the cores that the other's need.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    with reporting_failed_output():
        app(prog_name="ferryman")
