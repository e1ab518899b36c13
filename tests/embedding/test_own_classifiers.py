"""A user's classifier, in whatever form, gives exactly what its own code gives."""

import io
import json
import pickle
import zipfile

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.svm import SVC
from torch import nn
from torchvision import transforms

import ferryman
from ferryman import FerrymanError
from tests.helpers import TINY, ferryman_command
from tests.networks import (
    CLASSES,
    MEAN,
    STATED,
    STD,
    TRANSFORM,
    Small,
    assert_predicts,
    own_accuracy,
    own_probabilities,
    predictions,
    trained,
)

EXAMPLE = torch.zeros(4, 3, 16, 16)


class ChannelsLast(nn.Module):
    def forward(self, images):
        return images.permute(0, 3, 1, 2).contiguous()


class WithExtras(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, images):
        return images.mean(dim=(1, 2)), self.inner(images)


def as_onnx(module, path, example=EXAMPLE, dynamic=True):
    pytest.importorskip("onnxscript")
    shapes = ({0: "batch"},) if dynamic else None
    torch.onnx.export(module.eval(), (example,), path, dynamic_shapes=shapes, verbose=False)
    return path


def as_pt2(module, path, batch=torch.export.Dim.DYNAMIC):
    shapes = batch and ({0: batch},)
    torch.export.save(torch.export.export(module, (EXAMPLE,), dynamic_shapes=shapes), path)
    return path


