import json
import shutil

import numpy as np
import pytest
import scipy.linalg
import timm
import torch
import torchvision
from safetensors.numpy import load_file

import ferryman
from ferryman import FerrymanError
from ferryman.classifiers.comparison import compare, gain_interval
from ferryman.encoders.networks import Refiner
from ferryman.encoders.stages import Staged
from ferryman.training.refining import whitening
from ferryman.training.refining.automatic import own_weights
from tests.helpers import (
    ROOT,
    TINY,
    assert_same_weights,
    blobs,
    ferryman_command,
    interrupted_at,
    metrics_of,
    pictures,
)
from tests.networks import STATED


def views_of(n=60, count=4, width=6, seed=0):
    rng = np.random.default_rng(seed)
    means, noise = (
        rng.normal(size=s) @ rng.normal(size=(width, width))
        for s in ((n, 1, width), (n, count, width))
    )
    return (means + noise).astype(np.float32)


def test_without_neighbours_the_closed_form_is_discriminant_analysis(monkeypatch):
    monkeypatch.setattr(whitening, "_ROUNDS", 0)
    monkeypatch.setattr(whitening, "_SHRINKAGE", 0)
    views = views_of()
    centre, axes = whitening.fit_whitening(views, [2, 4])
    within = np.mean([np.cov(image.T, bias=True) for image in views], axis=0)
    between = np.cov(views.mean(axis=1).T, bias=True)
    wanted = scipy.linalg.eigh(between, within)[1][:, ::-1]
    np.testing.assert_allclose(np.abs(axes), np.abs(wanted), rtol=0.02, atol=2e-3)
    np.testing.assert_allclose(axes.T @ within @ axes, np.eye(6), atol=0.01)
    np.testing.assert_allclose(centre, views.mean(axis=(0, 1)), atol=1e-5)


def test_it_ignores_each_parts_scale_and_offset_and_dead_channels():
    views = np.concatenate([views_of(), np.zeros((60, 4, 2), np.float32)], axis=2)
    moved = (views * [9, 9, 0.1, 0.1, 0.1, 0.1, 1, 1] + np.arange(8)).astype(np.float32)
    grams = []
    for each in (views, moved):
        centre, axes = whitening.fit_whitening(each, [2, 4, 2])
        points = (each[:, 0] - centre) @ axes
        grams.append(points @ points.T)
    np.testing.assert_allclose(*grams, atol=0.01 * np.abs(grams[0]).max())


def test_what_the_views_change_is_toned_down():
    rng = np.random.default_rng(0)
    content, nuisance = rng.normal(size=(200, 1, 1)).repeat(5, axis=1), rng.normal(size=(200, 5, 3))
    _, axes = whitening.fit_whitening(
        np.concatenate([content, nuisance], axis=2).astype(np.float32), [4]
    )
    assert abs(axes[0, 0]) > 10 * np.abs(axes[1:, 0]).max()


def familiarity_at(explained):
    first, rest = np.random.default_rng(0).normal(size=(2, 400, 16))
    own = explained**0.5 * first + (1 - explained) ** 0.5 * rest
    return whitening.familiarity(np.c_[own, 9 * first + 3, own], [16, 8, 8, 16])


def test_familiarity_fades_without_a_jump_as_the_first_stage_explains_more():
    found = np.array([familiarity_at(each) for each in np.arange(0.15, 0.56, 0.01)])
    assert (found[0], found[-1]) == (1, 0)
    assert np.diff(found).min() > -0.15 and np.diff(found).max() <= 0


def test_a_sample_of_identical_images_is_not_familiar():
    assert whitening.familiarity(np.ones((400, 48), np.float32), [16, 8, 8, 16]) == 0


@pytest.mark.parametrize(
    ("familiar", "weights"),
    [(0, [0.8, 2.5]), (0.1, [0.9, 2.5]), (0.5, [1.41, 0.8, 2.5]), (1, [2.5, 0.8])],
)
def test_the_first_weight_follows_the_familiarity(familiar, weights):
    assert own_weights(familiar) == weights


