"""Label files as tools, competitions and scripts write them."""

import base64
import json
from urllib.parse import quote

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ferryman import FerrymanError
from ferryman.data.selection import Selection
from ferryman.data.tables.editing import LabelFile
from ferryman.data.tables.id_index import picture_name
from ferryman.data.tables.label_files import read_labels
from tests.data.test_layouts import saved
from tests.helpers import write_files

STEMS = ["p0", "leaf 1", "é (2)", "p3", "p4", "p5"]
IDS = [f"d/{stem}.jpg" for stem in STEMS]
NAMES = ["ant", "red fox", "Cat"]
CLASSES = NAMES * 2
NUMBERS = [*"012012"]
ROWS = [*map(str, range(6))]


def table(header, row, ids=IDS):
    """`row` may use the number n, the id, its name and stem, the class c and its number k."""
    lines = [header] * (header is not None)
    for n, image in enumerate(ids):
        name, hot = image.rpartition("/")[2], np.eye(3, dtype=int)[n % 3].tolist()
        known = {"n": n, "task": n + 1, "id": image, "name": name, "c": CLASSES[n], "k": n % 3}
        uploaded = name.replace(" ", "_").replace("(", "").replace(")", "")
        known |= {"stem": name.rpartition(".")[0], "url": quote(image), "hot": hot}
        known |= {"up": quote(uploaded), "flags": ",".join(map(str, hot)), "next": ids[n - 1]}
        known["cloud"] = base64.urlsafe_b64encode(f"s3://b/{image}".encode()).decode()
        known["rf"] = name.replace(" (", "-").replace(")", "-").replace(" ", "-").replace(".", "_")
        lines.append(row.format(**known))
    return "\n".join(lines) + "\n"


def annotation(*choices, column="kind", **more):
    return {"result": [{"from_name": column, "value": {"choices": choices}}], **more}


def tasks(*more):
    return json.dumps(
        [
            {"id": n, "data": {"image": f"gs://b/{image}"}, "annotations": [annotation(c), *more]}
            for n, (image, c) in enumerate(zip(IDS, CLASSES, strict=True))
        ]
    )


def cvat(tag='<tag label="{c}"/>'):
    images = table(None, '<image id="{n}" name="{name}" subset="default">' + tag + "</image>")
    return f'<?xml version="1.0" encoding="utf-8"?>\n<annotations>{images}</annotations>'


def datumaro(stems=STEMS):
    items = [
        {"id": stem, "annotations": [{"type": "label", "label_id": n % 3}]}
        for n, stem in enumerate(stems)
    ]
    labels = [{"name": name} for name in NAMES]
    return json.dumps({"categories": {"label": {"labels": labels}}, "items": items})


def fiftyone(values, **more):
    return json.dumps({"labels": dict(zip(STEMS, values, strict=True)), **more})


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, text in sheets.items():
        sheet = book.create_sheet(title)
        for line in text.splitlines():
            sheet.append([cell or None for cell in line.split(",")])
    return saved(book.save)


@pytest.fixture
def read(tmp_path):
    def classes_and_warnings(content, ids=IDS, column=None, **beside):
        write_files(tmp_path, {"l": content} | {f"{k}.txt": v for k, v in beside.items()})
        samples, warnings = read_labels(tmp_path / "l", ids, Selection("l", label_column=column))
        names = [*samples.targets.class_names, None]
        return [names[label] for label in samples.targets.labels], " ".join(warnings)

    return classes_and_warnings


