import gc
import os
import shutil
import signal

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import ferryman
from tests.helpers import SMALL_HEAD, TINY, class_files, parts, pictures, write_files

NAMES = ("ant", "bee", "cat")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Tiny tensors gain nothing from threads, and several test processes would fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")
gc.set_threshold(50_000)  # With torch loaded, each full collection takes a long time.
# A background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["FERRYMAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FERRYMAN_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def _no_judge_from_a_hub(monkeypatch):
    monkeypatch.setattr("ferryman.workflows.judge_choice._DEFAULTS", {})


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("photos"), class_files(*pictures(36)))


@pytest.fixture(scope="session")
def other_photos(tmp_path_factory):
    return write_files(tmp_path_factory.mktemp("other"), class_files(*pictures(30, seed=1)))


@pytest.fixture(scope="session")
def run(tmp_path_factory, photos):
    out = tmp_path_factory.mktemp("run")
    return ferryman.pretrain(photos, out=out, steps=12, recipe=SMALL_HEAD, **TINY).out


@pytest.fixture(scope="session")
def detector(tmp_path_factory, run):
    """A model for defects, from 60 good parts."""
    out = tmp_path_factory.mktemp("detector")
    return ferryman.fit(parts(60)[0], normal="good", encoder=run, out=out).out


@pytest.fixture(scope="session")
def hard_photos(tmp_path_factory):
    """Noisy JPEGs of several sizes, on which a classifier errs and resizing matters."""
    folder, rng = tmp_path_factory.mktemp("hard"), np.random.default_rng(0)
    for number, (pixels, label) in enumerate(zip(*pictures(45, seed=2), strict=True)):
        noisy = (0.25 * pixels + rng.uniform(0, 90, 3) + rng.normal(0, 20, pixels.shape)).clip(
            0, 255
        )
        image = Image.fromarray(noisy.astype(np.uint8)).resize(tuple(rng.integers(20, 200, 2)))
        (folder / NAMES[label]).mkdir(exist_ok=True)
        image.save(folder / NAMES[label] / f"{number:03}.jpg")
    return folder


@pytest.fixture(scope="session")
def small():
    import torch

    from tests.networks import Small, trained

    torch.manual_seed(0)
    return trained(Small())


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        try:
            chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        except playwright.Error:
            pytest.skip("needs Chromium")
        yield chromium
        chromium.close()
