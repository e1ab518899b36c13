import json
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from ferryman.labelling.active.learner import reserve_of
from ferryman.labelling.label import LabelResult
from tests.helpers import blobs, encoded, pictures, write_files
from tests.networks import predictions


def answer(served, count):
    state = served.state()
    for _ in range(count):
        card = state["next"][0]
        change = {"row": card["row"], "label": served.truth(card["id"])}
        state = served.act("label", changes=[change])["state"]
    return state


def test_only_the_printed_address_is_let_in(serve):
    served = serve()
    served.state()
    change = {"changes": [{"row": 0, "label": "ant"}]}
    for path in ("/", "/page/main.js", "/image/0", "/api/state"):
        assert served.fetch(path)[0] == 200
        assert served.fetch(path, token=None)[0] == served.fetch(path, token="%C3%A9")[0] == 403
        assert served.fetch(path, Host="example.org")[0] == 403
    for origin in ("http://example.org", "null", "http://127.0.0.1:1"):
        assert served.fetch("/api/label", change, Origin=origin)[0] == 403
    assert not Path("labels.csv").exists()
    tunnel = {"Host": "localhost:9999", "Origin": "http://localhost:9999"}
    assert served.fetch("/api/label", change, **tunnel)[0] == 200
    assert served.origin.startswith("http://127.0.0.1:")


def test_it_serves_nothing_but_the_datas_images_and_refuses_nonsense(serve):
    served = serve()
    served.state()
    for path in ("/image/150", "/image/-1", "/page/..%2Froutes.py", "/page/index.html"):
        assert served.fetch(path)[0] == 404
    assert served.fetch("/api/prepare", {})[0] == 404
    for change in (
        {"row": -1, "label": "a"},
        {"row": 0, "label": "-1"},
        {"row": 0, "label": 3},
        {},
    ):
        assert served.fetch("/api/label", {"changes": [change]})[0] in (400, 409)
    assert "two classes" in served.act("save")["error"] and served.state()["labelled"] == 0


def test_a_kill_loses_nothing_and_the_same_command_goes_on(serve):
    served = serve()
    skipped = answer(served, 45)["next"][0]["row"]
    served.act("skip", rows=[skipped])
    before = served.act("rename", new="dog")["state"]
    served.process.kill()
    assert len(served.saved()) == 45
    after = serve().state()
    assert (after["labelled"], after["skipped"], after["classes"]) == (45, 1, before["classes"])
    assert after["assessment"]["held_out"] >= 5 and after["next"][0]["row"] != skipped


def test_two_servers_on_one_file_keep_each_others_labels(serve):
    both = serve(), serve()

    def work(which):
        both[which].state()
        for row in range(which, 40, 2):
            both[which].act("label", changes=[{"row": row, "label": "ant"}])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    assert len(both[0].saved()) == 40
    assert "elsewhere" in both[0].act("label", changes=[{"row": 1, "label": "bee"}])["error"]


def test_from_images_to_a_model_that_predict_audit_and_fit_understand(serve, pool, run):
    images = pool.with_name("images")
    served = serve("--encoder", run, data=images)
    answer(served, 60)
    served.act("save")
    served.process.send_signal(signal.SIGINT)
    result = json.loads(served.process.communicate(timeout=120)[0])
    assert served.process.returncode == 0 and result["out"] == "labels-model"
    assert result["n_labelled"] == 60 and 18 <= result["n_held_out"] <= 21

    again = ferryman.predict(images, model="labels-model", labels="labels.csv", out="again.csv")
    assert (again.accuracy, again.n_scored) == (result["accuracy"], result["n_held_out"])
    rows = predictions(Path("labels-model/predictions.csv"))
    assert np.mean([row["label"] == served.truth(image) for image, row in rows.items()]) > 0.9
    assert ferryman.fit(pool, labels="labels.csv", out="fitted").n_labelled == 60
    source = np.load(pool)["embeddings"], [served.truth(image) for image in rows]
    audited = ferryman.audit(source, pool, target_labels="labels.csv").targets[0]
    assert audited.n_labelled == result["n_held_out"]


@pytest.mark.slow
def test_whether_the_model_is_current_is_read_from_its_files(serve):
    answer(served := serve(), 12)
    assert served.state()["model"] == "none" and served.act("save")["state"]["model"] == "current"
    served = serve()
    assert served.state()["model"] == "current"
    answer(served, 3)
    Path("labels.csv").unlink()
    served.act("close")
    result = json.loads(served.process.communicate(timeout=60)[0])
    assert result["outdated"] and len(served.saved()) == 15
    figures = {"accuracy": 0.9, "interval": {"low": 0.8, "high": 1}, "n_held_out": 30}
    fields = {key: result[key] for key in ("labels", "n", "n_labelled", "classes", "out")}
    told = str(LabelResult(**fields, **figures, n_passed_over=0, outdated=True).summary())
    assert "90" not in told and "not made from the present labels" in told


def test_a_reserved_image_is_in_no_grid_and_never_has_a_suggestion(serve):
    answer(served := serve(), 30)
    reserve, shown = {*reserve_of([f"{i:03}.png" for i in range(150)], 0)}, []
    for kind in ("alike", "unknown", "gallery", "labelled", "duplicates", "picked"):
        while not (grid := served.act("grid", kind=kind, name="ant", rows=[*range(150)])["grid"]):
            pass
        shown += [card for group in grid["groups"] for card in group if card["row"] in reserve]
    assert shown and all(card["label"] and not card["suggestions"] for card in shown)


def test_bad_input_is_refused_before_any_work(pool, tmp_path):
    file = tmp_path / "labels.csv"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        for data, options, message in (
            (blobs()[0], {}, "needs the images"),
            (pool, {"labels": tmp_path / "labels.xlsx"}, "Save it as CSV"),
            (pool, {"labels": tmp_path}, "Change --labels"),
            (pool, {"out": pool.parent}, "not a model"),
            (pool, {"port": port}, f"--port {port} cannot be used"),
        ):
            with pytest.raises(FerrymanError, match=message):
                ferryman.label(data, **{"labels": file, "browser": False} | options)
    file.write_text("id,label\nother.png,ant\n")
    with pytest.raises(FerrymanError, match="no row matches"):
        ferryman.label(pool, labels=file, browser=False)


@pytest.mark.slow
def test_labelling_goes_on_without_the_text_model(serve, tmp_path):
    hf = pytest.importorskip("transformers")
    small = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = hf.SiglipConfig(text_config=small, vision_config=small | {"image_size": 32})
    hf.SiglipModel(config).save_pretrained("siglip")  # But no tokenizer.
    hf.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained("siglip")
    write_files(tmp_path / "few", {f"{i}.png": encoded(x) for i, x in enumerate(pictures(9)[0])})
    Path("classes.txt").write_text("ant\nbee\n")
    state = serve("--encoder", "hf:siglip", "--classes", "classes.txt", data="few").state()
    assert "give no suggestions" in str(state["warnings"]) and len(state["classes"]) == 2