STUDIO = "annotation_id,annotator,kind,id,image"
CLEAN = {
    "margin": table(",id,label", ",{id},{c}"),
    "pandas' index": table(",photo,label", "{n},{id},{c}"),
    "any header": table("code,label", "{stem},{c}"),
    "ids last": table("label;specimen", "{c};{name}"),
    "no header": table(None, "{name}\t{c}"),
    "no header, ids last": table(None, "{c},{name}"),
    "spaces": table(None, "{id} {c}"),
    "spaces and a header": table("path label", "{id}  {c}"),
    "upload": table(STUDIO, "{task},1,{c},{task},/data/upload/3/12345678-{up}"),
    "local": table(STUDIO, "{task},1,{c},{task},/data/local-files/?d=home%5C{url}"),
    "signed": table(STUDIO, "{task},1,{c},{task},https://b.example/{url}?Expires=1&Key=a/b"),
    "proxied": table(STUDIO, "{task},1,{c},{task},/tasks/1/presign/?fileuri={cloud}"),
    "json-min": json.dumps(
        [{"image": f"/data/local-files/?d={i}", "id": 1, "kind": c} for i, c in zip(IDS, CLASSES)]  # noqa: B905
    ),
    "tasks": tasks(),
    "cvat": cvat(),
    "datumaro": datumaro(),
    "fiftyone": fiftyone([0, 1, 2] * 2, classes=NAMES),
    "fiftyone with confidence": fiftyone([{"label": c, "confidence": 1} for c in CLASSES]),
    "mapping": json.dumps(dict(zip(IDS, CLASSES, strict=True))),
    "roboflow": table("filename, ant, red fox, Cat", "{rf}.rf." + "a0" * 16 + ".jpg,{flags}"),
    "isic": table("image,ant,red fox,Cat,UNK", "{stem},{flags}.0,0.0"),
    "savetxt": table("id,ant,red fox,Cat,notes", "{id},{flags}.000e+00,"),
    "dummies": table(",name,label_ant,label_red fox,label_Cat", "{n},{name},{flags}"),
    "lists of one": table("id,labels", "{id},['{c}']"),
    "parquet": saved(lambda file: pq.write_table(pa.table({"x": IDS, "label": CLASSES}), file)),
    "a sheet per day": workbook(
        a="\n".join((rows := table("id,label", "{id},{c}").splitlines())[:3]),
        b="\n".join([rows[0], *rows[3:]]),
    ),
    "offset": workbook(a=table(",,id,label", ",,{id},{c}")),
}


@pytest.mark.parametrize("name", CLEAN)
def test_each_gives_the_classes_without_a_warning(read, name):
    assert read(CLEAN[name]) == (CLASSES, "")


@pytest.mark.parametrize(
    "content",
    [
        table(None, "{id} {k}"),
        table(None, "{k} {id}", [f"d/p{n}.jpg" for n in range(6)]),
        table(None, "{id},{flags}"),
        table("id,label", '{id},"{hot}"'),
        table("img,0,1,2", "{id},{flags}"),
    ],
)
def test_classes_that_are_numbers(read, content):
    ids = IDS if "leaf" in content else [f"p{n}.jpg" for n in range(6)]
    assert read(content, ids) == (NUMBERS, "")


def test_a_list_takes_its_names_from_the_synsets_beside_it(read):
    assert read(table(None, '"{stem}".jpg {k}'), synsets="\n".join(NAMES)) == (CLASSES, "")


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (tasks(annotation("bee", was_cancelled=True)), "cancelled annotations (6)"),
        (cvat('<tag label="{c}"/><box label="bee"/>'), "shapes of type 'box' (6)"),
        (table("id,breed", "{id},{c}"), "from column 'breed'"),
        (table(None, "{name}\t{c}\t0\t2\t20\t22"), "from column '2'"),
        ("gone.jpg,ant\n" + table(None, "{id},{c}"), "line 1 ('gone.jpg')"),
        ("x.jpg,bee\n" + table("id,label", "{id},{c}"), "above the header: line 1 ('x.jpg')"),
        (table("id,label,nearest", "{id},{c},{next}"), "'id' and 'nearest' name different"),
        (workbook(a="id,label\nx,y", b=CLEAN["any header"], c="notes"), "not 'a', 'c'"),
        (table("id,label", "{id},{c}").encode("cp1252"), "classes 'ant', 'red fox', 'Cat'"),
    ],
)
def test_what_is_left_out_or_assumed_is_said(read, content, said):
    classes, warnings = read(content)
    assert classes == CLASSES and said in warnings


@pytest.mark.parametrize(
    "content",
    [
        tasks(annotation("bee")),
        tasks().replace('["ant"]', '["ant", "Cat"]'),
        table(STUDIO, '1,1,"{{""choices"": [""{c}"", ""bee""]}}",1,{id}'),
        cvat('<tag label="{c}"/><tag label="bee"/>'),
        fiftyone([[0, 1]] * 6, classes=NAMES),
        table("id,a,b,c,d", "{id},{flags},1"),
        table("id,label", '{id},"[1, {k}, 1]"'),
        table("id,label", "{id},{c}").replace(",Cat", ",Cat|ant", 1),
        table("id,tags", "{id},{c}").replace(",Cat", ",Cat ant", 1),
        table("id,target", "{id},{k} 7"),
        table("id,label", "{id},{c}").replace(",Cat", ',"Cat, ant"', 1),
        "id,tags\np0,haze primary\np3,clear primary water\np4,clear primary\np5,clear primary",
        table(None, "{id} {k}").replace(" 2\n", " 2 0\n", 1),
    ],
)
def test_several_labels_are_refused(read, content):
    with pytest.raises(FerrymanError, match="several labels"):
        read(content)


