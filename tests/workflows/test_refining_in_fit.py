"""`fit --refine`: what it chooses, what it costs, and what the other verbs make of its model."""

import json

import numpy as np
import pytest
import timm
from PIL import Image

import ferryman
from ferryman import FerrymanError
from ferryman.classifiers.comparison import best_of
from ferryman.core.embeddings import from_arrays
from ferryman.encoders.encoder import Encoder
from ferryman.training.refining import automatic
from tests.helpers import blobs, class_files, ferryman_command, pictures, write_files


def faint(n, seed=0):
    """Stripes in so much noise that a classifier errs."""
    pixels, labels = pictures(n, seed=seed)
    noise = np.random.default_rng(seed).normal(100, 45, pixels.shape)
    return (0.12 * pixels + noise).clip(0, 255).astype(np.uint8), labels


PIXELS, TRUTH = faint(300)
FEW = np.where(np.arange(300) < 15, TRUTH, -1)


@pytest.fixture(scope="module")
def fitted(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("fitted")
    return ferryman.fit((PIXELS, TRUTH), encoder=run, refine="on", out=out)


@pytest.fixture
def passes(monkeypatch):
    seen, real = [], Encoder.forward
    monkeypatch.setattr(Encoder, "forward", lambda self, x: seen.append(len(x)) or real(self, x))
    return seen


@pytest.fixture
def published(tmp_path):
    network = timm.create_model("test_resnet")
    network.pretrained_cfg |= {"input_size": (3, 32, 32), "test_input_size": None}
    timm.models.save_for_hf(network, tmp_path / "net", safe_serialization=True)
    return f"timm:local-dir:{tmp_path / 'net'}"


def test_with_no_option_it_refines_and_errs_less(run, tmp_path):
    auto, off = (
        ferryman.fit((PIXELS, FEW), encoder=run, out=tmp_path / str(len(more)), **more)
        for more in ({}, {"refine": "off"})
    )
    assert off.encoder is None and "refined on your images" in str(auto)
    assert (auto.encoder.image_size, auto.encoder.reason) == (16, None)
    better, worse = (ferryman.predict(faint(600, 1), model=m).accuracy for m in (auto, off))
    assert better > worse + 0.05


def test_it_takes_under_two_passes_and_later_commands_take_none(published, tmp_path, passes):
    options = {"encoder": published, "out": tmp_path / "model", "overwrite": True}
    model = ferryman.fit((PIXELS, FEW), refine="on", **options)
    # Writing the ONNX graph takes two passes of one input, whatever the number of images.
    assert 300 < sum(passes) - 2 <= 1.8 * 300
    passes.clear()
    ferryman.predict(PIXELS, model=model)
    cached = ferryman.embed(PIXELS, encoder=published).embeddings
    assert not passes
    ferryman.fit((PIXELS, TRUTH), **options)
    assert passes == [1, 1]
    assert "refinement" in [each.kind for each in ferryman.cache("list").entries]
    fresh = ferryman.embed(PIXELS, encoder=published, cache=False).embeddings
    np.testing.assert_allclose(cached, fresh, atol=1e-4)


def test_neither_the_cache_nor_the_labels_change_the_whitening(run, tmp_path):
    axes = [
        ferryman.load_encoder(
            ferryman.fit((PIXELS, y), encoder=run, refine="on", out=tmp_path / str(on), cache=on)
        ).refiner.axes
        for y, on in ((FEW, True), (TRUTH[::-1], False))
    ]
    np.testing.assert_allclose(*axes, atol=1e-3)


@pytest.mark.parametrize(("weight", "most"), [(2.5, 10_000), (None, 10_000), (2.5, 120)])
def test_the_stored_encoder_gives_what_was_fitted_on(
    published, tmp_path, monkeypatch, weight, most
):
    monkeypatch.setattr(automatic.Candidates, "best", lambda *_: weight)
    monkeypatch.setattr(automatic, "MOST_IMAGES", most)
    model = ferryman.fit(
        (PIXELS, TRUTH), unlabelled=faint(50, 1)[0], encoder=published, out=tmp_path / "m"
    )
    again = ferryman.embed((PIXELS, TRUTH), encoder=model, cache=False)
    loaded = ferryman.load_model(model)
    assert again.data.meta["fingerprint"] == loaded.meta["fingerprint"] and model.n_unlabelled == 50
    assert (loaded.record.recall(again.embeddings) >= 0).all()
    refitted = ferryman.fit(
        again, unlabelled=ferryman.embed(faint(50, 1)[0], encoder=model), out=tmp_path / "b"
    )
    expected = ferryman.load_model(refitted).predict(again).probabilities
    np.testing.assert_allclose(loaded.predict(PIXELS).probabilities, expected, atol=0.02)
    assert ("favour the original" in str(model)) == (weight is None)


def test_labels_choose_among_embeddings():
    (noisy, labels), (clean, _) = blobs(noise=5), blobs(noise=1.5)
    few = np.where(np.arange(300) < 20, labels, -1)
    noisy, clean = (from_arrays({"embeddings": x, "labels": few}, "") for x in (noisy, clean))
    orders = ([noisy, clean], [clean, noisy], [noisy, noisy])
    assert [best_of(each, None, 0) for each in orders] == [1, 0, 0]


def test_large_images_are_seen_larger_unless_a_size_is_given(published, tmp_path):
    large = np.stack([np.asarray(Image.fromarray(x).resize((60, 24))) for x in PIXELS[:120]])
    sizes = [
        ferryman.fit((x, FEW[:120]), encoder=published, out=tmp_path / "m", overwrite=True, **more)
        for x, more in ((PIXELS[:120], {}), (large, {"image_size": 24}), (large, {}))
    ]
    assert [each.encoder.image_size for each in sizes] == [32, 24, 40]
    assert ferryman.load_encoder(sizes[-1]).preprocessing.image_size == 40


def test_it_says_why_it_does_not_refine(run, fitted, tmp_path):
    options = {"encoder": run, "out": tmp_path / "m", "overwrite": True}
    for n, more, reason in (
        (60, {}, "you have 60 images"),
        (300, {"layer": "head"}, "--layer head"),
        (300, {"probe": "linear"}, "--probe was given"),
        (300, {"source": pictures(30)}, "--source was given"),
    ):
        assert reason in str(ferryman.fit((PIXELS[:n], FEW[:n]), **options | more).encoder)
    assert ferryman.fit((PIXELS, FEW), **options | {"encoder": fitted}).encoder is None
    for more in ({"source": pictures(30)}, {"probe": "augmented-mean"}):
        assert ferryman.fit((PIXELS, FEW), refine="on", **options | more).encoder.views
    for data, more, reason in (
        (ferryman.embed((PIXELS, FEW), encoder=run), {}, "holds embeddings"),
        ((PIXELS[:20], FEW[:20]), {}, "too few to learn from"),
        ((PIXELS, FEW), {"encoder": fitted}, "refined already"),
        (PIXELS, {"normal": "good"}, "does not apply to the task 'defects'"),
        ((PIXELS * 0, FEW), {}, "all identical"),
    ):
        with pytest.raises(FerrymanError, match=reason):
            ferryman.fit(data, refine="on", **options | more)


def test_an_encoder_that_cannot_be_refined_is_used_as_it_is(run, tmp_path):
    pytest.importorskip("onnxruntime")
    options = {"encoder": ferryman.export(run, out=tmp_path / "a.onnx").out, "out": tmp_path / "m"}
    with pytest.raises(FerrymanError, match="cannot be refined"):
        ferryman.fit((PIXELS, TRUTH), refine="on", **options)
    assert "cannot be read or stored" in ferryman.fit((PIXELS, TRUTH), **options).encoder.reason


def test_new_images_of_the_same_kind_raise_no_alarm(fitted, tmp_path):
    """The refined values of the training images differ from those of new ones."""
    new, truth = faint(300, seed=5)
    (found,) = ferryman.audit((PIXELS, TRUTH), new, model=fitted).targets
    true = ferryman.predict((new, truth), model=fitted).accuracy
    assert found.estimate.low <= true <= found.estimate.high and not found.novel_share
    assert found.estimate.high - found.estimate.low < 0.2
    model = ferryman.load_model(fitted)
    assert model.predict(new).novel.mean() < 0.1 < 0.9 < model.predict(new * 0 + 255).novel.mean()
    ferryman.monitor.start((PIXELS, TRUTH), model=fitted, out=tmp_path / "w")
    for batch in (new[:150], ferryman.embed(new[150:], encoder=fitted)):
        assert not ferryman.monitor.add(tmp_path / "w", batch).alert


def test_it_can_be_swept_and_exported(fitted, tmp_path):
    swept = ferryman.sweep(
        (PIXELS, TRUTH), faint(60, 2), model=fitted, corruptions="contrast", severities="5"
    )
    assert swept.points[0].accuracy > 0.6
    runtime, mixed = (
        pytest.importorskip("onnxruntime"),
        np.concatenate([PIXELS[:4], PIXELS[:2] * 0]),
    )
    session = runtime.InferenceSession(ferryman.export(fitted, out=tmp_path / "a.onnx").out)
    probabilities, novel, _ = session.run(
        None, {"images": np.float32(mixed.transpose(0, 3, 1, 2) / 255)}
    )
    expected = ferryman.load_model(fitted).predict(mixed)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=1e-3)
    assert novel.tolist() == expected.novel.tolist() and novel[-1]


