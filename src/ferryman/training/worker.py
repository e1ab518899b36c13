"""The program of a worker under `--devices N`. The main process sends it all that it needs."""

import signal
import sys

import numpy as np
import torch.distributed as dist

from ferryman.core.allocator import keep_freed_memory
from ferryman.core.errors import FerrymanError
from ferryman.training.distributed import join_group
from ferryman.training.initialisation import CustomParts
from ferryman.training.loop import run_loop


def main(store_file: str, kind: str, rank: int, size: int) -> int:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The main process decides when to stop.
    keep_freed_memory()
    store = dist.FileStore(store_file, size)
    store.set(f"started {rank}", "yes")
    try:
        with join_group(kind, rank, rank, size, store) as group:
            job = group.broadcast()
            pixels = np.memmap(job.pixel_file, np.uint8, "r", shape=job.pixel_shape)
            run_loop(job, pixels, group, CustomParts())
    except FerrymanError as error:
        print(f"Error: {error}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4])))
