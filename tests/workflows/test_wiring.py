"""Options that one input or a model already settles need not be repeated."""

import shutil
import subprocess
import sys

import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.embeddings import from_arrays
from ferryman.drift.auditor import audit_target
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.reference import Reference
from tests.helpers import TINY, blobs, class_files, pictures, write_files


def test_the_size_and_layer_come_from_the_file_and_then_from_the_model(
    run, photos, other_photos, tmp_path
):
    file = ferryman.embed(
        photos, encoder=run, out=tmp_path / "a.npz", image_size=24, layer="head"
    ).out
    whole = ferryman.fit(file, encoder=run, out=tmp_path / "whole")
    bare = ferryman.fit(file, out=tmp_path / "bare")
    first = ferryman.audit(photos, other_photos, model=whole).targets[0]
    second = ferryman.audit(photos, other_photos, model=bare, encoder=run).targets[0]
    assert (first.accuracy, first.mean_shift) == (second.accuracy, second.mean_shift)
    assert str(photos) not in (bare.out / "model.json").read_text()


def test_latent_images_claims_no_classifier(run, photos, other_photos, tmp_path):
    model = ferryman.fit(photos, encoder=run, out=tmp_path / "model")
    result = ferryman.audit(photos, other_photos, model=model, latent="images")
    assert result.classifier == "none" and "is not audited" in result.warnings[0]


@pytest.mark.parametrize("suffix", [".npz", ".parquet"])
def test_embedding_files_find_their_images_unless_those_changed(suffix, run, photos, tmp_path):
    write_files(tmp_path / "before/field", class_files(*pictures(30, seed=3)))
    ferryman.embed(tmp_path / "before/field", encoder=run, out=tmp_path / f"before/field{suffix}")
    after, source = tmp_path / "after", ferryman.embed(photos, encoder=run)
    file = (tmp_path / "before").rename(after) / f"field{suffix}"
    ferryman.audit(source, file, out=tmp_path)
    assert "<img" in (tmp_path / "report.html").read_text()
    ferryman.select(file, budget=4, pictures=tmp_path / "pictures")
    assert len(list((tmp_path / "pictures").iterdir())) == 4

    shutil.rmtree(after / "field")
    write_files(after / "field", class_files(*pictures(30, seed=4)))
    assert "have changed" in ferryman.audit(source, file, out=tmp_path).warnings[-1]
    assert "<img" not in (tmp_path / "report.html").read_text()
    with pytest.raises(FerrymanError, match="--pictures needs images"):
        ferryman.select(file, budget=4, pictures=tmp_path / "pictures")


def test_one_input_may_have_the_label_column_and_others_none(run, photos, tmp_path):
    files = {name.partition("/")[2]: content for name, content in class_files(*pictures()).items()}
    rows = "".join(f"{name},{i % 2},{i % 3}\n" for i, name in enumerate(files))
    data = write_files(tmp_path / "data", files | {"metadata.csv": "file_name,kind,grade\n" + rows})
    options = {"label_column": "grade", "method": "supervised", "steps": 1, **TINY}
    model = ferryman.pretrain(data, photos, out=tmp_path / "run", **options)
    assert len(ferryman.select(data, encoder=run, budget=2, label_column="grade").ids) == 2
    for column in ("grade", None):
        result = ferryman.predict(data, model=model, out=tmp_path / "p.csv", label_column=column)
        assert list(result.classes) == ["0", "1", "2", "ant", "bee", "cat"]


def test_a_reference_serves_each_target_as_if_it_were_the_only_one():
    def named(points, labels):
        return from_arrays({"embeddings": points, "labels": labels}, "data")

    points, labels = blobs(seed=1, shift=1)
    plain, novel = (
        fair_sample(named(points, each), None, None)
        for each in (labels, labels + (labels == 1) * 40)
    )
    used, fresh = (Reference(named(*blobs()), uses_logits=False) for _ in range(2))
    assert audit_target(used, novel).classes[-1].status == "novel"
    again, alone = (audit_target(each, plain) for each in (used, fresh))
    assert (again.classes, again.estimate, again.hinge) == (
        alone.classes,
        alone.estimate,
        alone.hinge,
    )


def test_a_library_call_leaves_the_process_as_it_was(photos, tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(hidden_sizes=[8], depths=[1])
    transformers.ResNetModel(config).save_pretrained(tmp_path / "m")
    transformers.ViTImageProcessor(size=16).save_pretrained(tmp_path / "m")
    script = f"""
import logging, os, warnings, huggingface_hub.constants as hub, torch, transformers
from PIL import Image
import ferryman, ferryman.core.allocator, torch._dynamo

def state():
    log, settings = transformers.logging, (torch.backends.cudnn.benchmark, torch.get_num_threads())
    return [Image.MAX_IMAGE_PIXELS, hub.HF_HUB_OFFLINE, log.get_verbosity(), settings,
            log.is_progress_bar_enabled(), os.environ.get("GLOO_SOCKET_IFNAME"),
            torch.get_rng_state().tolist(), logging.getLogger("ferryman").handlers[:]]

ferryman.core.allocator.keep_freed_memory = None
before = state()
run = ferryman.pretrain({str(photos)!r}, out="run", init="hf:m", steps=1, batch_size=8)
ferryman.embed({str(photos)!r}, encoder=run)
ferryman.export(run, out="a.pt2")
assert state() == before
"""
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
