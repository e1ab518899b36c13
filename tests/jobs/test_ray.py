"""`--ray` on a cluster of two nodes, both on this machine."""

import os
import signal
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.parts import PartFolder
from ferryman.data import parts

ray = pytest.importorskip("ray")


@pytest.fixture(scope="module")
def cluster():
    from ray.cluster_utils import Cluster

    with mock.patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0"):
        node = {"num_cpus": 1, "object_store_memory": 2**28}
        nodes = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        yield nodes.address
        ray.shutdown()
        nodes.shutdown()


@pytest.mark.slow
def test_each_image_appears_once_although_a_worker_is_killed(
    cluster, photos, run, tmp_path, monkeypatch
):
    import psutil

    monkeypatch.setattr(parts, "PART_SIZE", 1)
    real, killed = PartFolder.write, []

    def write_and_kill(self, name, content):
        real(self, name, content)
        if name.startswith("part") and not killed:
            below = psutil.Process().children(recursive=True)
            workers = [each for each in below if "_Worker" in " ".join(each.cmdline())]
            killed.append(max(workers, key=lambda each: each.cpu_times().user).pid)
            os.kill(killed[0], signal.SIGKILL)

    monkeypatch.setattr(PartFolder, "write", write_and_kill)
    found = ferryman.embed(photos, encoder=run, out=tmp_path / "parts", ray=cluster)
    alone = ferryman.embed(photos, encoder=run)
    assert killed and not ray.is_initialized()
    assert pq.read_table(found.out)["ids"].to_pylist() == alone.data.ids
    assert found.fingerprint == alone.fingerprint
    np.testing.assert_allclose(found.embeddings, alone.embeddings, atol=1e-5)


@pytest.mark.slow
def test_predictions_on_ray_are_those_of_one_process(
    cluster, other_photos, classifier, tagger, detector, tmp_path, small_parts
):
    ray.init(cluster, ignore_reinit_error=True)
    for number, (model, images) in enumerate(
        [(classifier, other_photos), tagger[:2], (detector, other_photos)]
    ):
        found = ferryman.predict(images, model=model, out=tmp_path / str(number), ray=cluster)
        alone = ferryman.predict(images, model=model)
        assert ray.is_initialized() and found.accuracy == alone.accuracy
        assert pq.read_table(found.out)["label"].to_pylist() == alone.predictions.labels


@pytest.mark.slow
def test_bad_input_on_a_worker_is_an_ordinary_error(cluster, run, photos, tmp_path):
    (tmp_path / "a.png").write_bytes(b"broken")
    (tmp_path / "b.png").write_bytes((photos / "ant/000.png").read_bytes())
    with pytest.raises(FerrymanError, match=r"1 of 2 images cannot be read: a\.png"):
        ferryman.embed(tmp_path, encoder=run, out=tmp_path / "parts", ray=cluster)


@pytest.mark.slow
def test_a_model_works_in_map_batches(cluster, hard_photos, classifier):
    class Classify:
        def __init__(self, model):
            self.model = model

        def __call__(self, batch):
            return {"path": batch["path"], "label": self.model.predict(batch["image"]).labels}

    ray.init(cluster, ignore_reinit_error=True)
    model = ferryman.load_model(classifier)
    images = ray.data.read_images(str(hard_photos), include_paths=True).materialize()
    rows = images.map_batches(Classify, fn_constructor_args=[model], batch_size=8).take_all()
    assert len(rows) == 45
    assert [row["label"] for row in rows] == model.predict([row["path"] for row in rows]).labels


@pytest.mark.parametrize(
    ("options", "message"),
    [({"out": None}, "needs a place"), ({"ray": "ray://head:10001"}, "Ray Client")],
)
def test_what_ray_cannot_do_is_refused_before_connecting(photos, run, tmp_path, options, message):
    with pytest.raises(FerrymanError, match=message):
        ferryman.embed(photos, encoder=run, **{"ray": "auto", "out": tmp_path / "a"} | options)
