"""Run a job's parts on Ray Data, which places the workers and repeats what a dead one left.

The results come back to this process, so the workers need no access to the output.
"""

import logging
import os
import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

from ferryman.core.errors import FerrymanError, RunFailedError, cause_of, missing_extra
from ferryman.core.settings import Settings


def settings_for(
    address: str | None, out: object, settings: Settings, devices: int = 1
) -> Settings:
    """Check --ray, and return the settings of this process. --device is then the workers'."""
    if address is None:
        return settings
    if not (find_spec("ray") and find_spec("pandas")):
        raise missing_extra("--ray", "ray")
    if out is None:
        raise FerrymanError("--ray needs a place for its results. Pass --out FOLDER/.")
    if devices > 1:
        raise FerrymanError("With --ray, each GPU gets a worker of its own. Leave out --devices.")
    if "://" in address:
        raise FerrymanError(
            "Ray Data does not run through Ray Client. Run this command on the cluster, or with "
            "`ray job submit`, and pass --ray auto."
        )
    return settings if settings.fast else replace(settings, device="cpu")


def on_ray(
    address: str,
    build_job: Callable[[], Any],
    parts: Iterable[tuple[str, Any]],
    device: str | None,
    engine: str,
) -> Generator[tuple[str, bytes], None, None]:
    """Yield the name and the content of each part's file, as they are finished."""
    import pyarrow as pa
    import ray.data
    from ray import cloudpickle

    with _connected(address):
        blocks = [
            ray.put(pa.table({"part": pa.array([cloudpickle.dumps(each)], pa.large_binary())}))
            for each in parts
        ]
        has_gpus = ray.cluster_resources().get("GPU", 0) > 0 and engine != "int8"
        on_gpu = has_gpus if device in (None, "auto") else str(device).startswith("cuda")
        waiting = ray.data.from_arrow_refs(blocks)
        waiting.context.enable_progress_bars = False
        results = waiting.map_batches(
            _Worker,
            batch_size=None,
            batch_format="pyarrow",
            fn_constructor_args=([ray.put(cloudpickle.dumps(build_job))],),
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=len(blocks)),
            num_cpus=1,
            num_gpus=int(on_gpu),
        )
        for block in results.iter_batches(batch_size=None, batch_format="pyarrow"):
            for each in block["result"].to_pylist():
                if isinstance(result := pickle.loads(each), FerrymanError):
                    raise result
                yield result


class _Worker:
    def __init__(self, job: list[Any]) -> None:
        self._pickled, self._job = job[0], None

    def __call__(self, block: Any) -> Any:
        import pyarrow as pa

        results = [pickle.dumps(self._result(each)) for each in block["part"].to_pylist()]
        return pa.table({"result": pa.array(results, pa.large_binary())})

    def _result(self, part: bytes) -> object:
        import ray

        try:
            job = self._job = self._job or pickle.loads(ray.get(self._pickled))()
            return job.file_of(*pickle.loads(part))
        except FerrymanError as error:  # Ray would bury it in a traceback.
            return error


@contextmanager
def _connected(address: str) -> Iterator[None]:
    """A connection that the caller has made is used, and left open."""
    import ray

    is_own, log = not ray.is_initialized(), logging.getLogger("ray.data")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        if is_own:
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            dashboard = {"include_dashboard": False} if address == "local" else {}
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **dashboard)
        yield
    except (ray.exceptions.RayError, ConnectionError, ValueError) as error:
        raise RunFailedError(
            f"The job failed on Ray at {address} ({cause_of(getattr(error, 'cause', error))}). "
            "Check that the cluster runs, and has this version of Ferryman on every machine. "
            "Finished parts are kept, so the same command continues."
        ) from error
    finally:
        log.setLevel(level)
        if is_own:
            ray.shutdown()