def test_unrefined_embeddings_lead_back_to_their_images(fitted, run, tmp_path):
    folder = write_files(tmp_path / "new", class_files(*faint(30, 3), names="012"))
    file = ferryman.embed(folder, encoder=run, out=tmp_path / "new.npz").out
    by_images, by_file = (ferryman.predict(each, model=fitted) for each in (folder, file))
    assert by_file.predictions.labels == by_images.predictions.labels and by_file.accuracy
    with pytest.raises(FerrymanError, match="--refine off"):
        ferryman.predict(ferryman.embed(PIXELS, encoder=run).embeddings, model=fitted)


def test_every_band_and_a_users_own_module_are_refined(run, small, tmp_path):
    from tests.networks import STATED

    five = np.concatenate([PIXELS, PIXELS[..., :2][::-1]], axis=3)
    for x, encoder in ((five, run), (PIXELS, ferryman.load_network(small, **STATED))):
        model = ferryman.fit((x, TRUTH), encoder=encoder, out=tmp_path, overwrite=True, refine="on")
        stored, in_memory = ferryman.predict(x, model=model), ferryman.load_model(model).predict(x)
        assert stored.predictions.labels == in_memory.labels
        assert np.mean(np.array(in_memory.labels, int) == TRUTH) > 0.7


@pytest.mark.slow
def test_the_command_skips_what_it_cannot_read(run, tmp_path):
    folder = write_files(tmp_path / "a", class_files(PIXELS, TRUTH) | {"ant/broken.png": b"no"})
    options = "--encoder", run, "--out", tmp_path / "m", "--skip-unreadable", "--json"
    found = json.loads(ferryman_command("fit", folder, *options).stdout)
    assert found["n_labelled"] == 300 and found["encoder"]["image_size"] == 16
