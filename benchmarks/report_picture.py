"""The picture of a report in the manual: PACS photographs against unlabelled paintings."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

import ferryman
from benchmarks import common

if __name__ == "__main__":
    sets = common.pacs(common.parser(__doc__).parse_args(), "resnet18")
    photo, paintings = (replace(sets[name], name=name) for name in ("photo", "art_painting"))
    unlabelled = paintings.with_labels(np.full(len(paintings), -1), [])
    picture = common.ROOT / "docs/images/report.png"
    with tempfile.TemporaryDirectory() as out, sync_playwright() as driver:
        ferryman.audit(photo, unlabelled, out=out)
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1020, "height": 800}, offline=True)
        page.goto(Path(out, "report.html").as_uri())
        drawing = page.locator("svg").bounding_box()
        top = {"x": 0, "y": 0, "width": 1020, "height": drawing["y"] + drawing["height"] + 12}
        page.screenshot(path=picture, full_page=True, clip=top)
    Image.open(picture).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE).save(
        picture, optimize=True
    )
