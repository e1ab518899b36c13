"""Nothing is lost or counted twice, and bad input leaves the history as it was."""

import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError, monitor
from tests.helpers import COMMAND, blobs, ferryman_command

NAMES = np.array(["ant", "bee", "cat", 'do"g\\'])


def saved(folder, name, seed, n=60, labelled=False, fingerprint="ours", **options):
    points, labels = blobs(n, seed=seed, **options)
    arrays = {"embeddings": points, "ids": [f"{name}-{row}" for row in range(n)]}
    arrays |= {"labels": NAMES[labels]} if labelled else {}
    np.savez(folder / name, **arrays, meta=json.dumps({"fingerprint": fingerprint}))
    return folder / f"{name}.npz"


def label_file(folder, name, labels):
    quoted = (label.replace('"', '""') for label in labels)
    rows = "".join(f'{name}-{row},"{label}"\n' for row, label in enumerate(quoted))
    (folder / "labels.csv").write_text(f"id,label\n{rows}")
    return folder / "labels.csv"


@pytest.fixture
def watch(tmp_path):
    reference = saved(tmp_path, "reference", 0, 400, labelled=True)
    monitor.start(reference, out=tmp_path / "watch")
    reference.unlink()
    monitor.add(tmp_path / "watch", saved(tmp_path, "first", 1), name="first", date="2026-03-02")
    return tmp_path / "watch"


def history(watch):
    return monitor.show(watch).to_dict()["batches"]


def test_a_batch_counts_once_however_it_comes_again(watch, tmp_path):
    before, points = history(watch), blobs(60, seed=1)[0]
    for again in (tmp_path / "first.npz", points[::-1], points[:20]):
        result = monitor.add(watch, again, name="another")
        assert (result.new, result.name) == (False, "first") and "count once" in result.warnings[0]
    assert history(watch) == before


def test_a_folder_that_grows_adds_only_its_new_images(watch):
    grown = np.concatenate([blobs(60, seed=1)[0], blobs(25, seed=2)[0]])
    assert monitor.add(watch, grown).n == 25
    assert not monitor.add(watch, grown).new


def test_labels_need_only_the_batchs_name_and_may_come_in_parts(watch, tmp_path):
    (tmp_path / "first.npz").unlink()
    labels = [*NAMES[blobs(60)[1]][:-1], "novel"]
    result = monitor.add(watch, name="first", labels=label_file(tmp_path, "first", labels[:30]))
    assert (result.n_labelled, result.estimate.method) == (30, "prediction-powered")
    rest = label_file(tmp_path, "first", [""] * 30 + labels[30:])
    result = monitor.add(watch, date="2026-03-02", labels=rest)
    assert (result.n_labelled, result.estimate.accuracy) == (60, pytest.approx(59 / 60))
    assert len(history(watch)) == 1


def test_a_backfilled_history_is_the_one_that_was_added_in_order(watch, tmp_path):
    days = {day: blobs(60, seed=day, noise=1 + day / 3)[0] for day in (3, 4, 5)}
    shutil.copytree(watch, tmp_path / "other")
    for folder, order in ((watch, (3, 4, 5)), (tmp_path / "other", (5, 3, 4))):
        for day in order:
            monitor.add(folder, days[day], date=f"2026-03-0{day}", backfill=True)
    assert history(watch) == history(tmp_path / "other") and history(watch)[-1]["alert"]


