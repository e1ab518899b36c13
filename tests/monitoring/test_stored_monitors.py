"""Monitors of every layout open with their history whole, and go on."""

import json
import shutil

import numpy as np
import pytest

from ferryman import FerrymanError, monitor
from ferryman.monitoring.history import open_history
from ferryman.monitoring.monitor import load_monitor
from tests.helpers import ROOT, pictures

FIXTURES = ROOT / "tests/fixtures"


def copied(name, tmp_path):
    return shutil.copytree(FIXTURES / name / "watch", tmp_path / "watch")


def figures(watch):
    return [(each.alert, each.causes, vars(each.estimate)) for each in monitor.show(watch).batches]


@pytest.mark.parametrize("name", ["monitor-1", "bands-3", "monitor-2"])
def test_replaying_a_stored_history_keeps_its_figures(name, tmp_path):
    watch = copied(name, tmp_path)
    before, stored = figures(watch), (watch / "reference.safetensors").read_bytes()
    arrays = {"embeddings": load_monitor(watch).estimator.model.points[:20] + 1e-3}
    arrays["meta"] = load_monitor(watch).networks.embeddings
    monitor.add(watch, arrays, name="early", date="2001-01-01", backfill=True)
    monitor.remove(watch, "early")
    for old, new in zip(before, figures(watch), strict=True):
        assert new[:2] == old[:2] and new[2]["accuracy"] == pytest.approx(old[2]["accuracy"])
        # Layout 1 widened the ranges that follow a labelled batch slightly differently.
        assert new[2] == pytest.approx(old[2], abs=0.005)
    assert (watch / "reference.safetensors").read_bytes() == stored


@pytest.mark.parametrize("name", ["monitor-1", "monitor-2"])
def test_a_stored_monitor_estimates_new_batches(name, tmp_path):
    watch, (pixels, labels) = copied(name, tmp_path), pictures(90, seed=11)
    found = monitor.add(watch, pixels)
    truth = monitor.add(watch, (pixels, np.array(["ant", "bee", "cat"])[labels])).estimate.accuracy
    assert found.new and not found.causes and found.estimate.low <= truth <= found.estimate.high
    assert found.estimate.high - found.estimate.low < 0.35


def test_layout_2_keeps_its_records_and_its_findings(tmp_path):
    watch = copied("monitor-2", tmp_path)
    then = json.loads((FIXTURES / "monitor-2/shown.json").read_text())["batches"]
    for old, new in zip(then, monitor.show(watch).to_dict()["batches"], strict=True):
        assert old == {key: new[key] for key in old}
    with open_history(watch) as history:
        found = history.batch(2, load_monitor(watch).estimator.performance).findings
    assert found.leading_cause == "dark" and len(found.errors.probabilities) > 10


def test_a_stored_judge_still_gives_its_opinion(tmp_path):
    watch, batch = copied("judge-1", tmp_path), FIXTURES / "judge-1/batch.npz"
    without = shutil.copytree(watch, tmp_path / "without")
    document = json.loads((watch / "monitor.json").read_text())
    del document["judge"]
    (without / "monitor.json").write_text(json.dumps(document))
    judged, alone = (monitor.add(each, batch).estimate.accuracy for each in (watch, without))
    assert judged < alone - 0.15


def test_a_newer_layout_is_refused(tmp_path):
    file = copied("monitor-2", tmp_path) / "monitor.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"layout": 3}))
    with pytest.raises(FerrymanError, match="Upgrade"):
        monitor.show(file.parent)
