"""Pages of images to go over at once."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any, cast

import numpy as np

from ferryman.classifiers.label_noise import LIKELY, score_labels
from ferryman.core.groups import usable_codes
from ferryman.core.labels import encode_labels
from ferryman.core.samples import sample_rows
from ferryman.labelling.active.clusters import Clusters, lay_out
from ferryman.labelling.active.coverage import Coverage
from ferryman.labelling.defect_task import DefectLearner
from ferryman.labelling.session import Session
from ferryman.stats.duplicates import near_duplicate_groups

_CARDS, _MOST_PICKED, _GROUPS = 48, 240, 12
_MOST_ON_THE_MAP = 50_000  # Besides the labelled images.
Grid = dict[str, Any]


class Grids:
    """Each has `groups` of cards, for one of its `pages`. None means that it is not ready yet."""

    def __init__(self, session: Session) -> None:
        self._session, self._pool = session, session.learner.pool
        self._slow: dict[Callable, Future] = {}

    def alike(self, page: int) -> Grid | None:
        if (clusters := self._once(Clusters, self._pool)) is None:
            return None
        current = self._session.refit()
        coverage = Coverage(self._pool, current.weights)
        found = clusters.alike(current.classifier, coverage, self._session.free())
        return self._paged(found, page, 1, lambda each: self._group(*each))

    def unknown(self, page: int) -> Grid:
        """`sparse` tells whether the page's group has fewer labels near it than most images."""
        coverage = Coverage(self._pool, self._session.refit().weights)
        found = coverage.least_covered(self._session.free())
        shown = self._paged(found, page, 1, lambda rows: self._group(rows, None))
        sparse = found and coverage.is_sparse(found[shown["page"]]).mean() > 0.5
        return shown | {"sparse": bool(sparse)}

    def suspects(self, page: int) -> Grid:
        given, session = self._labels(), self._session
        rows, (labels, names) = [*given], encode_labels(given.values())
        groups = usable_codes(session.current.groups, rows) if rows else None
        own = None if groups is None else groups[rows]
        scores = score_labels(self._pool.embeddings[rows], labels, own)
        places = [
            place
            for place in scores.worst(labels)
            if session.filter.passing[rows[place]]
            and rows[place] not in session.store.notes.confirmed
        ]

        def card(place: int) -> dict[str, Any]:
            (found,) = self._group(np.array([rows[place]]), names[scores.suggested[place]])
            return found | {"likely": bool(scores.scores[place] >= LIKELY)}

        return self._cards(places, page, card) | {
            "likely": int(sum(scores.scores[places] >= LIKELY))
        }

    def kept(self, page: int) -> Grid:
        confirmed = self._session.store.notes.confirmed
        return self._existing(page, [row for row in self._labels() if row in confirmed])

    def labelled(self, page: int, name: str) -> Grid:
        """The images that have this label, the latest first."""
        return self._existing(page, [row for row, own in self._labels().items() if own == name])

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

    def unusual(self, page: int, name: str) -> Grid:
        """For defects: the images with this label, or with none, the most unusual first."""
        session, labels = self._session, self._labels()
        order = cast(DefectLearner, session.learner).most_unusual().tolist()
        rows = [r for r in order if labels.get(r, "") == name and session.filter.passing[r]]
        return self._cards(rows, page, self._card)

    def picked(self, page: int, rows: Sequence[int]) -> Grid:
        """Those without a label come first."""
        shown, labels = self._shown(), self._labels()
        rows = sorted((row for row in rows if shown[row]), key=labels.__contains__)
        return self._cards(rows, page, self._card, _MOST_PICKED)

    def duplicates(self, page: int) -> Grid | None:
        if (
            found := self._once(near_duplicate_groups, self._session.data.unrefined.embeddings)
        ) is None:
            return None
        shown = self._shown()
        found = [rows[shown[rows]][:_CARDS] for rows in found if shown[rows].sum() > 1]
        return self._paged(found, page, _GROUPS, lambda rows: [*map(self._card, rows.tolist())])

    def map(self) -> dict[str, Any] | None:
        """For each of the `rows`: its place, its class's slot, and whether it is labelled."""
        if (places := self._once(lay_out, self._pool)) is None:
            return None
        classifier, labels = self._session.refit().classifier, self._labels()
        names = (
            classifier.predict(self._pool.points)[0] if classifier else np.full(len(places), None)
        )
        names[[*labels]] = [*labels.values()]
        shown, slots = np.flatnonzero(self._shown()), self._session.store.notes.slots
        some = shown[sample_rows(len(shown), _MOST_ON_THE_MAP, 0)]
        rows = np.union1d(some, shown[np.isin(shown, [*labels])]).tolist()
        return {
            "rows": rows,
            "places": places[rows].astype(float).round(4).tolist(),
            "slots": [slots.get(name, -1) for name in names[rows]],
            "labelled": [row in labels for row in rows],
        }

    def _shown(self) -> np.ndarray:
        """A reserved image is first seen by itself, since its neighbours suggest a class too."""
        shown, labels = self._session.filter.passing.copy(), self._labels()
        shown[[row for row in self._session.reserved if row not in labels]] = False
        return shown

    def _existing(self, page: int, rows: list[int]) -> Grid:
        passing = self._session.filter.passing
        return self._cards([row for row in reversed(rows) if passing[row]], page, self._card)

    def _card(self, row: int) -> dict[str, Any]:
        """Only Suspects questions a label, so elsewhere a labelled image has no suggestion."""
        card = self._session.card(row)
        return card if card["label"] is None else card | {"suggestions": []}

    def _labels(self) -> dict[int, str]:
        with self._session.store.lock:
            return dict(self._session.store.labels)

    def _group(self, rows: np.ndarray, name: str | None) -> list[dict[str, Any]]:
        """The `name` replaces the classifier's suggestions, and None leaves none."""
        cards = map(self._session.card, rows.tolist())
        return [
            c | {"suggestions": [(name, None)] if name and not c["blind"] else []} for c in cards
        ]

    def _cards(self, items: Sequence, page: int, card: Callable, size: int = _CARDS) -> Grid:
        found = self._paged(items, page, size, card)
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
