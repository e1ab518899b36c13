"""Run the command line as a process of its own, and watch its time and memory."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def command(
    *arguments, meanwhile: Callable[[subprocess.Popen], None] | None = None, **environment
) -> dict[str, float]:
    """`megabytes` is the peak of its own memory. The resident peak also counts mapped files.

    `meanwhile` is given the process, whose standard error it can read, on another thread.
    """
    began, before, peaks = time.perf_counter(), os.times(), {"RssAnon": 0, "VmHWM": 0}
    line = [sys.executable, "-m", "ferryman", *map(str, arguments)]
    streams = {"stdout": subprocess.DEVNULL, "stderr": meanwhile and subprocess.PIPE}
    with (
        subprocess.Popen(line, env=os.environ | environment, text=True, **streams) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        other = pool.submit(meanwhile or id, process)
        while process.poll() is None:
            status = Path(f"/proc/{process.pid}/status").read_text()
            for key, size in re.findall(r"(RssAnon|VmHWM):\s*(\d+)", status):
                peaks[key] = max(peaks[key], int(size) / 1024)
            time.sleep(0.02)
        other.result()
    if process.returncode:
        raise SystemExit(f"{line} failed")
    taken, after = time.perf_counter() - began, os.times()
    used = sum(getattr(after, k) - getattr(before, k) for k in ("children_user", "children_system"))
    memory = {"megabytes": peaks["RssAnon"], "resident megabytes": peaks["VmHWM"]}
    return {"seconds": taken, "cpu_seconds": used, **memory}
