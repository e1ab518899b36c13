"""Run a job over the parts of a set, and skip those that an earlier attempt finished."""

import hashlib
import io
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, ClassVar

from ferryman.core.addresses import Address, Place, at_once
from ferryman.core.embedding_tables import header_of, with_header, write_tables
from ferryman.core.errors import FerrymanError, cause_of, counted
from ferryman.core.parts import EMPTY, PartFolder, part_name
from ferryman.core.progress import progress, silenced, watched
from ferryman.core.settings import Settings
from ferryman.core.warnings import collecting, warn
from ferryman.data.composites import composite_of
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.parallel import NothingReadableError
from ferryman.data.parts import PART_SIZE, digest_of, parts_of
from ferryman.data.remote_folder import remote_file

_MOST_WARNINGS = 12
Named = Iterable[tuple[str, ImagesOrEmbeddings]]


class Job(ABC):
    """What is done to each part."""

    kind: ClassVar[str]
    title: ClassVar[str]
    settings: Settings

    @abstractmethod
    def identity(self) -> list[Any]:
        """Whatever decides the results besides the images, as JSON. No path belongs in it."""

    @abstractmethod
    def table(self, part: ImagesOrEmbeddings) -> Any: ...

    @abstractmethod
    def for_workers(self) -> Callable[[], "Job"]:
        """What builds this job on another machine. It can be pickled."""

    @property
    @abstractmethod
    def engine(self) -> str: ...

    def file_of(self, name: str, part: ImagesOrEmbeddings) -> tuple[str, bytes]:
        """The name and the content. Warnings are kept in it, to be given again after resuming."""
        import pyarrow as pa

        with collecting() as noticed, silenced():
            try:
                table = self.table(part)
            except NothingReadableError as error:
                if not self.settings.skip_unreadable:
                    raise
                table, name = pa.table({"id": pa.array([], pa.string())}), EMPTY + name
                noticed.append(f"{error} They are skipped.")
        table = with_header(table, header_of(table.schema) | {"warnings": noticed})
        write_tables(file := io.BytesIO(), table.schema, [table])
        return name, file.getvalue()


@dataclass(frozen=True)
class Finished:
    """The parts that have rows, the number of those rows, and the first part's schema."""

    places: list[Place]
    n: int
    schema: Any

    @property
    def files(self) -> list[Path]:
        return [place for place in self.places if isinstance(place, Path)]


def on_worker(job: Job) -> Settings:
    """A worker uses the device that it is given, and keeps nothing."""
    on_cpu = job.settings.device == "cpu" or job.engine == "int8"
    return replace(job.settings, cache=False, device="cpu" if on_cpu else None)


def run_job(job: Job, data: ImagesOrEmbeddings, folder: PartFolder, ray: str | None) -> Finished:
    described = json.dumps([job.kind, job.identity(), repr(composite_of(data))], default=str)
    identity = hashlib.sha256(described.encode()).hexdigest()[:16]
    sizes: dict[str, int] = {}
    with progress("Planning", len(data)) as report:
        for number, part in enumerate(parts_of(data)):
            sizes[part_name(number, digest_of(part, identity))] = len(part)
            report(number * PART_SIZE + len(part))
    if kept := folder.begin(job.kind, identity, [*sizes]):
        warn(f"Kept {len(kept):,} of the {counted(len(sizes), 'part')} from an earlier attempt.")
    done = sum(sizes[name] for name in kept)
    pairs = zip(sizes, parts_of(data), strict=True)
    waiting = ((name, part) for name, part in pairs if name not in kept)
    with progress(job.title, len(data), done) as report:

        def within(size: int, title: str, fraction: float) -> None:
            report(done + fraction * size * (title in ("Embedding", "Inspecting")))

        if ray is None or len(kept) == len(sizes):
            files = _here(job, waiting, within)
        else:
            from ferryman.workflows.jobs.on_ray import on_ray

            files = on_ray(ray, job.for_workers(), waiting, job.settings.device, job.engine)
        with closing(files):
            for name, content in files:
                folder.write(name, content)
                report(done := done + sizes[name.removeprefix(EMPTY)])
    return _finished([*map(folder.place_of, sizes)], data.name)


def _here(
    job: Job, parts: Named, report: Callable[[int, str, float], None]
) -> Generator[tuple[str, bytes], None, None]:
    for name, part in parts:
        with watched(partial(report, len(part))):
            file = job.file_of(name, part)
        yield file


def opened(place: Place) -> IO[bytes]:
    if isinstance(place, Address):
        return remote_file(place, listed.size if (listed := place.file()) else 0)
    return place.open("rb")


def _footer(place: Place) -> tuple[int, list[str]]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with opened(place) as file:
            part = pq.ParquetFile(file)
    except pa.ArrowException as error:
        raise FerrymanError(
            f"{place} is damaged ({cause_of(error)}). Delete it, and run the command again."
        ) from error
    return part.metadata.num_rows, header_of(part.schema_arrow).get("warnings", [])


def _finished(places: list[Place], name: str) -> Finished:
    import pyarrow.parquet as pq

    counts, warnings = zip(*at_once(_footer, places), strict=True)
    noticed = [*dict.fromkeys(each for own in warnings for each in own)]
    if not any(counts):
        raise FerrymanError(noticed[0].removesuffix(" They are skipped."))
    warn(*noticed[:_MOST_WARNINGS])
    if more := len(noticed[_MOST_WARNINGS:]):
        warn(f"{name} has {counted(more, 'more warning')} of this kind, about other parts of it.")
    filled = [place for place, n in zip(places, counts, strict=True) if n]
    with opened(filled[0]) as file:
        return Finished(filled, sum(counts), pq.read_schema(file))
