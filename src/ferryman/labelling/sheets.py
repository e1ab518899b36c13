"""Pages of images to go over at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ferryman.classifiers.label_noise import LIKELY, doubt
from ferryman.core.labels import encode_labels
from ferryman.labelling.active.groups import Clusters
from ferryman.labelling.active.layout import lay_out
from ferryman.labelling.sitting import Sitting
from ferryman.stats.duplicates import near_duplicate_groups

_CARDS, _GROUPS = 48, 12
Sheet = dict[str, Any]


class Sheets:
    """Each has `groups` of cards, for one of its `pages`. None means that it is not ready yet."""

    def __init__(self, sitting: Sitting) -> None:
        self._sitting, self._space = sitting, sitting.course.space
        self._slow: dict[Callable, Future] = {}

    def alike(self, page: int) -> Sheet | None:
        if (clusters := self._once(Clusters, self._space)) is None:
            return None
        found = clusters.alike(self._sitting.refit().learnt, self._sitting.free())
        return self._paged(found, page, 1, lambda each: self._group(*each))

    def unclaimed(self, page: int) -> Sheet | None:
        if (clusters := self._once(Clusters, self._space)) is None:
            return None
        found = clusters.unclaimed(self._labels(), self._sitting.free())
        return self._paged(found, page, 1, lambda rows: self._group(rows, None))

    def suspects(self, page: int) -> Sheet:
        given = self._labels()
        rows, (labels, names) = [*given], encode_labels(given.values())
        doubts = doubt(self._space.embeddings[rows], labels)
        places = [p for p in doubts.worst(labels) if rows[p] not in self._sitting.ledger.confirmed]

        def card(place: int) -> dict[str, Any]:
            suggestion = names[doubts.suggested[place]], float(doubts.scores[place])
            return self._sitting.card(rows[place]) | {"suggestions": [suggestion]}

        return self._cards(places, page, card) | {
            "likely": int(sum(doubts.scores[places] >= LIKELY))
        }

    def gallery(self, page: int, name: str) -> Sheet:
        """The unlabelled images that the classifier gives this class, the least sure first."""
        rows = np.zeros(0, int)
        if learnt := self._sitting.refit().learnt:
            answers, chances = learnt.answers(self._space.points)
            rows = np.argsort(chances, kind="stable")
            rows = rows[(answers[rows] == name) & self._sitting.free()[rows]]

        def card(row: int) -> dict[str, Any]:
            return self._sitting.card(row) | {"suggestions": [(name, float(chances[row]))]}

        return self._cards(rows.tolist(), page, card)

    def picked(self, page: int, rows: Sequence[int]) -> Sheet:
        return self._cards(rows, page, self._sitting.card)

    def duplicates(self, page: int) -> Sheet | None:
        found = self._once(near_duplicate_groups, self._space.embeddings)
        if found is None:
            return None
        return self._paged(found, page, _GROUPS, lambda rows: self._group(rows[:_CARDS]))

    def map(self) -> dict[str, Any] | None:
        """Each image's place, its class as a position in `classes`, and whether it is labelled."""
        if (places := self._once(lay_out, self._space)) is None:
            return None
        learnt, labels = self._sitting.refit().learnt, self._labels()
        names = learnt.answers(self._space.points)[0] if learnt else np.full(len(places), None)
        names[[*labels]] = [*labels.values()]
        position = {name: i for i, name in enumerate(self._sitting.ledger.classes)}
        return {
            "places": places.astype(float).round(4).tolist(),
            "classes": [position.get(name, -1) for name in names],
            "labelled": [*labels],
        }

    def _labels(self) -> dict[int, str]:
        with self._sitting.ledger.lock:
            return dict(self._sitting.ledger.labels)

    def _group(self, rows: np.ndarray, *name: str | None) -> list[dict[str, Any]]:
        """A `name` replaces the classifier's suggestions, and None leaves none."""
        own = {"suggestions": [(each, None) for each in name if each]} if name else {}
        return [self._sitting.card(row) | own for row in rows.tolist()]

    def _cards(self, items: Sequence, page: int, card: Callable) -> Sheet:
        found = self._paged(items, page, _CARDS, card)
        return found | {"groups": [found["groups"]] * bool(items)}

    def _paged(self, items: Sequence, page: int, size: int, shown: Callable) -> Sheet:
        pages = -(-len(items) // size)
        page = max(0, min(page, pages - 1))
        groups = [*map(shown, items[page * size : (page + 1) * size])]
        return {"groups": groups, "page": page, "pages": pages, "total": len(items)}

    def _once(self, work: Callable, given: Any) -> Any:
        """It starts when it is first asked for, on a thread that does not hold up the exit."""
        if (future := self._slow.setdefault(work, mine := Future[Any]())) is mine:

            def run() -> None:
                try:
                    future.set_result(work(given))
                except Exception as error:
                    future.set_exception(error)

            threading.Thread(target=run, daemon=True).start()
        return future.result() if wait([future], 0.5).done else None
