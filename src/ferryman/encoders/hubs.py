"""What timm's and Hugging Face's loaders share: whether the hub answers, and why a load failed."""

from collections.abc import Iterator
from contextlib import contextmanager

from ferryman.core.errors import FerrymanError, cause_of

_SECONDS_TO_ANSWER = 8


def hub_answers() -> bool:
    """Ask once. The hub's own client would retry every file for half a minute."""
    from huggingface_hub import constants, get_session

    try:
        get_session().head(constants.ENDPOINT, timeout=_SECONDS_TO_ANSWER)
    except Exception:  # Which types a failed connection raises depends on the client's version.
        return False
    return True


@contextmanager
def failure_explained(name: str) -> Iterator[None]:
    try:
        yield
    except FerrymanError:
        raise
    except Exception as error:  # Unknown names and network faults arrive as many types.
        if _is_gated(error):
            raise FerrymanError(
                f"{name} is a gated model. Accept its terms on its Hugging Face page, then sign in "
                "with `hf auth login` or set HF_TOKEN."
            ) from error
        raise FerrymanError(
            f"{name} could not be loaded: {cause_of(error)}. Check its name, that it is a vision "
            "model, and that huggingface.co can be reached."
        ) from error


def _is_gated(error: BaseException | None) -> bool:
    from huggingface_hub.errors import GatedRepoError

    return error is not None and (
        isinstance(error, GatedRepoError) or _is_gated(error.__cause__ or error.__context__)
    )
