"""benchmarks/gpu.sh is rehearsed on the CPU, without the packages that a bare machine lacks."""

import json
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.helpers import ROOT, encoded, pictures


@pytest.mark.slow
def test_it_runs_from_the_bare_tree(tmp_path):
    pixels, labels = pictures(60, size=32)
    table = pa.table({"image": [{"bytes": encoded(each)} for each in pixels], "label": labels})
    (tmp_path / "cifar10").mkdir()
    for split in ("train", "test"):
        pq.write_table(table, tmp_path / f"cifar10/{split}.parquet")
    for package in ("ot", "openpyxl", "lightly"):
        (tmp_path / f"{package}.py").write_text("raise ImportError('not installed')")
    places = {"DATA": "", "PYTHONPATH": "", "WORK": "work", "OUT": "out"}
    settings = {name: str(tmp_path / place) for name, place in places.items()}
    settings |= {"TINY": "1", "PYTHON": sys.executable, "CUDA_VISIBLE_DEVICES": ""}
    for part in ("all", "tune --only adamw", "defects --encoders resnet18", "maps"):
        command = [ROOT / "benchmarks/gpu.sh", *part.split()]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
    results = {path.stem: json.loads(path.read_text()) for path in tmp_path.glob("out/*.json")}
    assert "torchvision" in str(results["speed-rival"]) and results["gpu-track"]["linear"] > 0.5
    assert results["speed-limit"]["resnet18"]["ratio"]["mean"] > 0
    assert results["gpu-defects-resnet18"]["largest relative difference of scores"] < 1e-3
    assert results["gpu-maps-dinov2"]["share of pixels with the CPU's class"] > 0.99
    assert not list(tmp_path.glob("out/**/checkpoint*"))
