"""A few images are classified before torch would have loaded, and an export needs none."""

import json
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.embedding.stored_graph import GRAPH_FILE, embedded_by_graph
from tests.helpers import ROOT, parts

# Everything that the light installation lacks fails to import.
_ONLY = """
import importlib.metadata as m, json, re, sys
wanted = re.findall(r"^[\\w-]+", open(sys.argv.pop(1)).read(), re.M)
for name in wanted:
    wanted += [re.match(r"[\\w.-]+", each)[0] for each in m.requires(name) or () if ";" not in each]
wanted = {name.lower().replace("_", "-") for name in [*wanted, "ferryman"]}
for module, owners in m.packages_distributions().items():
    if not wanted & {name.lower().replace("_", "-") for name in owners}:
        sys.modules.setdefault(module, None)
import ferryman
"""


def printed(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return json.loads(done.stdout)


def test_predict_gives_the_same_answers_without_loading_torch(classifier, tagger, hard_photos):
    script = """
import json, sys, ferryman
found = [ferryman.predict(sys.argv[1], model=each).predictions for each in sys.argv[2:]]
assert not {"torch", "sklearn"} & sys.modules.keys()
print(json.dumps([each.probabilities.tolist() for each in found]))
"""
    models = classifier, tagger[0]
    for model, found in zip(models, printed(script, hard_photos, *models), strict=True):
        expected = ferryman.predict(hard_photos, model=model).predictions.probabilities
        np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_graph_shares_the_weights_and_is_ignored_once_they_are_replaced(
    classifier, photos, tmp_path
):
    model, images = shutil.copytree(classifier, tmp_path / "model"), ferryman.load_images(photos)
    assert (model / GRAPH_FILE).stat().st_size < (model / "encoder.safetensors").stat().st_size / 20
    found = embedded_by_graph(model, images, {}, False).embeddings
    np.testing.assert_allclose(found, ferryman.embed(photos, encoder=model).embeddings, atol=1e-4)
    described = json.loads((model / "encoder.json").read_text())
    described["preprocessing"]["mean"] = [0.1] * 3
    (model / "encoder.json").write_text(json.dumps(described))
    assert embedded_by_graph(model, images, {}, False) is None
    (model / GRAPH_FILE).write_bytes(b"damaged")
    assert embedded_by_graph(model, images, {}, False) is None


@pytest.fixture(scope="module")
def exports(tmp_path_factory, classifier, tagger, detector):
    folder = tmp_path_factory.mktemp("exports")
    models = {"classes": classifier, "tags": tagger[0], "defects": detector}
    return {
        task: (model, ferryman.export(model, out=folder / f"{task}.onnx").out)
        for task, model in models.items()
    }


@pytest.mark.parametrize("task", ["classes", "tags", "defects"])
def test_an_export_predicts_as_its_model_does(exports, hard_photos, task):
    own, exported = (ferryman.load_model(each) for each in exports[task])
    images = hard_photos
    if task == "defects":
        images = [*parts(4, 1, size=(32, 40))[0], *parts(4, 2, defect="red")[0]]
    expected, found = own.predict(images), pickle.loads(pickle.dumps(exported)).predict(images)
    assert (exported.task, exported.classes, exported.threshold) == (
        task,
        own.classes,
        own.threshold,
    )
    assert (found.ids, found.labels, found.tags) == (expected.ids, expected.labels, expected.tags)
    if task == "defects":
        np.testing.assert_allclose(found.scores, expected.scores, rtol=0.05)
        assert found.maps[0].shape == (32, 40) and found.boxes[-1]
    else:
        np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-3)
        np.testing.assert_array_equal(found.novel, expected.novel)


def test_the_light_installation_runs_exports_and_explains_folders(exports, hard_photos):
    script = """
said = [ferryman.load_model(each).predict(sys.argv[1]).labels for each in sys.argv[3:]]
try:
    ferryman.load_model(sys.argv[2])
except ferryman.FerrymanError as error:
    print(json.dumps([said, str(error)]))
"""
    files = [file for _, file in exports.values()]
    needs, folder = ROOT / "requirements-predict.txt", exports["classes"][0]
    said, refusal = printed(_ONLY + script, needs, hard_photos, folder, *files)
    assert said == [ferryman.load_model(each).predict(hard_photos).labels for each in files]
    assert "needs torch" in refusal and "ferryman export" in refusal


def test_a_file_that_is_no_exported_model_is_refused(run, tmp_path):
    (tmp_path / "a.onnx").write_bytes(b"broken")
    with pytest.raises(FerrymanError, match="cannot be loaded as ONNX"):
        ferryman.load_model(tmp_path / "a.onnx")
    with pytest.raises(FerrymanError, match="is not a model for images"):
        ferryman.load_model(ferryman.export(run, out=tmp_path / "b.onnx").out)