FORMS = {
    "module": lambda m, _: m,
    "softmax": lambda m, _: nn.Sequential(m, nn.Softmax(1)),
    "log softmax": lambda m, _: nn.Sequential(m, nn.LogSoftmax(1)),
    "two outputs": lambda m, _: WithExtras(m),
    "data parallel": lambda m, _: nn.DataParallel(m),
    "onnx": lambda m, f: as_onnx(m, f / "a.onnx"),
    "onnx, fixed batch": lambda m, f: as_onnx(m, f / "a.onnx", dynamic=False),
    "onnx, softmax": lambda m, f: as_onnx(nn.Sequential(m, nn.Softmax(1)), f / "a.onnx"),
    "onnx, channels last": lambda m, f: as_onnx(
        nn.Sequential(ChannelsLast(), m), f / "a.onnx", torch.zeros(4, 16, 16, 3)
    ),
    "pt2": lambda m, f: as_pt2(m, f / "a.pt2"),
    "pt2, fixed batch": lambda m, f: as_pt2(m, f / "a.pt2", None),
    "pt2, bounded batch": lambda m, f: as_pt2(m, f / "a.pt2", torch.export.Dim("n", max=8)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_its_own_results(form, small, photos, hard_photos, tmp_path):
    model, own = FORMS[form](small, tmp_path), own_probabilities(small, hard_photos)
    assert 0.4 < own_accuracy(own) < 1
    result = ferryman.audit(photos, hard_photos, model=model, **STATED)
    assert result.targets[0].accuracy == own_accuracy(own)
    assert result.source.accuracy == own_accuracy(own_probabilities(small, photos))
    assert str(result).startswith(f"Classifier: {result.classifier_name}\n")
    ferryman.predict(hard_photos, model=model, out=tmp_path / "p.csv", **STATED)
    assert_predicts(tmp_path / "p.csv", own)
    features = ferryman.embed(photos, encoder=ferryman.load_network(model, **STATED))
    first = TRANSFORM(transforms.ToPILImage()(ferryman.load_images(photos)[0]))
    np.testing.assert_allclose(
        features.embeddings[0], small.features(first[None])[0].detach(), atol=1e-4
    )


def test_a_transform_replaces_the_other_options(small, hard_photos, tmp_path):
    squash = transforms.Compose([transforms.Resize((16, 16)), *TRANSFORM.transforms[2:]])
    network = ferryman.load_network(small, classes=CLASSES, transform=squash)
    assert not ferryman.predict(hard_photos, model=network, out=tmp_path / "p.csv").warnings
    assert_predicts(tmp_path / "p.csv", own_probabilities(small, hard_photos, squash))
    with pytest.raises(FerrymanError, match="Leave out image_size"):
        ferryman.load_network(small, transform=squash, image_size=16)
    flipping = transforms.Compose([transforms.RandomHorizontalFlip(), TRANSFORM])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        with pytest.raises(FerrymanError, match="is random"):
            ferryman.load_network(small, classes=CLASSES, transform=flipping)


@pytest.mark.parametrize("form", ["module", "onnx"])
@pytest.mark.parametrize("squashed", [False, True])
def test_grey_input_and_a_single_output(form, squashed, hard_photos, tmp_path):
    torch.manual_seed(0)
    module = Small(channels=1, outputs=1).eval()
    grey = transforms.Compose(
        [transforms.Grayscale(), *TRANSFORM.transforms[:3], transforms.Normalize(0.3, 0.1)]
    )
    own = own_probabilities(lambda x: nn.functional.pad(module(x), (1, 0)), hard_photos, grey)
    model = nn.Sequential(module, nn.Sigmoid()) if squashed else module
    model = as_onnx(model, tmp_path / "a.onnx", EXAMPLE[:, :1]) if form == "onnx" else model
    options = {"classes": ["good", "bad"], "image_size": 16, "mean": 0.3, "std": "0.1"}
    ferryman.predict(hard_photos, model=model, out=tmp_path / "p.csv", **options)
    assert_predicts(tmp_path / "p.csv", own, ["good", "bad"])


def test_the_users_module_is_left_as_it_was(photos, other_photos):
    module = Small().double().train()
    before = {key: values.clone() for key, values in module.state_dict().items()}
    ferryman.audit(photos, other_photos, model=module, **STATED)
    assert module.training and module.fc.weight.dtype == torch.float64
    assert all(torch.equal(values, before[key]) for key, values in module.state_dict().items())


def test_what_is_assumed_is_said_and_a_wrong_order_is_noticed(
    small, photos, other_photos, tmp_path
):
    result = ferryman.audit(photos, other_photos, model=small, image_size=16, out=tmp_path)
    preprocessing, order, poor = result.warnings[:3]
    assert "--mean 0.485,0.456,0.406" in preprocessing and "--image-size" not in preprocessing
    assert "'ant', 'bee', 'cat'" in order and "Check the order of its classes" in poor
    page = (tmp_path / "report.html").read_text()
    # The top card is what gets forwarded, so the assumptions must be on it.
    card = page.partition('<section class="verdict')[2].partition("</section>")[0]
    assert "Small" in card and "0.485" in card and "Check the order of its classes" in card


def test_repeated_names_merge_outputs(small, hard_photos, tmp_path):
    names = ["mammal", "insect", "insect"]
    result = ferryman.predict(
        hard_photos, model=small, out=tmp_path / "p.csv", **STATED | {"classes": names}
    )
    own, rows = own_probabilities(small, hard_photos), predictions(tmp_path / "p.csv")
    assert all(rows[image]["label"] == names[own[image].argmax()] for image in own)
    assert list(result.classes) == ["mammal", "insect"] and result.n_novel is None


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("classes.txt", "\ufeffcat\r\nant \r\nbee\r\n\r\n"),
        ("classes.json", '["cat", "ant", "bee"]'),
        ("classes.json", '{"ant": 1, "bee": 2, "cat": 0}'),
        ("classes.json", '{"2": "bee", "0": "cat", "1": "ant"}'),
    ],
)
def test_class_files(small, tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert (
        ferryman.load_network(small, classes=tmp_path / name, image_size=16).class_names == CLASSES
    )


@pytest.mark.slow
def test_the_command_line(small, photos, hard_photos, tmp_path):
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    numbers = [",".join(map(str, each)) for each in (MEAN, STD)]
    done = ferryman_command(
        *("audit", photos, hard_photos, "--model", as_pt2(small, tmp_path / "a.pt2"), "--json"),
        *("--classes", tmp_path / "classes.txt", "--mean", numbers[0], "--std", numbers[1]),
    )
    found = json.loads(done.stdout)
    assert found["classifier_name"] == str(tmp_path / "a.pt2")
    assert found["targets"][0]["accuracy"] == own_accuracy(own_probabilities(small, hard_photos))


def test_an_encoder_gives_the_features_and_the_model_the_labels(small, run, photos, hard_photos):
    own = own_accuracy(own_probabilities(small, hard_photos))
    plain = ferryman.audit(photos, hard_photos, encoder=run).targets[0]
    embedded = [ferryman.embed(each, encoder=run) for each in (photos, hard_photos)]
    for sets, encoder in (((photos, hard_photos), run), (embedded, None)):
        found = ferryman.audit(*sets, model=small, encoder=encoder, **STATED).targets[0]
        assert (found.accuracy, found.mean_shift) == (own, pytest.approx(plain.mean_shift))
    with pytest.raises(FerrymanError, match="classifies images: pass those"):
        ferryman.audit(embedded[0].embeddings, embedded[1].embeddings, model=small, **STATED)


def test_a_model_without_features_needs_an_encoder(run, photos, other_photos):
    colours = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    options = {
        "model": colours,
        "classes": ["ant", "bee", "cat"],
        "image_size": 16,
        "mean": 0,
        "std": 1,
    }
    with pytest.raises(FerrymanError, match="Add an --encoder"):
        ferryman.audit(photos, other_photos, **options)
    assert ferryman.audit(photos, other_photos, encoder=run, **options).targets[0].accuracy == 1


def test_the_sweep_measures_the_model(small, photos, hard_photos):
    result = ferryman.sweep(photos, hard_photos, model=small, corruptions="contrast", **STATED)
    assert result.points[0].accuracy == own_accuracy(own_probabilities(small, hard_photos))
    assert result.points[-1].accuracy < result.points[0].accuracy
    assert str(result).startswith("Classifier: Small")


@pytest.fixture(scope="module")
def resnet():
    torch.manual_seed(0)
    return trained(timm.create_model("test_resnet", num_classes=3))


@pytest.mark.parametrize("saved", ["safetensors", "pth", "checkpoint", "module"])
def test_a_timm_architecture_with_weights(resnet, saved, hard_photos, tmp_path):
    file, weights = tmp_path / f"weights.{saved}", resnet.state_dict()
    if saved == "safetensors":
        save_file(weights, file)
    else:
        wrapped = {"epoch": 3, "state_dict": {f"module.{key}": w for key, w in weights.items()}}
        torch.save(wrapped if saved == "checkpoint" else weights, file)
    model = (
        {"model": resnet} if saved == "module" else {"model": "timm:test_resnet", "weights": file}
    )
    ferryman.predict(hard_photos, out=tmp_path / "p.csv", **model, **STATED)
    assert_predicts(tmp_path / "p.csv", own_probabilities(resnet, hard_photos))


def test_a_timm_folder_states_its_classes_and_preprocessing(resnet, hard_photos, tmp_path):
    timm.models._hub.save_for_hf(
        resnet, tmp_path / "m", {"label_names": CLASSES}, safe_serialization=True
    )
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(resnet))
    for name in (tmp_path / "m", f"timm:local-dir:{tmp_path / 'm'}", f"hf:{tmp_path / 'm'}"):
        assert not ferryman.predict(hard_photos, model=name, out=tmp_path / "p.csv").warnings
        assert_predicts(tmp_path / "p.csv", own_probabilities(resnet, hard_photos, transform))
    assert "pass it as --model" in ferryman.embed(hard_photos, encoder=name).warnings[0]


