"""No verb replaces work unasked, and each replaces what it wrote itself."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.embedding_files import claim_embeddings, load_embeddings, save_embeddings
from ferryman.core.embeddings import from_arrays
from ferryman.embedding.store import DiskStore, store_beside
from ferryman.models.export.overwriting import claim_export
from tests.helpers import ROOT, TINY, blobs, encoded, pictures, write_files

MINE = '{"format": 1, "mine": true}'
PICTURE = encoded(pictures(1)[0][0])


@pytest.fixture(autouse=True)
def _released_files(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/fixtures/format-1", tmp_path / "here"))
    shutil.copytree(ROOT / "tests/fixtures/monitor-1/watch", "watch")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(call, message, **options):
    before = contents()
    with pytest.raises(FerrymanError, match=message) as refusal:
        call(**options)
    assert refusal.value.exit_status == 2 and contents() == before


def predict(**options):
    return ferryman.predict("embeddings.npz", model="model", **options)


def select(**options):
    return ferryman.select("embeddings.npz", budget=2, **options)


def fit(**options):
    return ferryman.fit("embeddings.npz", probe="mean", **options)


def audit(**options):
    return ferryman.audit("embeddings.npz", "shifted.npz", **options)


def embed(**options):
    return ferryman.embed("images.npz", encoder="run", **options)


def sweep(**options):
    few = {"corruptions": "contrast", "severities": "1"}
    return ferryman.sweep("images.npz", "images.npz", encoder="run", **few, **options)


def show(**options):
    return ferryman.monitor.show("watch", **options)


def start(**options):
    return ferryman.monitor.start("embeddings.npz", **options)


@pytest.mark.parametrize(
    ("call", "options", "work"),
    [
        (predict, {"out": "x.csv"}, {"x.csv": "id,label\n0,mine\n"}),
        (select, {"out": "x.csv"}, {"x.csv": "id,label\n0,\n1,mine\n"}),
        (select, {"out": "x.csv"}, {"x.csv.training.json": MINE}),
        (fit, {"out": "x"}, {"x/model.json": MINE}),
        (audit, {"out": "x"}, {"x/report.html": "<title>Will it work over there?</title>"}),
        (embed, {"out": "x.npz"}, {"x.npz": "mine"}),
        (sweep, {"out": "x"}, {"x/sweep.png": PICTURE}),
        (show, {"out": "x.html"}, {"x.html": "<html>"}),
        (show, {"prometheus": "x.prom"}, {"x.prom": "# HELP up\n"}),
    ],
)
def test_work_is_replaced_only_on_request_and_own_output_always(call, options, work):
    write_files(Path(), work)
    assert_refused(call, "would be lost.*--overwrite", **options)
    call(**options, overwrite=True)
    (name,) = work
    assert Path(name).read_bytes() not in (work[name], str(work[name]).encode())
    call(**options)


@pytest.mark.parametrize(
    ("call", "content"),
    [
        (predict, "id,label,confidence,novel,checked\n0,ant,0.9,false,yes\n"),
        (predict, "id,label,confidence,novel\n0,ant,0.9,false,yes\n"),
        (predict, "id,label,confidence,novel\n0,ant,0.9,false\n1,bee,,\n"),
        (select, "id,label,note\n0,,\n"),
        (select, "id\n0\n"),
        (select, "id,label,confidence,novel\n0,ant,0.9,false\n"),
    ],
)
def test_a_table_that_someone_has_added_to_is_work(call, content):
    Path("x.csv").write_text(content)
    assert_refused(call, "--overwrite", out="x.csv")


def test_empty_files_and_what_a_release_wrote_are_replaced():
    Path("empty.csv").touch()
    before = contents()
    for name in ("empty.csv", "predictions.csv"):
        assert predict(out=name, limit=5).n == 5
    for name in ("embeddings.npz", "embeddings.parquet"):
        claim_embeddings(Path(name), False, [])
    fit(out="model", limit=12)
    audit(out="audit")
    show()
    for name in ("predictions.csv", "model/classifier.safetensors", "audit/audit.json"):
        assert Path(name).read_bytes() != before[Path(name)]


def test_images_and_embeddings_of_the_users_own_making_are_work():
    np.savez("own.npz", embeddings=blobs()[0])
    np.savez("added.npz", **np.load("embeddings.npz"), notes=[1])
    shutil.copy("images.npz", "more.npz")
    for name in ("own.npz", "added.npz", "more.npz"):
        assert_refused(embed, "--overwrite", out=name)


@pytest.mark.parametrize(
    ("call", "options"),
    [
        (predict, {"out": "model/model.json"}),
        (predict, {"out": "embeddings.npz"}),
        (predict, {"out": "predictions.csv", "labels": "predictions.csv"}),
        (select, {"out": "predictions.csv", "labels": "./predictions.csv"}),
        (embed, {"out": "images.npz"}),
        (audit, {"out": "audit", "target_labels": ["audit/novelty.csv"]}),
        (start, {"out": "watch", "model": "watch/model"}),
    ],
)
def test_an_input_is_never_replaced(call, options):
    assert_refused(call, "input", **options, overwrite=True)


def test_an_encoder_may_be_built_on_in_its_own_folder():
    assert fit(out="model", encoder="model").out == Path("model")
    again = ferryman.pretrain("images.npz", init="run", out="run", steps=1, overwrite=True)
    assert again.init == "run"


def test_the_users_files_in_a_folder_are_kept():
    for name in ("x", "y", "z"):
        write_files(Path(name), {"notes.txt": "mine"})
    for call, name in ((fit, "x"), (start, "y")):
        assert_refused(call, "notes.txt.*--overwrite", out=name)
        call(out=name, overwrite=True)
    audit(out="z")
    assert {Path(name, "notes.txt").read_text() for name in "xyz"} == {"mine"}


def test_a_monitor_starts_anew_only_on_request():
    assert_refused(start, "history would be lost.*--overwrite", out="watch")
    start(out="watch", overwrite=True)
    assert sorted(path.name for path in Path("watch").iterdir()) == [
        "history.sqlite",
        "monitor.json",
        "reference.safetensors",
    ]
    assert show().batches == []
    write_files(Path("x"), {"model/mine.txt": "mine"})
    assert_refused(start, "does not belong to a monitor", out="x", overwrite=True)


def test_an_audit_that_cannot_be_finished_leaves_the_earlier_one(monkeypatch):
    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    before = contents()
    monkeypatch.setattr("ferryman.report.audit_page.csv_rows", fill_the_disk)
    with pytest.raises(FerrymanError, match=r"^audit could not be written: No space"):
        audit(out="audit")
    assert contents() == before


def test_pictures_replace_only_copies():
    def choose(**options):
        return ferryman.select("images.npz", encoder="run", budget=24, pictures="x", **options)

    write_files(Path("x"), {"3.png": encoded(pictures(1, seed=9)[0][0])})
    assert_refused(choose, "3.png.*--pictures.*--overwrite")
    choose(overwrite=True)
    assert len(choose().ids) == len([*Path("x").iterdir()])


def test_runs_of_others_are_safe_from_the_demo_resuming_and_reproducing():
    assert_refused(ferryman.demo, "run.*--overwrite", out=".", steps=0)
    write_files(Path("x"), {"metrics.jsonl": MINE, "dm-table-1.md": "# My notes"})
    assert_refused(ferryman.reproduce, "dm-table-1.md", name="dm-table-1", data="x", out="x")
    with pytest.raises(FerrymanError, match=r"metrics.jsonl.*--overwrite"):
        ferryman.pretrain("images.npz", out="x", resume=True, steps=1, **TINY)
    assert Path("x/metrics.jsonl").read_text() == MINE


@pytest.mark.slow
@pytest.mark.parametrize("format", ["onnx", "torch", "timm", "hf"])
def test_an_export_replaces_an_export_whatever_its_name(format):
    pytest.importorskip({"onnx": "onnxscript", "hf": "transformers"}.get(format, "timm"))
    run = ROOT / "tests/fixtures/transformers-5.17/run" if format == "hf" else "model"
    if format == "timm":
        vit = TINY | {"arch": "test_vit", "image_size": 32}
        run = ferryman.pretrain("images.npz", out="vit", steps=0, **vit)
    out = os.fsdecode(b"caf\xe9") + {"onnx": ".onnx", "torch": ".pt2"}.get(format, "")
    for _ in range(2):
        assert ferryman.export(run, out=out, format=format).difference < 1e-4


def test_label_refuses_before_it_serves():
    def label(**options):
        return ferryman.label("images.npz", encoder="run", browser=False, **options)

    write_files(Path("model"), {"predictions.csv": "id,label\n0,mine\n"})
    assert_refused(label, "predictions.csv.*--overwrite", labels="l.csv", out="model")
    os.mkfifo("pipe")
    assert_refused(label, "read back", labels="pipe")


@pytest.mark.parametrize(
    ("out", "format", "work"),
    [
        ("x.onnx", "onnx", {"x.onnx": "mine"}),
        ("x.onnx", "onnx", {"x.onnx.data": "mine"}),
        ("x.pt2", "torch", {"x.pt2": "mine"}),
        ("x", "hf", {"x/config.json": '{"architectures": ["ViTForImageClassification"]}'}),
        ("x", "timm", {"x/config.json": '{"pretrained_cfg": {}, "num_classes": 10}'}),
    ],
)
def test_another_programs_network_is_no_export(out, format, work):
    write_files(Path(), work)
    assert_refused(ferryman.export, "--overwrite", encoder="run", out=out, format=format)
    claim_export(Path(out), format, True, [])


def test_two_jobs_never_share_their_progress():
    with (
        store_beside(Path("x.npz"), 0, 2, "a") as one,
        store_beside(Path("x.npz"), 0, 2, "a") as two,
    ):
        assert isinstance(one, DiskStore) and not isinstance(two, DiskStore)
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize("ending", [".npz", ".parquet"])
def test_latin_1_names_work_as_inputs_outputs_and_ids(ending):
    name, (points, labels) = os.fsdecode(b"caf\xe9"), blobs(30)
    ids = [f"{name}{row}.png" for row in range(30)]
    arrays = {"embeddings": points, "labels": labels, "ids": ids}
    save_embeddings(from_arrays(arrays, "x"), file := Path(name + ending))
    claim_embeddings(file, False, [])
    assert list(load_embeddings(file).ids) == ids
    model = ferryman.fit(file, probe="mean", out=name)
    found = ferryman.predict(file, model=model, out=f"{name}.csv")
    assert "café.csv" in str(found) and f"café{ending}" in found.warnings[0]


def corrected(path):
    path.write_bytes(content := path.read_bytes().replace(b",ant,", b",wasp,", 1))
    return content


def test_predictions_that_were_corrected_in_place_are_never_lost(monkeypatch, tmp_path):
    file = Path("fresh.csv")
    for limit in (5, 9):
        assert not predict(out=file, limit=limit).warnings
    predict(out=file)
    content = corrected(file)
    assert_refused(predict, "changed since it was predicted", out=file)
    monkeypatch.setenv("FERRYMAN_CACHE", str(tmp_path / "another machine"))
    assert "fresh-earlier-1.csv" in predict(out=file).warnings[0]
    assert Path("fresh-earlier-1.csv").read_bytes() == content
    monkeypatch.setenv("FERRYMAN_CACHE", str(tmp_path / "a third"))
    assert not predict(out=file).warnings


def test_nor_does_the_page_replace_them():
    predict(out="model/predictions.csv")
    corrected(Path("model/predictions.csv"))
    with pytest.raises(FerrymanError, match="changed since it was predicted"):
        ferryman.label("images.npz", labels="l.csv", out="model", encoder="run", browser=False)
