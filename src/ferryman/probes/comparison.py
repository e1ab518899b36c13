"""Score several probes on one encoder's embeddings."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import progress
from ferryman.probes.tasks import Score, Task, cross_validated, draw_tasks, score
from ferryman.stats.folds import stratified_folds

_FOLDS = 5


@dataclass(frozen=True)
class Protocol:
    """The same seed gives every encoder the same tasks."""

    probes: list[str]
    shots: int | None
    ways: int | None
    draws: int
    seed: int

    def scores(self, train: Embeddings, test: Embeddings | None) -> tuple[dict[str, Score], int]:
        """And the number of tasks. Without `test`, what a task does not train on is its test."""
        tasks, results = self._tasks(train, test), {}
        with progress("Probing", len(self.probes)) as report:
            for done, name in enumerate(self.probes):
                report(done, name)
                if test is None and not (self.shots or self.ways):
                    results[name] = cross_validated(name, train, tasks, self.seed)
                else:
                    results[name] = score(name, train, test or train, tasks, self.seed)
        return results, len(tasks)

    def _tasks(self, train: Embeddings, test: Embeddings | None) -> list[Task]:
        if test is None and self.ways and not self.shots:
            raise FerrymanError("Without TEST, --ways would leave nothing to test on. Add --shots.")
        if self.shots or self.ways:
            tasks = list(
                draw_tasks(train, test or train, self.shots, self.ways, self.draws, self.seed)
            )
            if test is None:  # A task that drew every image would be tested on its own.
                tasks = [(rows, held) for rows, held in tasks if not np.isin(held, rows).any()]
        elif test is None:
            rng = np.random.default_rng(self.seed)
            tasks = stratified_folds(train.labels, _FOLDS, rng, points=train.embeddings)
        else:
            tasks = [(np.arange(len(train)), np.arange(len(test)))]
        if tasks:
            return tasks
        if test is None:
            raise FerrymanError(
                f"{train.name} has too few labels to hold any out. Label more images of each "
                "class, lower --shots, or pass a TEST set."
            )
        raise FerrymanError(f"No drawn task has an image in {test.name}. Raise --ways.")
