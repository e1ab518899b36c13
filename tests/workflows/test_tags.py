import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score
from sklearn.multioutput import MultiOutputClassifier

import ferryman
from ferryman.classifiers import tags as classifier
from ferryman.data.tables.tags import read_tags
from ferryman.models.tags.scores import image_f1
from tests.helpers import encoded, write_files
from tests.scenes import TAGS, tagged_pictures, write_tagged

IDS = ["a.png", "b.png", "c.png", "d.png"]


def choice(*names):
    return [{"result": [{"type": "choices", "from_name": "tags", "value": {"choices": names}}]}]


FILES = {
    "bars.csv": "id,tags\na.png,cars|bare soil\nb.png,cars\nc.png,none\nd.png,\n",
    "commas.csv": 'file,labels\na.png,"cars, bare soil"\nb.png,cars\nc.png,none\n',
    "lists.csv": """id,tags\na.png,"['cars', 'bare soil']"\nb.png,['cars']\nc.png,[]\n""",
    "columns.csv": "id,bare soil,cars\na.png,1,1\nb.png,0,1\nc.png,0,0\nd.png,,\n",
    "excel.csv": "\ufeffid;bare soil;cars\r\na.png;TRUE;TRUE\r\nb.png;FALSE;TRUE\r\nc.png;no;0\r\n",
    "long.csv": "id,label\na.png,cars\na.png,bare soil\nb.png,cars\nc.png,none\n",
    "studio.json": json.dumps(
        [
            {"data": {"image": "a.png"}, "annotations": choice("cars", "bare soil")},
            {"data": {"image": "b.png"}, "annotations": choice("cars")},
            {"data": {"image": "c.png"}, "annotations": [{"result": []}]},
            {"data": {"image": "d.png"}, "annotations": []},
        ]
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_tags_and_keeps_unchecked_apart_from_absent(name, tmp_path):
    tags = read_tags(write_files(tmp_path, {name: FILES[name]}) / name, IDS, None, None)[0]
    assert tags.names == ["bare soil", "cars"]
    assert tags.values.tolist() == [[1, 1], [0, 1], [0, 0], [-1, -1]]


def test_held_out_scores_are_those_of_a_ridge_without_the_fold_and_the_unchecked():
    rng = np.random.default_rng(0)
    points, values, folds = (
        rng.normal(size=(40, 5)),
        rng.integers(-1, 2, (40, 2)),
        np.arange(40) % 4,
    )
    held = classifier._ridge(points, values, folds, 0.7)[2]
    for tag, fold in np.ndindex(2, 4):
        rows = (values[:, tag] >= 0) & (folds != fold)
        expected = Ridge(0.7).fit(points[rows], values[rows, tag]).predict(points[folds == fold])
        np.testing.assert_allclose(held[folds == fold, tag], expected, atol=1e-3)


def test_calibration_finds_the_true_slope_and_the_threshold_maximises_f1():
    rng = np.random.default_rng(0)
    chances = scipy.special.expit(3 * (scores := rng.normal(size=(20_000, 1))) - 4)
    truth = (rng.random(chances.shape) < chances).astype(int)
    np.testing.assert_allclose(classifier.platt_scaling(scores, truth, 1.0), [[3], [-4]], rtol=0.06)
    best = max(f1_score(truth, chances > each) for each in np.arange(0.1, 0.9, 0.05))
    assert f1_score(truth, chances > classifier.best_thresholds(chances)) > best - 0.005
    given, values = rng.random((2, 50, 4)) < 0.3
    expected = f1_score(values, given, average="samples", zero_division=1)
    assert image_f1(given, values.astype(int)).mean() == pytest.approx(expected)


@pytest.fixture(scope="module")
def site(tmp_path_factory, run):
    images, labels, _ = write_tagged(folder := tmp_path_factory.mktemp("tags"), 150, labelled=100)
    return images, labels, ferryman.fit(images, labels=labels, encoder=run, out=folder / "model")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    return write_tagged(tmp_path_factory.mktemp("new"), 80, seed=1)


def test_tags_are_fitted_and_predicted_with_figures_for_each(site, new, tmp_path):
    fitted, (images, labels, truth) = site[2], new
    assert (fitted.task, fitted.classes, fitted.n_unlabelled) == ("tags", [*TAGS], 50)
    assert all(
        0 < each.threshold < 1 and each.precision.value > 0.8 for each in fitted.tags.values()
    )
    found = ferryman.predict(images, model=fitted.out, labels=labels, out=tmp_path / "p.csv")
    with (tmp_path / "p.csv").open(newline="") as file:
        given = [[tag in row["tags"].split("|") for tag in TAGS] for row in csv.DictReader(file)]
    assert found.accuracy == pytest.approx(
        f1_score(truth, given, average="samples", zero_division=1)
    )
    assert found.accuracy > 0.85
    again = ferryman.fit(images, labels=tmp_path / "p.csv", encoder=fitted.out, out=tmp_path / "m")
    assert again.classes == [*TAGS]


def test_a_list_column_needs_no_option_and_a_wrong_tag_is_suspected(run, tmp_path):
    pixels, has = tagged_pictures(120)
    has[7] = ~has[7]
    images = [{"bytes": encoded(each), "path": f"{n}.png"} for n, each in enumerate(pixels)]
    columns = {"image": images, "tags": [np.array(TAGS)[row].tolist() for row in has]}
    pq.write_table(pa.table(columns), tmp_path / "set.parquet")
    fitted = ferryman.fit(tmp_path / "set.parquet", encoder=run, out=tmp_path / "model")
    assert fitted.task == "tags" and fitted.suspects[0].id == "7.png"


def test_select_passes_over_the_images_that_have_tags(site, run, tmp_path):
    ferryman.select(site[0], labels=site[1], encoder=run, budget=10, out=tmp_path / "more.csv")
    rows = (tmp_path / "more.csv").read_text().splitlines()[1:]
    assert sum(int(row[:3]) >= 100 for row in rows) == 10


def test_an_exported_model_gives_the_same_probabilities(site, new, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    ferryman.export(site[2].out, out=tmp_path / "tags.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "tags.onnx")
    pixels = tagged_pictures(80, seed=1)[0]
    given = {session.get_inputs()[0].name: pixels.transpose(0, 3, 1, 2).astype(np.float32) / 255}
    expected = ferryman.load_model(site[2].out).predict(pixels).probabilities
    np.testing.assert_allclose(session.run(["probabilities"], given)[0], expected, atol=2e-3)
    with pytest.raises(ferryman.FerrymanError, match="Pass the model's folder"):
        ferryman.predict(pixels, model=tmp_path / "tags.onnx")


def test_an_audit_and_a_monitor_notice_a_loss_and_nothing_else(site, new, tmp_path):
    (images, labels, fitted), pixels = site, tagged_pictures(80, seed=2)[0]
    faded = write_files(
        tmp_path / "faded", {f"{n}.png": encoded(x // 4 + 90) for n, x in enumerate(pixels)}
    )
    given = {"source": images, "source_labels": labels, "model": fitted.out}
    calm, moved = ferryman.audit(target=[new[0], faded], out=tmp_path / "audit", **given).targets
    truth = ferryman.predict(new[0], model=fitted.out, labels=new[1]).accuracy
    assert calm.estimate.low <= truth <= calm.estimate.high and not calm.explanations
    assert moved.explanations and moved.estimate.low < calm.estimate.low - 0.1
    ferryman.monitor.start(images, out=tmp_path / "watch", labels=labels, model=fitted.out)
    assert not ferryman.monitor.add(tmp_path / "watch", new[0]).alert
    assert ferryman.monitor.add(tmp_path / "watch", faded).alert


def test_a_users_own_multi_label_classifier_is_scored(run, tmp_path):
    (train, has), (test, truth) = (tagged_pictures(80, seed) for seed in (0, 1))
    train, test = (ferryman.embed(each, encoder=run).embeddings for each in (train, test))
    own = MultiOutputClassifier(LogisticRegression(C=100)).fit(train, has)
    found = ferryman.predict(test, model=own, labels=truth, task="tags")
    expected = f1_score(truth, own.predict(test), average="samples", zero_division=1)
    assert found.accuracy == pytest.approx(expected)


@pytest.mark.parametrize("ending", [torch.sigmoid, torch.clone], ids=["probabilities", "logits"])
def test_a_users_own_multi_label_network_is_scored(ending, new):
    class Corners(torch.nn.Module):
        def forward(self, x):
            squares = x[:, 2, :8, :8], x[:, 1, :8, 8:], x[:, 0, 8:, 4:12]
            return ending(torch.stack([9 * each.mean(dim=(1, 2)) - 4 for each in squares], dim=1))

    stated = {"classes": TAGS, "image_size": 16, "mean": 0, "std": 1}
    found = ferryman.predict(new[0], model=Corners(), labels=new[1], task="tags", **stated)
    assert found.accuracy == 1
