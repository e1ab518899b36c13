"""The manual's pictures of pages, from real runs, mostly with ResNet-18 at 64 px."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tifffile
from playwright.sync_api import Page, sync_playwright

import ferryman
from benchmarks import common
from benchmarks.datasets import defect_sets
from benchmarks.datasets.camera_faults import FAULTS
from benchmarks.maps.page import labelled_scenes, wait_for_map
from benchmarks.transfer.page_latency import opened
from ferryman.data.memory import from_memory

ENCODER = {"encoder": common.ENCODERS["resnet18"], "image_size": 64}
WIDTH = 1020


class Satellite:
    """EuroSAT's tiles, none of them handed out twice, and a classifier of the first thousand."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._tiles = ferryman.load_images(args.data / "eurosat/train.parquet")
        self._rng, self._used = np.random.default_rng(0), 0
        self.model = ferryman.fit(self.labelled(1_000), out="land-use", **ENCODER).out

    def labelled(self, n: int):
        self._used += n
        return replace(self._tiles.take(np.arange(self._used - n, self._used)), name="surveyed")

    def batch(self, name: str, n: int, fault: str = "dimmed", level: float = 1):
        tiles = self.labelled(n)
        pixels = [FAULTS[fault][1](tiles[row], level, self._rng) for row in range(n)]
        return from_memory(np.uint8(pixels), name)


@contextmanager
def report(args: argparse.Namespace, page: Page) -> Iterator[str]:
    tiles = Satellite(args)
    source = tiles.labelled(1_000)
    targets = [
        tiles.batch("north", 500),
        tiles.batch("south", 500, "tinted", 0.15),
        tiles.batch("west", 500, "soft", 0.016),
    ]
    ferryman.audit(source, *targets, model=tiles.model, fail_under=0.75, out="audit")
    page.goto(Path("audit/report.html").absolute().as_uri())
    yield "details[open] .cause"


@contextmanager
def monitor(args: argparse.Namespace, page: Page) -> Iterator[str]:
    tiles, watch = Satellite(args), "watch"
    ferryman.monitor.start(tiles.labelled(1_000), model=tiles.model, out=watch)
    days = [("dimmed", 1)] * 7 + [("dimmed", 0.85)] * 3 + [("dimmed", 1)] * 4
    days += [("soft", share) for share in (0.004, 0.006, 0.008, 0.011, 0.014, 0.017)]
    for day, change in enumerate(days, 1):
        ferryman.monitor.add(
            watch, tiles.batch(f"pass {day}", 100, *change), date=f"202603{day:02}"
        )
    page.goto(ferryman.monitor.show(watch).out.absolute().as_uri())
    yield "details[open] .cause"


@contextmanager
def label(args: argparse.Namespace, page: Page) -> Iterator[str]:
    """After 120 true answers."""
    tiles = ferryman.load_images(args.data / "eurosat/train.parquet")
    truth = dict(zip(tiles.ids, np.array(tiles.class_names)[tiles.labels], strict=True))
    table = pq.read_table(args.data / "eurosat/train.parquet")
    pq.write_table(table.drop_columns("label").replace_schema_metadata(), "tiles.parquet")
    run = ferryman.refine("tiles.parquet", out="run", **ENCODER).out
    with opened(page, "tiles.parquet", "--labels", "labels.csv", "--encoder", run):
        for count in range(1, 121):
            name = truth[page.locator("img.large[data-seen]").get_attribute("alt")]
            page.keyboard.type(f"/{name}\n")
            page.locator("#count", has_text=f"{count} of").wait_for()
            page.wait_for_timeout(500)
        yield "aside"


@contextmanager
def defects(args: argparse.Namespace, page: Page) -> Iterator[str]:
    """With the default encoder, on one exposure of each of some magnetic tiles."""
    parts = defect_sets.load(args.data, "tiles", tuning=True)
    train, test = defect_sets.draw(parts, 0)
    test = test[np.unique(parts.groups[test], return_index=True)[1]]
    for folder, rows in (("good", train), ("today", test)):
        Path(folder).mkdir()
        for row in rows:
            Path(f"{folder}/part{parts.groups[row]}_{row}.jpg").write_bytes(parts.images[row])
    model = ferryman.fit("good", normal="good", out="model")
    ferryman.predict("today", model=model, maps="maps")
    page.goto(Path("maps/index.html").absolute().as_uri())
    yield ".part:nth-child(6)"


@contextmanager
def scenes(args: argparse.Namespace, page: Page) -> Iterator[str]:
    """Dubai with the default encoder, after 100 true points."""
    labelled_scenes(args.data, Path())
    with opened(page, "scenes", "--labels", "points.csv"):
        page.get_by_label("Scene").select_option("area1_5.jpg")
        page.wait_for_selector(".overlay canvas[data-shows]")
        wait_for_map(page, 0)
        page.keyboard.press("3")
        page.wait_for_timeout(2_000)
        yield "main"


@contextmanager
def slide(args: argparse.Namespace, page: Page) -> Iterator[str]:
    """A pyramid that is pieced together from one slide's tiles, mapped by a model of the others."""
    tiles = ferryman.load_images(args.data / "histology/tiles.parquet")
    slides = tiles.samples.columns["slide"]
    own = slides == max(set(slides), key=lambda each: len({*tiles.labels[slides == each]}))
    model = ferryman.fit(
        tiles.take(np.flatnonzero(~own)), out="model", **ENCODER | {"image_size": 112}
    )
    rng, rows = np.random.default_rng(0), np.flatnonzero(own & (tiles.labels < 7))
    places, glass = np.argwhere(np.ones((12, 20))), np.full((12 * 112, 20 * 112, 3), 243, np.uint8)
    kinds, centres = np.unique(tiles.labels[rows]), rng.random((14, 2)) * (12, 20)
    for y, x in places[np.square((places - (5.5, 9.5)) / (5.5, 9.5)).sum(axis=1) < 1]:
        kind = kinds[np.square(centres - (y, x)).sum(axis=1).argmin() % len(kinds)]
        tile = tiles[rng.choice(rows[tiles.labels[rows] == kind])]
        glass[112 * y : 112 * y + 112, 112 * x : 112 * x + 112] = tile
    with tifffile.TiffWriter("slide.tiff") as file:
        for step in (1, 4):
            stated = {"resolution": (1e4 / 0.66 / step,) * 2, "resolutionunit": "CENTIMETER"}
            file.write(
                glass[::step, ::step],
                tile=(256, 256),
                subfiletype=int(step > 1),
                metadata=None,
                **stated,
            )
    ferryman.predict("slide.tiff", model=model.out, maps="maps")
    page.goto(Path("maps/index.html").absolute().as_uri())
    yield "body"


def _draw(args: argparse.Namespace, name: str, page: Page) -> None:
    """Each part opens its page, and says down to which element the picture reaches."""
    file = common.ROOT / f"docs/images/{name}.png"
    with tempfile.TemporaryDirectory() as folder, chdir(folder), PARTS[name](args, page) as last:
        box = page.locator(last).first.bounding_box()
        top = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12}
        page.screenshot(path=file, full_page=True, clip=top)


PARTS = {"report": report, "monitor": monitor, "label": label, "defects": defects}
PARTS |= {"scenes": scenes, "slide": slide}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    arguments = options.parse_args()
    arguments.data = arguments.data.absolute()
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        for part in arguments.parts:
            _draw(
                arguments,
                part,
                browser.new_page(viewport={"width": WIDTH, "height": 800}, bypass_csp=True),
            )
