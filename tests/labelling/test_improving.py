"""The page opens on a quick encoder, and moves to a refined one while the labels come in."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.progress import progress
from ferryman.core.settings import Settings
from ferryman.data.sources import Source
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.opening import PageRequest, open_page
from ferryman.training.refining.automatic import Candidates
from tests.labelling.conftest import NAMES


@pytest.fixture
def gate(monkeypatch):
    """Refining goes on reporting its progress until this is set."""
    opened, real = threading.Event(), Candidates.learn

    def learn(self):
        with progress("Embedding", 2) as report:
            while not opened.wait(0.01):
                report(1)
        real(self)

    monkeypatch.setattr(Candidates, "learn", learn)
    return opened


@pytest.fixture
def start(pool, run, tmp_path):
    threads, started = ThreadPoolExecutor(), []

    def opened():
        places = tmp_path / "labels.csv", tmp_path / "model"
        embedder, source = Embedder(run, Settings(), 128), Source(pool.parent / "images")
        request = PageRequest(source, *places, embedder, [], "auto", {"refine": "auto"}, False)
        api, prepare = open_page(None, request)
        prepare()
        started.append((api, threads.submit(api.keep_fitting)))
        return api, threads, started[-1][1]

    yield opened
    for api, running in started:
        api.close()
        running.result(30)


def give(api, rows):
    for row in rows:
        api.label([{"row": row, "label": NAMES[row % 3]}])


def test_labels_carry_over_and_only_the_best_model_is_saved(start, gate, pool, tmp_path):
    api, threads, _ = start()
    assert api.state()["improving"] and api.session.data.meta["image_size"] == 64
    give(api, range(24))
    api.filter()
    upcoming, saving = api.state()["next"][0]["row"], threads.submit(api.save)
    time.sleep(0.3)
    assert not saving.done() and not (tmp_path / "model").exists()
    gate.set()
    saving.result(60)
    state = api.state()
    assert (state["improving"], state["labelled"], state["model"]) == (None, 24, "current")
    assert state["next"][0]["row"] == upcoming and "at 128 px" in state["encoder"]
    answers = ferryman.predict(pool.parent / "images", model=tmp_path / "model").predictions
    assert np.mean([NAMES[row % 3] == each for row, each in enumerate(answers.labels)]) > 0.95
    api.undo(state["undo"]["number"])
    give(api, [23])
    api.close()
    again = start()[0].state()
    assert (again["improving"], again["model"]) == (None, "current")


def test_closing_the_page_stops_the_work(start, gate, tmp_path):
    api, threads, running = start()
    give(api, range(6))
    saving = threads.submit(api.save)
    api.close()
    running.result(10)
    with pytest.raises(FerrymanError, match="no model was saved"):
        saving.result(10)
    assert api.result().n_labelled == 6 and not (tmp_path / "model").exists()


def test_labelling_goes_on_if_refining_fails(start, monkeypatch):
    def fail(_):
        raise FerrymanError("007.png is gone.")

    monkeypatch.setattr(Candidates, "learn", fail)
    api = start()[0]
    give(api, range(6))
    with pytest.raises(FerrymanError, match=r"Your labels are safe.*007.png"):
        api.save()
    give(api, [6])
    assert api.state()["labelled"] == 7 and "007.png" in api.state()["problem"]


def test_the_choice_follows_the_labels_that_are_not_held_out(start, gate, monkeypatch):
    seen = []

    def best(_, samples):
        seen.append(np.flatnonzero(samples.targets.known))
        return 0.8 if len(seen[-1]) < 10 else None

    monkeypatch.setattr(Candidates, "best", best)
    gate.set()
    api = start()[0]
    give(api, [*range(15), *api.session.store.reserve[:5]])
    api.save()
    assert "favour the original" in api.state()["encoder"] and api.session.current.held
    assert not {*seen[-1]} & api.session.current.held.keys()
