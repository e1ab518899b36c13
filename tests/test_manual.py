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
from tests.helpers import ROOT, encoded, shared, write_files
from tests.networks import predictions
from tests.scenes import landscape, write_points, write_scenes, write_tagged

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRODUCTION = ROOT / "docs/production.md"
TRAINING = ("pretrain", "scaling")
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
def example_files(tmp_path, monkeypatch, photos, other_photos):
    """The folders and label files that the manual's examples name."""
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "studio", "train", "parts", "chips"):
        shutil.copytree(photos, name)
    shutil.copytree(other_photos, "test")
    unlabelled = dict.fromkeys(("tiles", "today", "good"), photos)
    unlabelled |= dict.fromkeys(("field", "other_slides", "new_region"), other_photos)
    for name, origin in unlabelled.items():
        Path(name).mkdir()
        for image in origin.glob("*/*"):
            shutil.copy(image, name)
    ids = sorted(path.name for path in Path("field").iterdir())
    label(ids[:12], "sample.csv")
    few = (
        f"{file.parent.name}/{file.name},{file.parent.name}\n"
        for file in sorted(photos.glob("*/*"))[::3]
    )
    Path("few.csv").write_text("id,label\n" + "".join(few))
    write_scenes(Path("scenes"), range(3)), write_scenes(Path("new_scenes"), [4])
    write_points(Path("points.csv"), range(3))
    write_files(Path("slides"), {"a.png": encoded(landscape(size=(64, 48))[0])})
    images, labels, _ = write_tagged(Path("tagged"), 60, labelled=40)
    images.rename("aerial"), labels.rename("tags.csv")


def run_commands(page, run):
    for line in "".join(blocks(page, "sh")).splitlines():
        program, *arguments = shlex.split(shrunk(line, run), comments=True)
        if arguments[0] == "select":
            label_file = Path(arguments[arguments.index("--out") + 1])
            label_file.unlink(missing_ok=True)  # Other pages start with this file filled in.
        done = CliRunner().invoke(app, arguments)
        assert (program, done.exit_code) == ("ferryman", 0), f"{line}\n{done.output}"
        if arguments[0] == "select":
            label(re.findall(r"\d+\.png", label_file.read_text()), label_file)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.stem in TRAINING))
        for page in PAGES
        if blocks(page, "sh") and page != PRODUCTION
    ],
)
def test_shell_examples(page, example_files, run):
    run_commands(page, run)


def test_the_production_walkthrough_ends_with_a_model_in_a_program(example_files, run):
    run_commands(PRODUCTION, run)
    names = {}
    exec(blocks(PRODUCTION, "python")[0], names)
    names["frame"][200:300, 200:300] = 255
    assert names["should_reject"](names["frame"]) and not names["should_reject"]("good/000.png")


def test_python_examples(example_files, run):
    names = {}
    exec(shrunk("".join(blocks(ROOT / "docs/python.md", "python")), run), names)
    assert names["result"].targets[0].n == len(names["answer"]) == 30
    assert "alignment" in names["objective"].terms


def pacs(domain):
    images = ferryman.load_images(shared(f"data/pacs/{domain}.parquet"))
    pictures = [Image.fromarray(images[row]) for row in range(len(images))]
    return pictures, torch.tensor(images.labels), images.class_names


