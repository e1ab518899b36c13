"""Call a verb and print its result."""

import json
import os
import sys
from contextlib import redirect_stdout
from typing import Any

import ferryman


def call(verb: str, options: dict[str, Any], *spread: str) -> Any:
    """`options` are a command's parameters. Those named in `spread` are passed by position."""
    options = dict(options)
    as_json = options.pop("json")
    positional = []
    for name in spread:
        value = options.pop(name)
        positional += value if isinstance(value, list) else [value]
    with redirect_stdout(sys.stderr):  # No library's chatter may mix with the result.
        result = getattr(ferryman, verb)(*positional, **options)
    # Under torchrun, only the first process of a shared job reports.
    if verb not in ("pretrain", "embed") or os.environ.get("RANK", "0") == "0":
        print(json.dumps(result.to_dict(), indent=2, allow_nan=False) if as_json else result)
    return result
