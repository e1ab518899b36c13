import io
import json

import openpyxl
import pytest

from ferryman import FerrymanError, load_images
from tests.helpers import encoded, pictures, write_files

ROWS = [("d/a.png", "NA"), ("d/b.png", "3"), ("d/c.png", ""), ("d/é.png", "None")]
CLEAN = "id,label\n" + "".join(f"{name},{label}\n" for name, label in ROWS)


def workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["My labels"],
        [],
        ["File name", "Label"],
        *((n, 3.0 if c == "3" else c) for n, c in ROWS),
    ]:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


SPELLINGS = {
    "clean": CLEAN,
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16 tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace(",", ";").replace("\n", "\r\n").replace("/", "\\").encode("cp1252"),
    "title and gaps": "Labels, May\n\n"
    + CLEAN.replace("\n", "\n,\n").replace("id,label", "ID,Label"),
    "spaces and floats": CLEAN.replace(",3", ",3.0").replace(",", " , "),
    "bare names": CLEAN.replace("d/", ""),
    "json lines": "\n".join(json.dumps({"file_name": n, "label": c or None}) for n, c in ROWS),
    "xlsx": workbook(),
    "no header": CLEAN.removeprefix("id,label\n"),
    "padded quotes": "id,label\n" + "".join(f'"{name}" , "{label}" \n' for name, label in ROWS),
    "joined": CLEAN.replace("d/c.png", "id,label\nd/c.png"),
}


@pytest.fixture
def labelled(tmp_path):
    def load(content):
        write_files(
            tmp_path,
            {f"set/{n}": encoded(pictures(1)[0][0]) for n, _ in ROWS} | {"labels": content},
        )
        return load_images(tmp_path / "set", labels=tmp_path / "labels")

    return load


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_gives_the_clean_result(labelled, spelling):
    images = labelled(SPELLINGS[spelling])
    names = [[*images.class_names, ""][label] for label in images.labels]
    assert list(zip(images.ids, names, strict=True)) == ROWS
    assert ["UTF-8" in said for said in images.warnings] == [True] * (spelling == "windows")


def test_stray_rows_are_reported_with_their_line(labelled):
    assert "line 6 ('gone.png')" in labelled(CLEAN + "gone.png,3\n").warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "d/a.png,other\n", "line 2 labels.*line 6"),
        (CLEAN + "d/a.png,x,y\n", "line 6: this row has more cells"),
        ("id,label\nx,1\n", "no row matches"),
        ("d/a.png\nd/b.png\n", "not a table of images and labels"),
        ('id,label\nd/a.png,"x\nd/b.png,y\n', "line 2.*quotes"),
        ('d/a.png,"x\nd/b.png,y\n', "line 1.*quotes"),
        ("id,colour\nd/a.png,1\n", "--label-column"),
    ],
)
def test_ambiguous_files_name_the_cause(labelled, content, message):
    with pytest.raises(FerrymanError, match=message):
        labelled(content)


def test_the_size_limit(labelled, monkeypatch):
    monkeypatch.setattr("ferryman.data.tables.label_files.LABEL_FILE_BYTES", 10)
    with pytest.raises(FerrymanError, match="over the limit"):
        labelled(CLEAN)


def test_a_no_break_space_makes_no_second_class(labelled):
    assert labelled("id,label\nd/a.png,red fox\nd/b.png,red\xa0fox\0\n").class_names == ["red fox"]
