import json

import numpy as np
import pytest

import ferryman
from tests.helpers import class_files, pictures, write_files


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    pixels, labels = pictures(42, classes=7, size=32)
    planes = pixels.transpose(0, 3, 1, 2).reshape(42, -1)
    files = {
        **{
            f"cifar-10-batches-bin/{n}.bin": np.c_[labels, planes].astype("u1").tobytes()
            for n in ("data_batch_1", "test_batch")
        },
        **{
            f"cifar-100-binary/{n}.bin": np.c_[labels, labels, planes].astype("u1").tobytes()
            for n in ("train", "test")
        },
    }
    for seed, domain in enumerate(("photo", "art_painting", "cartoon", "sketch")):
        files |= class_files(*pictures(56, 7, 32, seed), names="abcdefg", prefix=f"PACS/{domain}/")
    return write_files(tmp_path_factory.mktemp("data"), files)


@pytest.mark.parametrize(
    ("name", "measured"),
    [
        pytest.param("dm-table-1", 24, marks=pytest.mark.slow),
        pytest.param("dm-table-2", 10, marks=pytest.mark.slow),
        ("shift-figure-1a", 31),
        ("shift-figure-1b", 31),
        pytest.param("shift-table-1", 48, marks=pytest.mark.slow),
    ],
)
def test_smoke(data, name, measured):
    result = ferryman.reproduce(name, data=data, out=data / "out", scale="smoke")
    rows = json.loads((data / f"out/{name}.json").read_text())["rows"]
    assert sum(row["accuracy"] is not None for row in rows) == measured
    assert result.claims[0].claim in (data / f"out/{name}.md").read_text()
    assert name != "dm-table-1" or "STL-10 is not in" in result.warnings[0]


def test_paper_scale_says_its_cost_first(data, tmp_path):
    result = ferryman.reproduce("dm-table-2", data=data, out=tmp_path, scale="paper", dry_run=True)
    assert "5 encoders on 420,000 views" in result.cost and not list(tmp_path.iterdir())


def test_without_data_nothing_is_claimed(tmp_path):
    result = ferryman.reproduce("shift-table-1", data=tmp_path, out=tmp_path / "out")
    assert {claim.outcome for claim in result.claims} == {
        "not tested"
    } and "https://" in result.warnings[0]
