"""A helper process of `--devices N`. The leader sends it everything that it needs."""

import signal
import sys

import numpy as np
import torch.distributed as dist

from ferryman.core.allocator import keep_freed_memory
from ferryman.core.errors import FerrymanError
from ferryman.training.loop import follow
from ferryman.training.own import Own
from ferryman.training.processes import joined


def main(meeting: str, kind: str, rank: int, size: int) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The leader decides when to stop.
    keep_freed_memory()
    store = dist.FileStore(meeting, size)
    store.set(f"started {rank}", "yes")
    try:
        with joined(kind, rank, rank, size, store) as team:
            job = team.from_leader()
            pixels = np.memmap(job.pixel_file, np.uint8, "r", shape=job.pixel_shape)
            follow(job, pixels, team, Own())
    except FerrymanError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
