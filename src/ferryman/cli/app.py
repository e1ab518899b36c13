"""The `ferryman` command, and how its failures end."""

import logging
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

import ferryman
from ferryman.cli import explore, learn, transfer, trust
from ferryman.core.errors import FerrymanError

_INTERRUPTED = 130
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
        print(f"ferryman {ferryman.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Pretrain an image encoder, transfer it from a few labels, and audit the transfer.

    \b
    Example:
      ferryman demo
    """


def _without_tracebacks(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def run(**options: Any) -> None:
        try:
            command(**options)
        except FerrymanError as error:
            print(f"Error: {error}", file=sys.stderr)
            raise typer.Exit(error.exit_status) from None
        except KeyboardInterrupt as interruption:
            print(str(interruption) or "Interrupted.", file=sys.stderr)
            raise typer.Exit(_INTERRUPTED) from None

    return run


_COMMANDS: tuple[Callable[..., None], ...] = (
    *(explore.demo, explore.inspect, learn.pretrain, learn.embed),
    *(transfer.probe, transfer.select, transfer.fit, transfer.predict, trust.audit, trust.sweep),
    *(transfer.export, explore.cache, explore.reproduce),
)
for _command in _COMMANDS:
    app.command()(_without_tracebacks(_command))


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("Warning: %(message)s"))
    log = logging.getLogger("ferryman")
    log.addHandler(handler)
    log.propagate = False
    signal.signal(
        signal.SIGTERM, signal.default_int_handler
    )  # So that work is saved, as on Ctrl-C.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    app(prog_name="ferryman")