def test_a_supervised_run_is_a_model(photos, other_photos, run, tmp_path):
    own = ferryman.pretrain(photos, out=tmp_path / "run", method="supervised", steps=30, **TINY)
    encoder, images = ferryman.load_encoder(own), ferryman.load_images(other_photos)
    logits = encoder.project(encoder(torch.tensor(np.stack(list(images))).permute(0, 3, 1, 2)))
    result = ferryman.audit(photos, other_photos, model=own)
    assert result.targets[0].accuracy == (logits.argmax(1).numpy() == images.labels).mean() > 0.6
    with pytest.raises(FerrymanError, match="Pass it as --encoder"):
        ferryman.audit(photos, other_photos, model=run)


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), RidgeClassifier(), SVC(decision_function_shape="ovo")],
    ids=repr,
)
def test_a_scikit_learn_classifier(estimator, named, run, photos, hard_photos):
    source, target = (ferryman.embed(each, encoder=run).data for each in (photos, hard_photos))
    coding = np.array(source.class_names) if named else np.arange(3)
    own = estimator.fit(source.embeddings, coding[source.labels]).score(
        target.embeddings, coding[target.labels]
    )
    assert ferryman.audit(source, target, model=estimator).targets[0].accuracy == own
    assert (
        ferryman.audit(photos, hard_photos, model=estimator, encoder=run).targets[0].accuracy == own
    )


