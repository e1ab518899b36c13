"""Pages of images to go over at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np

from ferryman.classifiers.label_noise import LIKELY, score_labels
from ferryman.core.groups import usable_codes
from ferryman.core.labels import encode_labels
from ferryman.labelling.active.clusters import Clusters, lay_out
from ferryman.labelling.session import Session
from ferryman.stats.duplicates import near_duplicate_groups

_CARDS, _GROUPS = 48, 12
Grid = dict[str, Any]


class Grids:
    """Each has `groups` of cards, for one of its `pages`. None means that it is not ready yet."""

    def __init__(self, session: Session) -> None:
        self._session, self._pool = session, session.learner.pool
        self._slow: dict[Callable, Future] = {}

    def alike(self, page: int) -> Grid | None:
        if (clusters := self._once(Clusters, self._pool)) is None:
            return None
        found = clusters.alike(self._session.refit().classifier, self._session.free())
        return self._paged(found, page, 1, lambda each: self._group(*each))

    def unknown(self, page: int) -> Grid | None:
        if (clusters := self._once(Clusters, self._pool)) is None:
            return None
        found = clusters.unknown(self._labels(), self._session.free())
        return self._paged(found, page, 1, lambda rows: self._group(rows, None))

    def suspects(self, page: int) -> Grid:
        given = self._labels()
        rows, (labels, names) = [*given], encode_labels(given.values())
        groups = usable_codes(self._session.current.groups, rows) if rows else None
        own = None if groups is None else groups[rows]
        scores = score_labels(self._pool.embeddings[rows], labels, own)
        places = [p for p in scores.worst(labels) if rows[p] not in self._session.store.confirmed]

        def card(place: int) -> dict[str, Any]:
            suggestion = names[scores.suggested[place]], float(scores.scores[place])
            return self._session.card(rows[place]) | {"suggestions": [suggestion]}

        return self._cards(places, page, card) | {
            "likely": int(sum(scores.scores[places] >= LIKELY))
        }

    def gallery(self, page: int, name: str) -> Grid:
        """The unlabelled images that the classifier gives this class, the least sure first."""
        rows = np.zeros(0, int)
        if classifier := self._session.refit().classifier:
            predicted, probabilities = classifier.predict(self._pool.points)
            rows = np.argsort(probabilities, kind="stable")
            rows = rows[(predicted[rows] == name) & self._session.free()[rows]]

        def card(row: int) -> dict[str, Any]:
            return self._session.card(row) | {"suggestions": [(name, float(probabilities[row]))]}

        return self._cards(rows.tolist(), page, card)

    def picked(self, page: int, rows: Sequence[int]) -> Grid:
        return self._cards(rows, page, self._session.card)

    def duplicates(self, page: int) -> Grid | None:
        found = self._once(near_duplicate_groups, self._pool.embeddings)
        if found is None:
            return None
        return self._paged(found, page, _GROUPS, lambda rows: self._group(rows[:_CARDS]))

    def map(self) -> dict[str, Any] | None:
        """Each image's place, its class as a position in `classes`, and whether it is labelled."""
        if (places := self._once(lay_out, self._pool)) is None:
            return None
        classifier, labels = self._session.refit().classifier, self._labels()
        names = (
            classifier.predict(self._pool.points)[0] if classifier else np.full(len(places), None)
        )
        names[[*labels]] = [*labels.values()]
        position = {name: i for i, name in enumerate(self._session.store.classes)}
        return {
            "places": places.astype(float).round(4).tolist(),
            "classes": [position.get(name, -1) for name in names],
            "labelled": [*labels],
        }

    def _labels(self) -> dict[int, str]:
        with self._session.store.lock:
            return dict(self._session.store.labels)

    def _group(self, rows: np.ndarray, *name: str | None) -> list[dict[str, Any]]:
        """A `name` replaces the classifier's suggestions, and None leaves none."""
        own = {"suggestions": [(each, None) for each in name if each]} if name else {}
        return [self._session.card(row) | own for row in rows.tolist()]

    def _cards(self, items: Sequence, page: int, card: Callable) -> Grid:
        found = self._paged(items, page, _CARDS, card)
        return found | {"groups": [found["groups"]] * bool(items)}

    def _paged(self, items: Sequence, page: int, size: int, shown: Callable) -> Grid:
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
