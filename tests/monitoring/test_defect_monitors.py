"""`audit` and `monitor` tell a change of light from more defects."""

from pathlib import Path

import numpy as np

import ferryman
from ferryman import monitor
from tests.helpers import parts


def batch(seed, defects=0, light=1.0, n=60):
    pixels = np.concatenate(
        [parts(defects, seed, defect="red")[0], parts(n - defects, 99 + seed)[0]]
    )
    return (pixels * np.asarray(light)).clip(0, 255).astype(np.uint8)


def test_an_audit_says_why_more_parts_fail(detector, tmp_path):
    sets = batch(1), batch(2, defects=18), batch(3, light=0.4), batch(4, light=(1.4, 1, 0.7))
    found = ferryman.audit(batch(0, n=100), *sets, model=detector, out=tmp_path / "audit")
    assert [each.causes[:1] for each in found.targets] == [[], ["defects"], *[["false-alarms"]] * 2]
    assert "dark" in found.targets[2].causes and found.targets[1].causes == ["defects"]
    assert 0.3 <= found.targets[1].failure_rate.value < 0.4
    assert "more defects" in (tmp_path / "audit/report.html").read_text()


def test_the_images_that_it_was_fitted_on_are_a_fair_reference(detector):
    seen, new = (ferryman.audit(parts(60, s)[0], batch(1), model=detector) for s in (0, 7))
    assert seen.targets[0].causes == new.targets[0].causes == []


def test_a_monitor_alerts_on_both_and_names_each(detector, tmp_path):
    watch = monitor.start(batch(0, n=100), model=detector, out=tmp_path / "watch").out
    frozen = batch(9)[:1].repeat(30, axis=0)
    days = [batch(1), batch(2), batch(3, defects=18), batch(4), batch(5, light=0.4), frozen]
    found = [monitor.add(watch, each, name=f"day {n}") for n, each in enumerate(days)]
    assert [each.causes[0] if each.alert else None for each in found] == [
        *(None, None, "defects", None, "false-alarms", "frozen")
    ]
    assert found[2].estimate.accuracy is None and found[2].class_shares["defect"] >= 0.3

    # A person finds that the failed parts were good after all.
    labels = tmp_path / "labels.csv"
    labels.write_text("id,label\n" + "".join(f"{row},good\n" for row in range(8)))
    assert monitor.add(watch, labels=labels, name="day 2").causes == ["false-alarms"]
    monitor.remove(watch, "day 5")
    shown = monitor.show(watch)
    assert shown.reference_accuracy is None and shown.reference_pass_rate > 0.93
    assert "Pass rate, batch by batch" in Path(shown.out).read_text()
    assert 'ferryman_pass_rate{monitor="watch"} 0' in Path(shown.prometheus).read_text()


def test_a_feed_that_is_partly_frozen_or_black_is_an_alert(detector, tmp_path):
    watch = monitor.start(batch(0, n=100), model=detector, out=tmp_path / "watch").out
    stuck, black = batch(1), batch(2)
    stuck[40:], black[45:] = stuck[40], 0
    for images, cause in ((stuck, "frozen"), (black, "dark")):
        found = monitor.add(watch, images)
        assert found.alert and cause in found.causes
