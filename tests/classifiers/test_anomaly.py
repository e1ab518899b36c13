import numpy as np
from scipy.spatial.distance import mahalanobis
from sklearn.metrics import roc_auc_score

from ferryman.classifiers.anomaly import PatchDetector, image_scores

MIXING = np.random.default_rng(9).normal(size=(6, 6)) * 0.3 + np.eye(6)


def images(n, seed=0, aligned=0.0, cells=30):
    places = aligned * np.random.default_rng(9).normal(size=(cells, 6))
    return places + np.random.default_rng(seed).normal(size=(n, cells, 6)) @ MIXING


def scored(detector, patches):
    return detector.scores(detector.residuals(patches))


def test_a_score_is_the_mahalanobis_distance_from_its_own_cell_on_a_scale_of_one():
    good, new = images(2000, aligned=2), images(1, 1, aligned=2)[0]
    inverse = np.linalg.inv(MIXING.T @ MIXING)
    expected = np.array(
        [mahalanobis(a, b, inverse) for a, b in zip(new, good.mean(0), strict=True)]
    )
    chi_mean = 15 / 16 * np.sqrt(2 * np.pi)  # With six degrees of freedom.
    np.testing.assert_allclose(
        scored(PatchDetector.around(good), new), expected / chi_mean, rtol=0.06
    )


def test_scores_do_not_depend_on_the_axes_or_the_unit():
    turn = 5 * np.linalg.qr(np.random.default_rng(1).normal(size=(6, 6)))[0]
    good, new = images(20, aligned=1), images(3, 1)
    turned = scored(PatchDetector.around(good @ turn), new @ turn)
    np.testing.assert_allclose(turned, scored(PatchDetector.around(good), new), rtol=1e-4)


def test_only_aligned_images_get_a_mean_for_each_cell():
    apart = [PatchDetector.around(images(12, aligned=a)).means.std(axis=0).mean() for a in (0, 2)]
    assert apart[0] < 0.08 and apart[1] > 1.5


def test_known_defects_help_with_their_kind_and_lower_no_score():
    def units(n, seed, kind=None):
        found = np.random.default_rng(seed).normal(size=(n, 40, 64))
        if kind is not None:
            found[:, :3, kind] += 4.5
        return found

    good, tested = units(40, 0), np.concatenate([units(150, 1), units(150, 2, 0), units(150, 3, 1)])
    plain = PatchDetector.around(good)
    mask = (np.arange(40) < 3).astype(float)
    taught = plain.with_defects(good, [(each, mask) for each in units(8, 4, 0)])
    assert (scored(taught, tested) >= scored(plain, tested)).all()

    def auroc(detector, kind):
        scores = image_scores(scored(detector, tested)).reshape(3, -1)
        return roc_auc_score(np.arange(300) >= 150, np.append(scores[0], scores[1 + kind]))

    known, unseen = (auroc(taught, kind) - auroc(plain, kind) for kind in (0, 1))
    assert known > 0.15 and unseen > -0.04  # Defects this faint are the worst case.