def test_mistakes_name_their_remedy(small, resnet, photos, tmp_path):
    torch.save(resnet.state_dict(), weights := tmp_path / "a.pth")
    torch.save(small, whole := tmp_path / "whole.pth")
    for name in ("broken.onnx", "broken.pt2"):
        (tmp_path / name).write_text("not a network")
    for options, remedy in (
        ({"model": weights}, "timm:ARCHITECTURE --weights"),
        ({"model": "timm:test_resnet", "weights": whole}, "state_dict"),
        ({"model": "timm:test_vit", "weights": weights}, "does not fit timm:test_vit"),
        ({"model": tmp_path / "broken.onnx"}, r"broken.onnx cannot be loaded|optional"),
        ({"model": tmp_path / "broken.pt2"}, "broken.pt2 cannot be read"),
        ({"model": tmp_path / "gone.onnx"}, "does not exist"),
        ({"model": as_pt2(Small(), tmp_path / "training.pt2")}, r"model.eval\(\)"),
        ({"model": small}, "224 × 224 px.*--image-size"),
        ({"model": small, **STATED, "classes": ["a", "b"]}, "scores 3 classes, but 2"),
        ({"model": small, **STATED, "mean": "124,116,104"}, "divide"),
        ({"model": small, **STATED, "std": "1,2"}, "R,G,B"),
        ({"model": LogisticRegression()}, "Fit it"),
        ({"model": 3}, "is of type int"),
    ):
        with pytest.raises(FerrymanError, match=remedy):
            ferryman.predict(photos, out=tmp_path / "p.csv", **options)
    assert not (tmp_path / "p.csv").exists()


def test_pickles_in_a_program_are_never_loaded(small, photos, tmp_path):
    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    clean = io.BytesIO(as_pt2(small, tmp_path / "a.pt2").read_bytes())
    with zipfile.ZipFile(clean) as given, zipfile.ZipFile(tmp_path / "a.pt2", "w") as changed:
        for name in given.namelist():
            content = given.read(name).replace(b'"use_pickle": false', b'"use_pickle": true')
            holds_data = "weight_" in name or "sample_inputs" in name
            changed.writestr(name, pickle.dumps(Marking()) if holds_data else content)
    with pytest.raises(FerrymanError, match="pickled"):
        ferryman.load_network(tmp_path / "a.pt2")
    assert not (tmp_path / "ran").exists()


def test_a_class_that_the_model_lacks_is_named(small, photos, other_photos):
    result = ferryman.audit(
        photos, other_photos, model=small, **STATED | {"classes": ["cats", "ant", "bee"]}
    )
    assert any("never predicts 'cat'" in warning for warning in result.warnings)
    assert result.targets[0].accuracy <= 2 / 3


def test_a_timm_module_is_an_encoder_that_can_be_stored(resnet, photos, tmp_path):
    model = ferryman.fit(photos, encoder=resnet, image_size=16, out=tmp_path / "model")
    assert ferryman.load_encoder(model).width == resnet.num_features
