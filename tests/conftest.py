import os

import pytest
from hypothesis import settings

import ferryman
from tests.helpers import SMALL_HEAD, TINY, class_files, pictures, write_files

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# Tiny tensors gain nothing from threads, and several test processes would fight over them.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["FERRYMAN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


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
