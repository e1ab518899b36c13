"""The manual's examples run, at a tiny size, and its links lead somewhere."""

import re
import shlex
import shutil
import tomllib
from pathlib import Path

import pytest
from typer.testing import CliRunner

from ferryman.cli.app import app
from ferryman.training.plan import Request
from ferryman.workflows.demo import ON_THE_HEAD
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NAMES = ("ant", "bee", "cat")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def shrunk(example, run):
    example = re.sub(r"--minutes \d+|--steps \d+", "--steps 2", example)
    example = re.sub(r"steps=\d+", "steps=2", example).replace("--budget 35", "--budget 9")
    return example.replace("timm:resnet18.a1_in1k", str(run))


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


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "sh")], ids=lambda page: page.name)
def test_shell_examples(page, desk, run):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(shrunk(line, run), comments=True)
        done = CliRunner().invoke(app, arguments)
        assert (program, done.exit_code) == ("ferryman", 0), f"{line}\n{done.output}"
        if arguments[0] == "select":
            label(re.findall(r"\d+\.png", Path("to_label.csv").read_text()), "to_label.csv")


def test_python_examples(desk, run):
    names = {}
    exec(shrunk("".join(blocks(ROOT / "docs/python.md", "python")), run), names)
    assert names["result"].targets[0].n == 30 and "alignment" in names["objective"].terms


def test_the_recipe_example():
    for_few_labels, text = blocks(ROOT / "docs/choosing.md", "toml")
    assert tomllib.loads(for_few_labels) == ON_THE_HEAD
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
