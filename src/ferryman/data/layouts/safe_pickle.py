"""Load pickles of plain data and numeric arrays. No code that a file names is ever run."""

import io
import pickle
import pickletools
import re
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError


def load_plain_pickle(content: bytes, source: str) -> dict[str, Any]:
    """The pickled dictionary, with text keys."""
    try:
        for operation, argument, _ in pickletools.genops(content):  # Checks every stated length.
            if operation.name.endswith("PUT") and int(argument or 0) > len(content):
                raise ValueError("a reference is out of range")
        loaded = _Unpickler(content, source).load()
        return {_text(key): _unwrapped(value) for key, value in loaded.items()}
    except FerrymanError:
        raise
    except Exception as error:  # Damage shows itself through many types.
        raise FerrymanError(
            f"{source} is a damaged pickle ({error}). Download it again."
        ) from error


# NumPy's own classes trust the state that a pickle gives them, so these stand in for them.
class _Type:
    def __init__(self, code: str, *_: Any) -> None:
        if not re.fullmatch(r"[uifb][1248]", _text(code)):
            raise ValueError("an array does not hold numbers")
        self.dtype = np.dtype(_text(code))

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(">" if _text(state[1]) == ">" else "<")


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values = np.empty(0)

    def __setstate__(self, state: tuple) -> None:
        _, shape, kind, fortran, content = state
        self.values = _from_buffer(content, kind, shape, "F" if fortran else "C")


def _from_buffer(content: Any, kind: _Type, shape: tuple = (), order: Any = "C") -> np.ndarray:
    content = content.encode("latin1") if isinstance(content, str) else content
    return np.frombuffer(content, kind.dtype).reshape(shape, order=order)


_ALLOWED = {
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.ndarray": _Array,
    "numpy.dtype": _Type,
    "numpy.core.numeric._frombuffer": _from_buffer,
    "numpy.core.multiarray.scalar": lambda kind, content: _from_buffer(content, kind).item(),
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def __init__(self, content: bytes, source: str) -> None:
        super().__init__(io.BytesIO(content), encoding="latin1")
        self._source = source

    def find_class(self, module: str, name: str) -> Any:
        if found := _ALLOWED.get(f"{module}.{name}".replace("numpy._core", "numpy.core")):
            return found
        raise FerrymanError(
            f"{self._source} is a pickle that asks for {module}.{name}, which is not allowed. Use "
            "the publisher's original file, or save the images as .npz."
        )


def _text(value: Any) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


def _unwrapped(value: Any) -> Any:
    return value.values if isinstance(value, _Array) else value