@pytest.mark.parametrize(
    ("build", "size", "taps"),
    [
        (
            lambda: timm.create_model("resnet18", num_classes=0),
            64,
            [f"layer{i}" for i in (1, 2, 3, 4)],
        ),
        (
            lambda: timm.create_model("test_vit", num_classes=0, img_size=64),
            64,
            ["blocks.1", "blocks.3", "blocks.5"],
        ),
        (
            lambda: timm.create_model("test_convnext", num_classes=0),
            64,
            ["stages.0", "stages.1", "stages.2", "norm_pre"],
        ),
        (
            lambda: timm.create_model(
                "swin_tiny_patch4_window7_224", num_classes=0, embed_dim=24, depths=(1,) * 4
            ),
            224,
            ["layers.0", "layers.1", "layers.2", "norm"],
        ),
        (
            lambda: torchvision.models.VisionTransformer(32, 8, 3, 2, 16, 16),
            32,
            [f"encoder.layers.encoder_layer_{i}" for i in range(3)],
        ),
    ],
    ids=["resnet", "vit", "convnext", "swin", "torchvision's vit"],
)
def test_stages_are_found_in_any_kind_of_network(build, size, taps):
    network, images = build().eval(), torch.rand(3, 3, size, size)
    staged = Staged.around(network, size)
    assert staged.layers == taps
    parts = staged.parts(images)
    assert torch.equal(parts[0], network(images)) and parts[1].shape == parts[2].shape
    torch.testing.assert_close(staged(images[:1]), staged(images)[:1], atol=1e-4, rtol=1e-3)


def test_a_stages_summary_is_its_mean_and_deviation():
    network, images = timm.create_model("resnet18", num_classes=0).eval(), torch.rand(2, 3, 64, 64)
    first = network.forward_intermediates(images, indices=[1], intermediates_only=True)[0]
    parts = Staged.around(network, 64).parts(images)
    assert [part.shape[1] for part in parts] == [512, 64, 64, 128, 128, 256, 256]
    torch.testing.assert_close(parts[1], first.mean(dim=(2, 3)))
    torch.testing.assert_close(parts[2], first.std(dim=(2, 3), correction=0), atol=1e-5, rtol=1e-4)


@pytest.fixture(scope="module")
def better(tmp_path_factory, run):
    return ferryman.refine(
        pictures(120)[0], encoder=run, out=tmp_path_factory.mktemp("better"), dim=8
    )


def test_the_run_is_an_ordinary_encoder(better, run, photos, other_photos, tmp_path):
    origin = json.loads((better.out / "encoder.json").read_text())
    assert (origin["init"], origin["init_origin"]["init"]) == (str(run), "random")
    ours, theirs = (load_file(each / "encoder.safetensors") for each in (better.out, run))
    assert (ours["backbone.network.0.weight"] == theirs["backbone.0.weight"]).all()
    assert ferryman.embed(photos, encoder=better).dim == better.dim
    assert ferryman.embed(photos, encoder=better, layer="head").dim == 8
    model = ferryman.fit(photos, encoder=better, out=tmp_path / "model")
    assert ferryman.audit(photos, other_photos, model=model).targets[0].accuracy > 0.9
    for name in ("a.pt2", "a.onnx"):
        assert ferryman.export(model, out=tmp_path / name).difference < 1e-3
    further = ferryman.pretrain(
        photos, out=tmp_path / "further", init=better, steps=1, batch_size=8
    )
    assert ferryman.embed(photos, encoder=further).dim == better.dim
    again = ferryman.refine(photos, encoder=better, out=tmp_path / "again")
    assert "already been refined" in again.warnings[0]
    losses = [row["loss"] for row in metrics_of(better.out)]
    assert np.mean(losses[-5:]) < losses[0] and not (better.out / ".ferryman-views").exists()


def test_the_critic_can_be_its_matcher(run, photos, tmp_path, monkeypatch):
    monkeypatch.setattr("ferryman.training.refining.fitting._STEPS", (20, 20))
    ferryman.refine(photos, encoder=run, out=tmp_path / "a", matcher="critic")
    ferryman.refine(photos, encoder=run, out=tmp_path / "b", matcher="transport")
    assert metrics_of(tmp_path / "a")[-1]["match"] != metrics_of(tmp_path / "b")[-1]["match"]


