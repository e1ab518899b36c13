"""Reading from and writing to a local S3 server, which can be slow and can fail."""

import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.core.addresses import Address
from ferryman.data.downloads import downloads_folder, local_copy
from tests.helpers import SMALL_HEAD, TINY


def packed(photos, folder, kind):
    if kind == "folder":
        return photos
    if kind != "parquet":
        return Path(shutil.make_archive(folder / "photos", kind, photos))
    files = sorted(photos.glob("*/*"))
    for number, some in enumerate((files[:20], files[20:])):
        columns = {"image": [f.read_bytes() for f in some], "label": [f.parent.name for f in some]}
        pq.write_table(pa.table(columns), folder / f"data-{number}.parquet", row_group_size=7)
    return folder


@pytest.mark.parametrize("kind", ["folder", "zip", "gztar", "parquet"])
def test_each_layout_reads_as_it_does_from_disk(bucket, photos, tmp_path, kind):
    local = packed(photos, tmp_path, kind)
    own, remote = (ferryman.load_images(each) for each in (local, bucket.put(local, local.name)))
    assert (remote.ids, remote.class_names, remote.warnings) == (own.ids, own.class_names, [])
    assert len(own) == 36 and (remote.labels == own.labels).all()
    np.testing.assert_array_equal([*remote], [*own])


def test_a_range_of_shards_names_the_one_that_is_missing(bucket, photos, tmp_path):
    address = bucket.put(packed(photos, tmp_path, "parquet"), "shards")
    assert len(ferryman.load_images(address + "/data-{0..1}.parquet")) == 36
    with pytest.raises(FerrymanError, match=f"{address}/data-2.parquet does not exist"):
        ferryman.load_images(address + "/data-{0..2}.parquet")


def test_listings_are_paged_and_images_are_requested_together(bucket, photos, run):
    address = bucket.put(photos, "photos")
    bucket.put(photos, "photos-2")  # Its names start like the folder's.
    bucket.faults.reset()
    bucket.faults.delay = 0.1
    assert ferryman.embed(address, encoder=run).n == 36
    assert sum("continuation-token" in query for *_, query in bucket.faults.requests) == 3
    assert bucket.faults.most_open >= 12


@pytest.mark.parametrize("fault", ["SlowDown", "InternalError", "cut off"])
def test_failed_requests_are_repeated(bucket, photos, run, fault):
    address, tries = bucket.put(photos, "photos"), Counter()

    def first_fails(method, path):
        tries[path] += 1
        return fault if path.endswith("3.png") and tries[path] == 1 else None

    bucket.faults.answer = first_fails
    found = ferryman.embed(address, encoder=run, cache=False, skip_unreadable=True)
    np.testing.assert_array_equal(found.embeddings, ferryman.embed(photos, encoder=run).embeddings)
    assert not found.warnings


def test_a_refused_request_is_not_skipped_as_an_unreadable_image(bucket, photos, run):
    address = bucket.put(photos, "photos")
    bucket.faults.answer = lambda method, path: "AccessDenied" if "003.png" in path else None
    with pytest.raises(FerrymanError, match=r"photos/ant/003.png could not be read.*credentials"):
        ferryman.embed(address, encoder=run, skip_unreadable=True)


@pytest.mark.slow
def test_the_verbs_take_images_labels_and_networks_from_a_bucket(bucket, photos, run, tmp_path):
    images, encoder = bucket.put(photos, "photos"), bucket.put(run, "run")
    rows = (f"{images}/{f.parent.name}/{f.name},{f.parent.name}s\n" for f in photos.glob("*/*"))
    bucket.files.pipe(
        labels := f"{bucket.address}/labels.csv", f"id,label\n{''.join(rows)}".encode()
    )
    embedded = ferryman.embed(images, encoder=encoder, out=f"{bucket.address}/photos.npz")
    fitted = ferryman.fit(images, labels=labels, encoder=encoder, out=tmp_path / "model")
    assert fitted.classes == ["ants", "bees", "cats"] and fitted.n_labelled == 36
    model = bucket.put(fitted.out, "model")
    said = ferryman.predict(embedded.out, model=model).predictions.labels
    assert said == ferryman.load_model(model).predict(images).labels
    assert ferryman.load_model(model).predict([f"{images}/cat/002.png"]).labels == ["cats"]
    results = [
        embedded,
        fitted,
        ferryman.inspect(images),
        ferryman.probe(images, encoder=encoder),
        ferryman.select(embedded.out, budget=3, out=tmp_path / "a.csv", pictures=tmp_path / "few"),
        ferryman.audit(embedded.out, images, encoder=encoder, out=tmp_path / "audit"),
        ferryman.pretrain(images, out=tmp_path / "run", steps=1, recipe=SMALL_HEAD, **TINY),
        ferryman.monitor.start(images, labels=labels, model=model, out=tmp_path / "monitor"),
        ferryman.monitor.add(tmp_path / "monitor", images + "/ant"),
    ]
    assert len([*(tmp_path / "few").rglob("*.png")]) == 3
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    stored += [json.dumps(each.to_dict()).encode() for each in results]
    assert not any(bucket.secret.encode() in each for each in stored)


