import pytest

import ferryman
from ferryman import FerrymanError
from tests.helpers import pictures, write_files


@pytest.fixture
def tabled(tmp_path, photos):
    """The photos' classes under `species`, beside a column that would be taken unasked."""
    rows = (f"{path.relative_to(photos)},x,{path.parent.name}\n" for path in photos.glob("*/*.png"))
    return write_files(tmp_path, {"t.csv": "id,label,species\n" + "".join(rows)}) / "t.csv"


def test_inputs_without_columns_are_passed_over(tmp_path, run, photos, other_photos, tabled):
    options = {"encoder": run, "label_column": "species", "device": "cpu"}
    probed = ferryman.probe(photos, other_photos, train_labels=tabled, probes="knn", **options)
    plain = ferryman.probe(photos, other_photos, probes="knn", encoder=run, device="cpu")
    assert probed.results["knn"].accuracy == plain.results["knn"].accuracy > 0.5

    options["source_labels"] = tabled
    audited = ferryman.audit(photos, pictures(30)[0], **options)
    assert list(audited.source.classes) == ["ant", "bee", "cat"]
    fitted = ferryman.fit(other_photos, source=photos, out=tmp_path / "model", **options)
    assert fitted.classes == ["ant", "bee", "cat"]
    assert ferryman.sweep(photos, other_photos, corruptions="contrast", severities="1", **options)


@pytest.mark.parametrize("verb", [ferryman.probe, ferryman.audit, ferryman.sweep])
def test_a_column_that_no_input_has_is_refused(verb, run, photos, other_photos):
    with pytest.raises(FerrymanError, match="No input has a column 'species'"):
        verb(photos, other_photos, encoder=run, label_column="species")


def test_other_labels_never_stand_in_and_the_remedy_is_a_real_flag(run, photos, tabled):
    with pytest.raises(FerrymanError, match=r"no column 'genus'\. Set --label-column to one of"):
        ferryman.probe(photos, photos, encoder=run, train_labels=tabled, label_column="genus")