def test_a_users_module_is_refined_and_an_exported_graph_has_no_stages(
    small, run, photos, tmp_path
):
    network = ferryman.load_network(small, **STATED)
    result = ferryman.refine(photos, encoder=network, out=tmp_path / "own")
    assert result.init == "Small's own" and not any("No stage" in each for each in result.warnings)
    own = ferryman.embed(photos, encoder=network).embeddings
    kept = ferryman.embed(photos, encoder=result).embeddings[:, : own.shape[1]]
    np.testing.assert_allclose(kept, own, atol=1e-4)
    graph = ferryman.export(run, out=tmp_path / "a.pt2").out
    result = ferryman.refine(photos, encoder=graph, out=tmp_path / "graph")
    assert (
        "No stage inside" in result.warnings[0] and ferryman.embed(photos, encoder=result).n == 36
    )


@pytest.mark.parametrize("family", ["dinov2", "resnet", "segformer"])
def test_a_hugging_face_encoder_is_refined(family, photos, tmp_path):
    pytest.importorskip("transformers")
    from tests.embedding.test_hub_models import saved

    saved(tmp_path / "m", family)
    result = ferryman.refine(photos, encoder=f"hf:{tmp_path / 'm'}", out=tmp_path / "run")
    shutil.rmtree(tmp_path / "m")
    assert ferryman.load_encoder(result).backbone.layers
    assert ferryman.export(result, out=tmp_path / "a.pt2").difference < 1e-4
    with pytest.raises(FerrymanError, match="cannot store what `refine` added"):
        ferryman.export(result, out=tmp_path / "out", format="hf")


def test_labels_measure_the_gain_but_do_not_affect_the_weights(run, tmp_path):
    pixels, labels = pictures(60)
    results = [
        ferryman.refine(pixels, labels=each, encoder=run, out=tmp_path / str(i))
        for i, each in enumerate((labels, (labels + 1) % 3))
    ]
    assert results[0].comparison.n == 60 and "Cross-validated on 60 labelled" in str(results[0])
    assert_same_weights(results[0].out, results[1].out)
    assert (
        ferryman.refine((pixels, labels), encoder=run, out=tmp_path / "unasked").comparison is None
    )


def test_the_original_is_kept_where_it_is_better(run, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Refiner, "applied", lambda _, x: np.random.default_rng(0).normal(size=(len(x), 9))
    )
    pixels, labels = pictures(60)
    result = ferryman.refine(pixels, labels=labels, encoder=run, out=tmp_path)
    assert result.kept == "original" and "made the encoder worse" in str(result)
    assert ferryman.load_encoder(result).fingerprint() == ferryman.load_encoder(run).fingerprint()


def test_the_comparison_sees_a_real_gain_and_no_imagined_one():
    (noisy, labels), (clean, _) = blobs(noise=6), blobs(noise=0.5)
    few = np.where(np.arange(len(labels)) < 40, labels, -1)
    gain, same = compare(noisy, clean, few, 0), compare(noisy, noisy, few, 0)
    assert 0 < gain.low < gain.after - gain.before < gain.high and same.low < 0 < same.high
    rng = np.random.default_rng(0)
    for n in (6, 20, 100):
        samples = rng.choice([-1.0, 0, 1], (500, n), p=[0.05, 0.8, 0.15])
        assert np.mean([low <= 0.1 <= high for low, high in map(gain_interval, samples)]) > 0.93


