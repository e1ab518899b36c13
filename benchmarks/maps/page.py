"""The time from a click on the map's page until every tile in view shows its effect."""

import csv
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import Page, sync_playwright

from benchmarks import common
from benchmarks.maps.rivals import random_places
from benchmarks.transfer.page_latency import opened

NAMES = ("building", "land", "road", "vegetation", "water")
CLICKS = 20
_ALL_SHOW = """version => [...document.querySelectorAll(".overlay canvas")]
    .every(tile => tile.dataset.shows?.endsWith("version=" + version))"""


def labelled_scenes(data: Path, folder: Path) -> tuple[Path, Path, np.ndarray]:
    """The odd scenes of area 1, 100 points on them, and the true map of the first."""
    names = [f"area1_{n}" for n in range(1, 10, 2)]
    (scenes := folder / "scenes").mkdir()
    for name in names:
        shutil.copy(data / f"scenes/dubai/{name}.jpg", scenes)
    truths = [np.array(Image.open(data / f"scenes/dubai-truth/{name}.png")) for name in names]
    drawn = zip(*random_places(truths, 20, 0), strict=True)
    rows = ([f"{names[n]}.jpg", x, y, NAMES[label - 1]] for (n, x, y), label in drawn)
    with (points := folder / "points.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["id", "x", "y", "label"], *rows])
    return scenes, points, truths[0]


def wait_for_map(page: Page, version: int) -> None:
    page.wait_for_function(_ALL_SHOW, arg=version, polling=10, timeout=300_000)


def click_times(page: Page, truth: np.ndarray) -> list[float]:
    tiles = [each.bounding_box() for each in page.locator(".scene canvas").all()]
    left, top = (min(tile[axis] for tile in tiles) for axis in "xy")
    scale, times = page.locator(".overlay canvas").first.bounding_box()["width"] / 256, []
    wait_for_map(page, 0)
    places = np.random.default_rng(0).permutation(np.argwhere(truth > 0))[:CLICKS]
    for version, (y, x) in enumerate(places, 1):
        page.keyboard.press(str(truth[y, x]))
        began = time.perf_counter()
        page.mouse.click(left + scale * x, top + scale * y)
        wait_for_map(page, version)
        times.append(time.perf_counter() - began)
        page.wait_for_timeout(1_000)
    return times


if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        scenes, points, truth = labelled_scenes(args.data, Path(folder))
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            bypass_csp=True
        )
        with opened(page, scenes, "--labels", points):
            page.wait_for_selector(".overlay canvas")
            times = click_times(page, truth)
    common.publish(args, "maps-page", {"median": np.median(times), "slowest": max(times)})
