"""How long `label` makes a person wait, with 2,000 of CIFAR-10's images and with 50,000.

Each session starts from 200 labels. In Chromium, keys come three a second, so that a refit is
always running. A key's time ends with the first frame that shows the next image.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright

import ferryman
from benchmarks import common
from ferryman.data.tables.templates import write_notes

SIZES, LABELS, KEYS, REFITS, ROUNDS = (2_000, 50_000), 200, 40, 5, 3

_PRESS = """async (key) => {
  const shown = () => document.querySelector("img.large");
  const [before, began] = [shown(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
  do await new Promise(requestAnimationFrame);
  while (shown() === before || !shown().naturalWidth);
  return (performance.now() - began) / 1000;
}"""
_UNTIL_FITTED = """async () => {
  const began = performance.now();
  for (;;) {
    const { version, fitted } = await (await fetch(`/api/state${location.search}`)).json();
    if (fitted === version) return (performance.now() - began) / 1000;
    await new Promise((done) => setTimeout(done, 50));
  }
}"""


@contextmanager
def opened(page: Page, data: object, *options: object) -> Iterator[None]:
    """`label` runs while the page shows it."""
    command = [sys.executable, "-m", "ferryman", "label", data, "--no-browser", *options]
    with subprocess.Popen([*map(str, command)], stderr=subprocess.PIPE, text=True) as process:
        try:
            page.goto(next(filter(None, (re.search(r"http\S+", s) for s in process.stderr)))[0])
            page.wait_for_selector("img.large, #viewer", timeout=300_000)
            yield
        finally:
            process.kill()


def session(args: argparse.Namespace, page: Page, n: int) -> list[float]:
    """A key's median and 95th percentile, and a refit's median, in seconds."""
    images = ferryman.load_images(source := args.data / "cifar10/train.parquet")
    truth = dict(zip(images.ids, np.array(images.class_names)[images.labels], strict=True))
    file, encoder = args.work / f"keys/{n}.npz", common.ENCODERS["resnet18"]
    pool = common.cached_embeddings(file, lambda: source, encoder=encoder, image_size=32, limit=n)
    with tempfile.TemporaryDirectory() as folder:
        rows = (f"{each},{truth[each]}\n" for each in pool.ids[:LABELS])
        (labels := Path(folder, "labels.csv")).write_text("id,label\n" + "".join(rows))
        write_notes(labels, own_labels=False)  # Or the page would start from all true labels.
        with opened(page, file, "--labels", labels):

            def answer() -> float:
                name = truth[page.locator("img.large[data-seen]").get_attribute("alt")]
                key = page.locator("#classes button", has_text=name).locator("kbd").inner_text()
                return page.evaluate(_PRESS, key)

            keys, refits = [], []
            for _ in range(KEYS):
                keys.append(answer())
                page.wait_for_timeout(300)
            page.evaluate(_UNTIL_FITTED)
            for _ in range(REFITS):
                refits.append(answer() + page.evaluate(_UNTIL_FITTED))
    return [*np.quantile(keys, [0.5, 0.95]), np.median(refits)]


if __name__ == "__main__":
    given = common.parser(__doc__).parse_args()
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        times = np.array([[session(given, tab, n) for n in SIZES] for _ in range(ROUNDS)])
    figures = {}
    for name, found in zip(("key", "slow key", "refit"), times.T, strict=True):
        figures |= {f"{name}, {n}": common.spread(t) for n, t in zip(SIZES, found, strict=True)}
        figures[f"{name}, ratio"] = common.spread(found[1] / found[0])
    common.publish(given, "keys", figures)