def test_the_views_follow_the_images(run, tmp_path):
    noise = np.random.default_rng(0).integers(256, size=(200, 16, 16, 3), dtype=np.uint8)
    skies = (noise // 4 + np.linspace(190, 0, 16)[:, None, None]).astype(np.uint8)
    options = {"encoder": run, "out": tmp_path, "overwrite": True, "method": "whitening"}
    assert [ferryman.refine(each, **options).views for each in (noise, skies)] == [
        "overhead",
        "natural",
    ]
    assert "--views overhead may" in ferryman.refine(noise, views="natural", **options).warnings[0]
    assert "--views natural may" in ferryman.refine(skies, views="overhead", **options).warnings[0]


def test_it_embeds_the_images_at_most_six_times_and_only_a_sample_of_many(
    run, tmp_path, monkeypatch
):
    seen, real = [], Staged.forward
    monkeypatch.setattr(Staged, "forward", lambda self, x: seen.append(len(x)) or real(self, x))
    monkeypatch.setattr("ferryman.training.refining.views.MOST_IMAGES", 150)
    result = ferryman.refine(pictures(400)[0], encoder=run, out=tmp_path)
    assert result.n == 150 and sum(seen) <= 6 * 150 and "150 of the 400" in result.warnings[0]


def test_only_some_of_many_images_get_views_and_all_are_learnt_from(run, tmp_path, monkeypatch):
    seen, real = [], Staged.forward
    monkeypatch.setattr(Staged, "forward", lambda self, x: seen.append(len(x)) or real(self, x))
    monkeypatch.setattr("ferryman.training.refining.views._FEWEST_VIEWED", 20)
    monkeypatch.setattr("ferryman.training.refining.views.MOST_ROTATED", 100)
    monkeypatch.setattr("ferryman.training.refining.fitting._STEPS", (20, 20))
    pixels, labels = pictures(600)
    result = ferryman.refine(pixels, labels=labels, encoder=run, out=tmp_path)
    assert result.n == 600 and result.method == "dm" and sum(seen) < 2 * 600
    assert result.comparison.n == 600 and result.comparison.after > 0.9
    centre = ferryman.load_encoder(tmp_path).refiner.centre
    own = ferryman.embed(pixels, encoder=run).embeddings
    np.testing.assert_allclose(centre[: own.shape[1]], own.mean(axis=0), atol=1e-4)


@pytest.mark.slow
def test_an_interrupted_run_resumes_with_its_own_options(run, tmp_path):
    np.save(data := tmp_path / "a.npy", pictures(2500)[0])
    options = {"encoder": run, "method": "whitening", "views": "upright", "seed": 4}
    whole = ferryman.refine(data, out=tmp_path / "whole", **options).out
    with interrupted_at(1524):
        ferryman.refine(data, out=tmp_path / "cut", **options)
    with pytest.raises(FerrymanError, match="--seed was 4 and is now 5"):
        ferryman.refine(data, out=tmp_path / "cut", resume=True, seed=5)
    with pytest.raises(FerrymanError, match="only that command"):
        ferryman.pretrain(data, out=tmp_path / "cut", resume=True, **TINY)
    resumed = ferryman.refine(data, out=tmp_path / "cut", resume=True)
    assert "at image 1,524" in resumed.warnings[-1]
    assert_same_weights(whole, tmp_path / "cut")
    done = ferryman_command("refine", data, "--out", tmp_path / "cut", "--resume", "--json")
    assert json.loads(done.stdout)["seconds"] == resumed.seconds
    hurried = ferryman.refine(data, out=tmp_path / "hurried", minutes=0, **options)
    assert hurried.n == 1024 and "There was time for only 1,024" in hurried.warnings[-1]


def test_a_refinement_stored_before_the_resize_option_resumes_with_the_crop(tmp_path):
    shutil.copy(ROOT / "tests/fixtures/runs-1/refined/refinement.json", tmp_path)
    options = {"out": tmp_path, "resume": True}
    assert ferryman.refine(pictures(), **options, resize="crop", minutes=1).dim == 28
    with pytest.raises(FerrymanError, match="--resize was crop and is now whole"):
        ferryman.refine(pictures(), **options, resize="whole")


def test_bad_input_is_named(run, photos, tmp_path):
    pixels, labels = pictures(40)
    options = {"encoder": run, "out": tmp_path / "run", "overwrite": True}
    for given, said in (
        (labels * 0, "only the class '0'"),
        ([0, 1, 2] + [-1] * 37, "No class has two"),
    ):
        result = ferryman.refine(pixels, labels=given, **options)
        assert "too few to train a head" in result.warnings[0] and said in result.warnings[1]
    before = (tmp_path / "run/encoder.safetensors").read_bytes()
    for data, more, reason in (
        (pixels[:9], {}, "9 usable images, which is too few"),
        (pixels, {"overwrite": False}, "--overwrite"),
        (pixels, {"method": "whitening", "dim": 8}, "trains no head"),
        (pixels, {"out": run}, "also an input"),
        (ferryman.embed(photos, encoder=run), {}, "images are needed"),
        (pixels * 0, {}, "have the same embedding|are all the same"),
    ):
        with pytest.raises(FerrymanError, match=reason):
            ferryman.refine(data, **options | more)
    assert (tmp_path / "run/encoder.safetensors").read_bytes() == before
