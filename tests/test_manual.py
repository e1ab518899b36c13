"""The manual's examples run, at a tiny size, and its links lead somewhere."""

import doctest
import inspect
import re
import shlex
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from PIL import ExifTags, Image
from sklearn.datasets import load_sample_image
from typer.testing import CliRunner

import ferryman
from docs import make_api
from ferryman.cli.app import app
from ferryman.training.plan import Request
from tests.helpers import ROOT, shared
from tests.networks import predictions

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = ("ant", "bee", "cat")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def shrunk(example, run):
    example = re.sub(r"--minutes \d+|--steps \d+", "--steps 2", example)
    example = re.sub(r"steps=\d+", "steps=2", example)
    example = re.sub(r"--budget \d+", "--budget 9", example)
    return re.sub("timm:resnet18.a1_in1k|hf:facebook/dinov2-small", str(run), example)


def label(ids, path):
    """Stand in for the reader. The number in an image's name gives its class."""
    Path(path).write_text("id,label\n" + "".join(f"{i},{NAMES[int(i[:3]) % 3]}\n" for i in ids))


@pytest.fixture
def desk(tmp_path, monkeypatch, photos, other_photos):
    monkeypatch.chdir(tmp_path)
    for name, origin in {
        "photos": photos,
        "studio": photos,
        "train": photos,
        "test": other_photos,
    }.items():
        shutil.copytree(origin, name)
    Path("field").mkdir()
    for image in other_photos.glob("*/*"):
        shutil.copy(image, "field")
    label(sorted(path.name for path in Path("field").iterdir())[:12], "sample.csv")
    few = (
        f"{file.parent.name}/{file.name},{file.parent.name}\n"
        for file in sorted(photos.glob("*/*"))[::3]
    )
    Path("few.csv").write_text("id,label\n" + "".join(few))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_shell_examples(page, desk, run):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(shrunk(line, run), comments=True)
        done = CliRunner().invoke(app, arguments)
        assert (program, done.exit_code) == ("ferryman", 0), f"{line}\n{done.output}"
        if arguments[0] == "select":
            sheet = Path(arguments[arguments.index("--out") + 1])
            label(re.findall(r"\d+\.png", sheet.read_text()), sheet)


def test_python_examples(desk, run):
    names = {}
    exec(shrunk("".join(blocks(ROOT / "docs/python.md", "python")), run), names)
    assert names["result"].targets[0].n == 30 and "alignment" in names["objective"].terms


@pytest.mark.slow
def test_one_classifier_in_three_forms_has_its_own_accuracy_on_pacs(tmp_path, monkeypatch):
    for needed in ("transformers", "onnxscript"):
        pytest.importorskip(needed)
    (tmp_path / "pacs").symlink_to(shared("data/pacs"))
    monkeypatch.chdir(tmp_path)
    page, names = ROOT / "docs/networks.md", {}
    exec("".join(blocks(page, "python")), names)  # The page asserts each accuracy.
    assert names["result"].source.accuracy > 0.4
    command = shlex.split(blocks(page, "console")[0].replace("\\\n", ""))
    assert "Classifier: classifier.onnx" in CliRunner().invoke(app, command[1:]).output


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop_share": 0.875, "interpolation": "bicubic"},
        {"squash": True, "crop_share": 0.9, "crop_rounds_down": True},
    ],
)
def test_the_onnx_script_gives_predicts_labels(changes, desk, run, hard_photos):
    pytest.importorskip("onnxscript")
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    shutil.copytree(hard_photos, "jpegs")
    Image.fromarray(load_sample_image("china.jpg")).save("jpegs/ant/turned.jpg", exif=turned)
    Image.fromarray(load_sample_image("flower.jpg")).convert("L").save("jpegs/ant/grey.jpg")
    encoder, names = ferryman.load_encoder(run), {}
    encoder.preprocessing = replace(encoder.preprocessing, **changes)
    ferryman.export(ferryman.fit("jpegs", encoder=encoder, out="model"), out="model.onnx")
    ferryman.predict("jpegs", model="model", out="p.csv")
    exec(blocks(ROOT / "docs/export.md", "python")[0], names)
    for image, row in predictions(Path("p.csv")).items():
        confidence = pytest.approx(float(row["confidence"]), abs=1e-4)
        assert names["classify"](f"jpegs/{image}") == (row["label"], confidence)


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text() == make_api.page(), "run `make api`"


@pytest.mark.parametrize("name", make_api.public())
def test_everything_public_is_documented_and_its_example_runs(name, desk, run):
    thing = make_api.public()[name]
    found, documented = make_api.sections(thing), [thing]
    if thing is not ferryman.FerrymanError:
        told = [
            each.lstrip("*")
            for each, _, text in make_api.entries(found.get("Parameters", ""))
            if text
        ]
        assert told == list(inspect.signature(thing).parameters)
    if inspect.isfunction(thing):
        documented.append(inspect.signature(thing).return_annotation)
        assert "Returns" in found and "Attributes" in make_api.sections(documented[1])
    shutil.copytree(run, "run")
    text = "\n".join(make_api.sections(each).get("Examples", "") for each in documented)
    test = doctest.DocTestParser().get_doctest(
        text, {"ferryman": ferryman, "torch": torch}, name, None, 0
    )
    assert test.examples and not doctest.DocTestRunner().run(test).failed


def test_the_recipe_example():
    (text,) = blocks(ROOT / "docs/choosing.md", "toml")
    assert (
        len(Request(recipe=tomllib.loads(text)).recipe_for("convnet").build_objective().centres())
        == 64
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        goal = page.parent / file if file else page
        assert goal.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", goal.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
