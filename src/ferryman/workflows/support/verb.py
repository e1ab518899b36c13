"""What every verb does around its own work."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ferryman.core.errors import FerrymanError, RunFailedError, require_at_least
from ferryman.core.progress import log, silenced, warning_once

P = ParamSpec("P")
R = TypeVar("R")
_nested: ContextVar[bool] = ContextVar("nested", default=False)
_LEAST = {"seed": 0, "limit": 1}
_LARGEST_SEED = 2**32 - 1


def verb(function: Callable[P, R]) -> Callable[P, R]:
    """Honour `quiet`, check the common options, explain exhausted resources and log warnings."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> R:
        _check_common(kwargs)
        outermost = not _nested.get()
        token = _nested.set(True)
        try:
            with silenced(bool(kwargs.get("quiet"))), warning_once():
                result = function(*args, **kwargs)
                for warning in getattr(result, "warnings", ()) if outermost else ():
                    log.warning(warning)
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            raise RunFailedError(
                "Out of memory. Lower --image-size or --limit, or, when pretraining, "
                "--batch-size: halving it about halves the memory of a step."
            ) from error
        except OSError as error:
            raise RunFailedError(
                f"{error.filename or 'A file'} could not be used: {error.strerror or error}. "
                "Check its permissions and the free space on its disk."
            ) from error
        finally:
            _nested.reset(token)
        return result

    return run


def _check_common(options: dict[str, Any]) -> None:
    for name, least in _LEAST.items():
        require_at_least(f"--{name}", options.get(name), least)
    if options.get("seed", 0) > _LARGEST_SEED:
        raise FerrymanError(f"--seed is too large. Use at most {_LARGEST_SEED}.")


def _is_out_of_memory(error: Exception) -> bool:
    said = str(error)
    return isinstance(error, MemoryError) or "out of memory" in said or "allocate memory" in said