@pytest.mark.slow
def test_one_classifier_in_three_forms_has_its_own_accuracy_on_pacs(tmp_path, monkeypatch):
    from torchvision import transforms

    transformers = pytest.importorskip("transformers")
    pytest.importorskip("onnxscript")
    for name, domain in (("studio", "photo"), ("field", "art_painting")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "images.parquet").symlink_to(shared(f"data/pacs/{domain}.parquet"))
    monkeypatch.chdir(tmp_path)
    steps = [transforms.Resize(48), transforms.CenterCrop(48), transforms.ToTensor()]
    transform = transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)])
    processor = transformers.BitImageProcessor(
        size=48, crop_size=48, resample=2, image_mean=0.5, image_std=0.25
    )
    photos, labels, classes = pacs("photo")
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        embedding_size=16, hidden_sizes=[32, 64], depths=[1, 1], id2label=dict(enumerate(classes))
    )
    module = transformers.ResNetForImageClassification(config)
    optimiser = torch.optim.AdamW(module.parameters(), 0.003)
    inputs = torch.stack([*map(transform, photos)])
    for rows in torch.randint(len(inputs), (300, 64)):
        optimiser.zero_grad()
        module(inputs[rows], labels=labels[rows]).loss.backward()
        optimiser.step()
    paintings, labels, _ = pacs("art_painting")

    @torch.no_grad()
    def accuracy(inputs):
        return (module.eval()(inputs).logits.argmax(1) == labels).sum().item() / len(labels)

    own = accuracy(torch.stack([*map(transform, paintings)]))
    own_processed = accuracy(processor(paintings, return_tensors="pt").pixel_values)
    page = ROOT / "docs/networks.md"
    names = {"module": module, "classes": classes, "transform": transform, "processor": processor}
    exec("".join(blocks(page, "python")), names)
    found = [names[form].targets[0].accuracy for form in ("as_module", "as_onnx", "as_folder")]
    assert found == [own, own, own_processed]
    assert names["as_folder"].source.accuracy > 0.4 and not names["as_folder"].warnings
    command = shlex.split(blocks(page, "console")[0])
    assert "Classifier: classifier.onnx" in CliRunner().invoke(app, command[1:]).output


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"crop_share": 0.875, "interpolation": "bicubic"},
        {"squash": True, "crop_share": 0.9, "crop_rounds_down": True},
    ],
)
def test_the_onnx_script_gives_predicts_labels(changes, example_files, run, hard_photos):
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
    for block in blocks(ROOT / "docs/export.md", "python"):
        exec(block, names)
    assert names["answer"].labels == ferryman.load_model("model").predict("field").labels
    for image, row in predictions(Path("p.csv")).items():
        confidence = pytest.approx(float(row["confidence"]), abs=1e-4)
        assert names["classify"](f"jpegs/{image}") == (row["label"], confidence)


def test_the_reference_is_up_to_date():
    assert (ROOT / "docs/api.md").read_text() == make_api.page(), "run `make api`"


def assert_examples_run(name, documented):
    text = "\n".join(make_api.sections(each).get("Examples", "") for each in documented)
    test = doctest.DocTestParser().get_doctest(
        text, {"ferryman": ferryman, "torch": torch}, name, None, 0
    )
    assert test.examples and not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("name", make_api.public())
def test_everything_public_is_documented_and_its_example_runs(name, example_files, run):
    thing = make_api.public()[name]
    found, documented = make_api.sections(thing), [thing]
    if thing is not ferryman.FerrymanError:
        described = [
            each.lstrip("*")
            for each, _, text in make_api.entries(found.get("Parameters", ""))
            if text
        ]
        assert described == list(inspect.signature(thing).parameters)
    if inspect.isfunction(thing):
        documented.append(inspect.signature(thing).return_annotation)
        assert "Returns" in found and "Attributes" in make_api.sections(documented[1])
    shutil.copytree(run, "run")
    assert_examples_run(name, documented)


def test_the_examples_of_model_run(example_files, run):
    shutil.copytree(run, "run")
    assert_examples_run("Model", [make_api.Model, make_api.Model.predict])


def test_the_recipe_example():
    (text,) = blocks(ROOT / "docs/choosing.md", "toml")
    assert (
        len(Request(recipe=tomllib.loads(text)).recipe_for("convnet").build_objective().centres())
        == 64
    )


@pytest.mark.parametrize("name", make_api.RETURNED)
def test_the_classes_that_functions_return_are_documented(name):
    thing = make_api.RETURNED[name]
    found = make_api.sections(thing)
    attributes = {each for each, _, _ in make_api.entries(found["Attributes"])}
    assert attributes and attributes <= {*dir(thing), *thing.__annotations__}
    assert f"\n## {name}\n" in make_api.page()


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", PAGES[0].read_text()))
    assert linked == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        goal = page.parent / file if file else page
        assert goal.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", goal.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
