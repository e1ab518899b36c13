"""Every value in theory_cases.json."""

import numpy as np
import pytest

import ferryman
from ferryman.theory.dm import best_permutation, certificate, reference_figures
from ferryman.theory.points import LabelledPoints
from tests.helpers import theory_case

PER_CLASS = ("class_shift", "class_w1", "margin_drop", "hull_residual")


def assert_matches(found, expected, tolerance=1e-9):
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize(
    "name", ["no_shift", "swapped", "same_means", "translated", "tight_bound", "novel_classes"]
)
def test_the_audit(name):
    case = theory_case(name)
    given = case["input"]
    source, target = ((np.array(given[f"{s}_x"]), given[f"{s}_y"]) for s in ("source", "target"))
    found = ferryman.audit(source, target, normalize=False).to_dict()["targets"][0]
    rows = found["classes"]
    found |= {key: [row[key] for row in rows if row[key] is not None] for key in PER_CLASS}
    found |= {
        f"{key}_{loss}": v for loss in ("hinge", "logistic") for key, v in found[loss].items()
    }
    found["shared_classes"] = [int(row["name"]) for row in rows if row["status"] == "shared"]
    found["target_classes"] = [int(row["name"]) for row in rows if row["n_target"]]
    assert_matches(found, case["expected"], 1e-6)  # Embeddings are stored as float32.


def test_mixed_parts():
    case = theory_case("mixed_parts")
    x, y, centres = map(np.array, case["input"].values())
    assert_matches(reference_figures(LabelledPoints(x, y, 2), centres), case["expected"])


def test_paper_permutation():
    case = theory_case("paper_permutation")
    parts, mass = best_permutation(np.array(case["input"]["part_mass"]))
    assert_matches({"best_permutation": parts, "matched_mass": mass}, case["expected"])


@pytest.mark.parametrize("name", ["collapsed_radius_3", "unstable_views", "certified"])
def test_the_certificate(name):
    case = theory_case(name)
    views, labels, epsilon, sigma = map(np.array, case["input"].values())
    found = certificate(views, labels, float(epsilon), float(sigma))
    probe = ferryman.probes.AugmentedMeanClassifier().fit(views[:, 0], labels, views)
    assert_matches(found | {"augmented_means": probe.coef_}, case["expected"])
    assert certificate(views, labels)["psi"] >= found["psi"]