def test_a_job_resumes_in_a_bucket(bucket, photos, classifier, small_parts):
    images, out = bucket.put(photos, "photos"), f"{bucket.address}/predictions"
    bucket.faults.answer = lambda m, path: "AccessDenied" if "part-00003" in path else None
    with pytest.raises(FerrymanError, match="could not be written"):
        ferryman.predict(images, model=classifier, out=out)
    bucket.faults.reset()
    found, expected = (ferryman.predict(images, model=classifier, out=each) for each in (out, None))
    assert found.out == out and found.predictions.labels == expected.predictions.labels
    written = [path.rpartition("/")[2][:10] for m, path, _ in bucket.faults.requests if m == "PUT"]
    assert written == ["_ferryman.", "part-00003", "part-00004"]
    assert (
        pq.read_table(out[5:], filesystem=bucket.files)["id"].to_pylist() == found.predictions.ids
    )


def test_a_file_in_a_bucket_is_replaced_only_when_asked(bucket, photos, classifier):
    bucket.files.pipe(out := f"{bucket.address}/said.csv", b"mine")
    with pytest.raises(FerrymanError, match="exists, and would be lost"):
        ferryman.predict(photos, model=classifier, out=out)
    with pytest.raises(FerrymanError, match="is also an input"):
        ferryman.predict(out, model=classifier, out=out, overwrite=True)
    assert bucket.files.cat(out) == b"mine"
    ferryman.predict(photos, model=classifier, out=out, overwrite=True)
    assert len(bucket.files.cat(out).splitlines()) == 37


def test_a_copy_follows_its_original_and_is_cleared_with_the_cache(bucket):
    folder = f"{bucket.address}/folder"
    bucket.files.pipe({f"{folder}/a": b"1", f"{folder}/b": b"2"})
    copy = local_copy(Address.of(folder))
    bucket.faults.reset()
    assert local_copy(Address.of(folder)) == copy
    assert not [path for _, path, _ in bucket.faults.requests if path.endswith(("/a", "/b"))]
    bucket.files.pipe(f"{folder}/a", b"3"), bucket.files.rm(f"{folder}/b")
    assert {f.name: f.read_text() for f in local_copy(Address.of(folder)).iterdir()} == {"a": "3"}
    assert [each.kind for each in ferryman.cache("clear").entries] == ["downloads"]
    assert not downloads_folder().exists()


def test_no_name_leads_out_of_the_cache():
    import fsspec

    fsspec.filesystem("memory").pipe("/odd/../../../../escaped", b"1")
    local_copy(Address.of("memory://odd"))
    assert [*downloads_folder().rglob("escaped")]


def test_a_scene_is_copied_with_its_world_file(bucket, photos):
    (
        bucket.put(photos / "ant/000.png", "scenes/a.png"),
        bucket.put(photos / "ant/003.png", "scenes/b.png"),
    )
    bucket.files.pipe(f"{bucket.address}/scenes/a.pgw", b"1\n0\n0\n-1\n5\n5\n")
    images = ferryman.load_images(f"{bucket.address}/scenes")
    assert images.raw(0).with_suffix(".pgw").exists() and isinstance(images.raw(1), bytes)


@pytest.mark.parametrize("address", ["ftp://me:hunter2@127.0.0.1/a", "s3://b/a?Signature=hunter2"])
def test_an_address_with_credentials_is_refused_without_showing_them(address):
    with pytest.raises(FerrymanError, match="password or a signature") as refusal:
        ferryman.inspect(address)
    assert "hunter2" not in str(refusal.value)


def test_what_is_missing_or_cannot_be_written_is_named(bucket, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for address in (f"{bucket.address}/nothing", "s3://no-such-bucket/photos"):
        with pytest.raises(FerrymanError, match=f"{address} does not exist"):
            ferryman.inspect(address)
    with pytest.raises(FerrymanError, match="writes only to its own machine"):
        ferryman.fit(photos, out=f"{bucket.address}/model")
    with pytest.raises(FerrymanError, match="writes only to its own machine"):
        ferryman.label(photos, labels=f"{bucket.address}/labels.csv")
    assert not [*tmp_path.iterdir()]