BAD = {
    "empty": (lambda at: {"batch": at / "empty"}, "empty"),
    "no rows": (lambda at: {"batch": np.zeros((0, 24))}, "non-empty"),
    "one image": (lambda at: {"batch": saved(at, "b", 2, n=1)}, "b.npz has only 1 image"),
    "other width": (
        lambda at: {"batch": saved(at, "b", 2, width=9)},
        "24 dimensions.*b.npz have 9",
    ),
    "other encoder": (lambda at: {"batch": saved(at, "b", 2, fingerprint="x")}, "different enc"),
    "images": (lambda at: {"batch": np.zeros((12, 8, 8, 3), np.uint8)}, "has no encoder"),
    "unknown labels": (
        lambda at: {"batch": saved(at, "b", 2), "labels": label_file(at, "b", ["ant", "girafe"])},
        "labels.csv has the labels 'girafe'",
    ),
    "unknown late labels": (
        lambda at: {"name": "first", "labels": label_file(at, "first", ["girafe"])},
        "'girafe'",
    ),
    "labels of other images": (
        lambda at: {"name": "first", "labels": label_file(at, "b", ["ant"])},
        "no row matches",
    ),
    "no such batch": (
        lambda at: {"name": "x", "labels": label_file(at, "x", ["ant"])},
        "first of 2026",
    ),
    "earlier": (lambda at: {"batch": saved(at, "b", 2), "date": "2026-03-01"}, "--backfill"),
    "no date": (lambda at: {"batch": saved(at, "b", 2), "date": "3/4/26"}, "not a date"),
    "no time": (lambda at: {"batch": saved(at, "b", 2), "date": "2026-03-04T08-15"}, "not a date"),
    "future": (lambda at: {"batch": saved(at, "b", 2), "date": "2262-03-04"}, "in the future"),
    "nothing": (lambda at: {}, "nothing to add"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_leaves_the_history_untouched(watch, tmp_path, case):
    (tmp_path / "empty").mkdir()
    before, (arguments, message) = (watch / "history.sqlite").read_bytes(), BAD[case]
    with pytest.raises(FerrymanError, match=message):
        monitor.add(watch, **arguments(tmp_path))
    assert (watch / "history.sqlite").read_bytes() == before


def test_folders_that_are_no_labels_can_be_ignored(watch):
    batch = blobs(60, seed=2)[0], ["camera 1", "camera 2"] * 30
    with pytest.raises(FerrymanError, match="--ignore-labels"):
        monitor.add(watch, batch)
    assert monitor.add(watch, batch, ignore_labels=True).n_labelled == 0


def test_what_is_no_monitor_is_refused_and_a_monitor_is_never_replaced(watch, tmp_path):
    for folder in (tmp_path, tmp_path / "gone", tmp_path / "first.npz"):
        with pytest.raises(FerrymanError, match="is not a monitor"):
            monitor.show(folder)
    for folder, message in ((watch, "monitor already"), (tmp_path, "other files")):
        with pytest.raises(FerrymanError, match=message):
            monitor.start(blobs(), out=folder)
    with pytest.raises(FerrymanError, match="too few"):
        monitor.start(blobs(6), out=tmp_path / "new")
    with pytest.raises(FerrymanError, match="unknown ending"):
        monitor.show(watch, out=watch / "history.sqlite")
    assert {path.name for path in tmp_path.iterdir()} == {"watch", "first.npz"}


@pytest.mark.parametrize("name", ["history.sqlite", "reference.safetensors", "monitor.json"])
def test_damage_is_named(watch, name):
    (watch / name).write_bytes(b"damaged " * 100)
    with pytest.raises(FerrymanError, match=name):
        monitor.show(watch)


def test_a_newer_history_is_refused(watch):
    with closing(sqlite3.connect(watch / "history.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(FerrymanError, match="Upgrade"):
        monitor.show(watch)


def test_adds_at_once_lose_nothing(watch, tmp_path):
    files = [saved(tmp_path, f"b{seed}", seed) for seed in (2, 3, 4)]
    running = [
        subprocess.Popen([*COMMAND, "monitor", "add", watch, file], stdout=subprocess.DEVNULL)
        for file in files * 2
    ]
    assert [each.wait() for each in running] == [0] * 6
    assert sorted(each["name"] for each in history(watch)) == [*map(str, files), "first"]
    assert 'ferryman_batches_total{monitor="watch"} 4' in (watch / "metrics.prom").read_text()


MISHAPS = {
    "kill": "History.set_record = lambda *_: os.kill(os.getpid(), signal.SIGKILL)",
    "full disk": "resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))",
}


@pytest.mark.parametrize("mishap", MISHAPS)
def test_a_mishap_loses_nothing_and_the_command_can_be_repeated(watch, tmp_path, mishap):
    before, batch = history(watch), saved(tmp_path, "large", 2, n=2000)
    script = f"""
import os, resource, signal
from ferryman.cli.app import main
from ferryman.monitoring.history import History
size = {(watch / "history.sqlite").stat().st_size}
{MISHAPS[mishap]}
main()
"""
    command = [sys.executable, "-B", "-c", script, "monitor", "add", watch, batch]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == (-signal.SIGKILL if mishap == "kill" else 1)
    assert mishap == "kill" or "is unchanged" in done.stderr
    assert history(watch) == before
    assert monitor.add(watch, batch).new


def test_the_command_its_status_and_its_metrics(watch, tmp_path):
    frozen = tmp_path / "frozen.npy"
    np.save(frozen, np.ones((20, 24)))
    name = "'); DROP TABLE batches; -- <b>\udcff"
    done = ferryman_command("monitor", "add", watch, frozen, "--json", "--name", name)
    result = json.loads(done.stdout)
    assert (done.returncode, result["alert"], result["causes"]) == (3, True, ["frozen"])
    shown = ferryman_command("monitor", "show", watch, "--json")
    assert shown.returncode == 0 and json.loads(shown.stdout)["batches"][1]["name"] == name
    assert "<b>\\udcff" not in (watch / "monitor.html").read_text()
    lines = (watch / "metrics.prom").read_text().splitlines()
    samples = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    assert samples['ferryman_alert{monitor="watch"}'] == "1"
    assert samples['ferryman_cause{monitor="watch",cause="frozen"}'] == "1"
    assert 'ferryman_class_share{monitor="watch",class="do\\"g\\\\"}' in samples
    assert 'ferryman_accuracy{monitor="watch"}' not in samples


def test_the_files_own_logits_are_watched(tmp_path):
    def scored(seed, n):
        points, labels = blobs(n, seed=seed)
        means = np.array([blobs()[0][c::4].mean(axis=0) for c in range(4)])
        logits = -np.square(points[:, None] - means).sum(axis=2)
        return {"embeddings": points, "logits": logits, "labels": labels}

    started = monitor.start(scored(0, 400), out=tmp_path / "watch")
    assert "logits" in started.classifier_name
    assert monitor.add(started.out, scored(1, 50)).estimate.accuracy > 0.9
    with pytest.raises(FerrymanError, match="no logits"):
        monitor.add(started.out, blobs(50, seed=2)[0])


def test_an_estimator_cannot_be_stored(tmp_path):
    with pytest.raises(FerrymanError, match="pickle"):
        monitor.start(blobs(), model=ferryman.probes.LinearProbe().fit(*blobs()), out=tmp_path)


def alerts(watch):
    """What `show` and the metrics say."""
    shown = monitor.show(watch)
    line = next(
        t for t in shown.prometheus.read_text().splitlines() if t.startswith("ferryman_alert{")
    )
    return shown.alert, line.endswith(" 1")


@pytest.mark.parametrize("options", [{"date": "2026-03-03", "name": "first"}, {"name": "next day"}])
def test_a_stalled_feed_is_an_alert_until_new_images_come(watch, tmp_path, options):
    assert not monitor.add(watch, tmp_path / "first.npz", name="first", date="2026-03-02").alert
    for _ in range(2):
        result = monitor.add(watch, blobs(60, seed=1)[0], **options)
        assert (result.alert, result.new, result.causes) == (True, False, ["stalled"])
    assert alerts(watch) == (True, True) and len(history(watch)) == 1
    assert "stalled" in (watch / "monitor.html").read_text() and "stalled" in str(
        monitor.show(watch)
    )
    assert 'ferryman_alerts_total{monitor="watch"} 1' in (watch / "metrics.prom").read_text()
    monitor.add(watch, blobs(60, seed=2)[0])
    assert alerts(watch) == (False, False)


def test_a_folder_that_has_stopped_growing_is_one_too(watch, tmp_path, monkeypatch):
    batch = saved(tmp_path, "incoming", 2)
    assert [monitor.add(watch, batch).alert for _ in range(2)] == [False, False]
    monkeypatch.setattr("ferryman.monitoring.updates._RETRY", timedelta(seconds=-1))
    assert monitor.add(watch, batch).causes == ["stalled"]


def test_batches_that_overlap_in_part_count_each_image_once(watch):
    points = blobs(200, seed=2)[0]
    rounded = points * (1 + 3e-7 * np.random.default_rng(0).normal(size=points.shape))
    counts = [monitor.add(watch, part).n for part in (points[:80], rounded[50:150], points[30:])]
    assert counts == [80, 70, 50]


def test_black_frames_that_come_again_are_not_taken_for_old_images(watch):
    for seed in (2, 3):
        points = blobs(100, seed=seed)[0]
        points[:30] = 1
        result = monitor.add(watch, points)
        assert (result.n, result.causes[0]) == (100, "frozen")


@pytest.mark.parametrize("pictures_first", [True, False])
def test_a_picture_and_its_embedding_count_once(
    photos, other_photos, run, tmp_path, pictures_first
):
    watch = monitor.start(photos, encoder=run, out=tmp_path / "watch").out
    bare = ferryman.embed(other_photos, encoder=run, cache=False).embeddings[::-1]
    first, second = (other_photos, bare)[:: 1 if pictures_first else -1]
    assert [monitor.add(watch, each).new for each in (first, second)] == [True, False]


def test_times_are_kept_in_utc(watch, monkeypatch):
    monkeypatch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
    time.tzset()
    try:
        dates = ("2026-10-25T00:30Z", "2026-10-25T02:10+01:00", "2026-10-26", "2026-10-26 00:20")
        found = [monitor.add(watch, blobs(60, seed=2 + n)[0], date=d) for n, d in enumerate(dates)]
    finally:
        monkeypatch.undo()
        time.tzset()
    stored = ["2026-10-25T00:30:00+00:00", "2026-10-25T01:10:00+00:00", "2026-10-26"]
    stored.append("2026-10-25T23:20:00+00:00")
    assert [each.date for each in found] == [each["date"] for each in history(watch)[1:]] == stored


def test_a_future_date_in_a_stored_history_hides_nothing_and_can_be_removed(watch, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("ferryman.monitoring.updates.is_future", lambda _: False)
        monitor.add(watch, blobs(60, seed=2)[0], name="typo", date="2262-03-03")
    assert monitor.add(watch, blobs(200, seed=3, noise=4)[0], date="2026-03-04").alert
    assert alerts(watch) == (True, True)
    assert monitor.remove(watch, "typo").alert and len(history(watch)) == 2


def test_a_history_without_a_batch_is_the_one_that_never_had_it(watch, tmp_path):
    shutil.copytree(watch, tmp_path / "other")
    days = {day: blobs(60, seed=day, noise=1.1)[0] for day in (3, 4, 5)}
    for folder, order in ((watch, (3, 4, 5)), (tmp_path / "other", (3, 5))):
        for day in order:
            monitor.add(folder, days[day], name="line", date=f"2026-03-0{day}")
    with pytest.raises(FerrymanError, match=r"3 batches.*--date"):
        monitor.remove(watch, "line")
    assert (
        ferryman_command("monitor", "remove", watch, "line", "--date", "2026-03-04").returncode == 0
    )
    assert history(watch) == history(tmp_path / "other")
    assert monitor.add(watch, days[4]).new


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_ctrl_c_ends_a_wait_for_the_history(watch, tmp_path, lock):
    with closing(sqlite3.connect(watch / "history.sqlite", isolation_level=None)) as other:
        other.execute(f"BEGIN {lock}")
        command = [*COMMAND, "monitor", "add", watch, saved(tmp_path, "b", 2)]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                assert "Waiting" in process.stderr.readline()
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 130
            finally:
                process.kill()