def test_two_columns_that_match_differently_are_asked_about(read):
    for header in ("left,right,label", "image,file,label"):
        with pytest.raises(FerrymanError, match="holds the ids 'id'"):
            read(table(header, "{next},{id},{c}"))
    assert read(table("note,id,label", "{next},{id},{c}"))[0] == CLASSES


@pytest.mark.parametrize("ids", [ROWS, IDS, [f"{n}.png" for n in range(6)]])
@pytest.mark.parametrize(
    "renamed",
    [
        lambda name: "/data/local-files/?d=" + quote(f"chosen/{name}"),
        lambda name: "/data/upload/1/5be01c7a-" + name.replace("%", "").replace(" ", "_"),
    ],
)
def test_pictures_from_select_come_back_whatever_their_task_numbers(read, ids, renamed):
    rows = (f"{5 - n},{renamed(picture_name(i))},{CLASSES[n]}\n" for n, i in enumerate(ids[:3]))
    assert read("id,image,choice\n" + "".join(rows), ids) == (NAMES + [None] * 3, "")


@pytest.mark.parametrize(
    "content",
    [table(STUDIO, "{n},1,{c},{n},/data/upload/1/{up}"), table(",photo,label", "{n},{id},{c}")],
)
def test_a_running_number_never_stands_in_for_names_that_match_nothing(read, content):
    with pytest.raises(FerrymanError, match=r"no row matches.*p0\.jpg"):
        read(content, ROWS)


def test_numbered_images_are_not_confused_with_other_numbers(read):
    assert read(table(",id,label,age", "{task},{id},{c},{next}", ROWS), ROWS) == (CLASSES, "")
    assert read(table(None, "{n},{k}"), ROWS)[0] == NUMBERS
    assert read(table("ImageId,grade", "{n},{k}"), ROWS, "grade") == (NUMBERS, "")
    assert read(saved(np.save, np.eye(3)[[0, 1, 2] * 2]), ROWS) == (NUMBERS, "")
    files = [f"{n}.png" for n in range(6)]
    assert read(table("id,file,label", "{task},{id},{c}", files), files)[0] == CLASSES


def test_a_few_images_are_found_in_a_long_table(read):
    others = "".join(f"q{n},ant\n" for n in range(5_000))
    classes, said = read("code,label\n" + others + table(None, "{stem},{c}", IDS[:1]) + others)
    assert classes == ["ant"] + [None] * 5 and "10,000 rows that no image matches" in said


def test_one_row_of_several_labels_is_found_in_a_long_list(read):
    with pytest.raises(FerrymanError, match="line 5002 gives one image several"):
        read("p0.jpg,ant\n" * 5_001 + "p3.jpg,ant,bee\n")
    with pytest.raises(FerrymanError, match="several labels"):
        read("p0.jpg 1\n" * 5_001 + "p3.jpg 1 2\n")


def test_a_class_may_be_called_like_a_header(read):
    assert read("p0.jpg,tool\np3.jpg,file\np4.jpg,tool\n")[0][3:5] == ["file", "tool"]
    assert read(table("id,x,y,z", "{id},{flags}"))[0] == [*"xyzxyz"]


def test_what_only_looks_like_several_labels_stays_one_class(read):
    for names in (["[0, 10]", "[10, 20]"], ["[1]", "{}", "b"], ["a;b", "a;c", "a"], ["a, b", "c"]):
        rows = "".join(f'{n},"{name}"\n' for n, name in enumerate(names))
        assert read("id,label\n" + rows, ROWS[: len(names)]) == (names, "")


def test_minus_one_beside_one_is_a_class(read):
    celeba = "3\nSmiling Hat\np0.jpg -1  1\np3.jpg  1  1\np4.jpg  1 -1\n"
    classes, said = read(celeba, column="Smiling")
    assert classes[::3] == ["-1", "1"] and not said
    assert not read("id,label\np0,-1\np3,1\np4,0\n")[1]


def test_rows_and_cells_are_limited(read, monkeypatch):
    monkeypatch.setattr("ferryman.data.limits.LABEL_FILE_CELLS", 8)
    for name in ("margin", "tasks", "parquet"):
        with pytest.raises(FerrymanError, match="over the limit"):
            read(CLEAN[name])


@pytest.mark.parametrize("name", ["margin", "ids last", "no header", "upload"])
def test_they_can_be_edited_in_place(read, tmp_path, name):
    read(CLEAN[name])
    LabelFile(tmp_path / "l", [*IDS, "new.jpg"], None).change({0: "bee", 6: "ant"})
    edited = (tmp_path / "l").read_bytes()
    assert read(edited, [*IDS, "new.jpg"]) == (["bee", *CLASSES[1:], "ant"], "")
