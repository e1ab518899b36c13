import numpy as np
import pytest

from ferryman.stats.conformal import conformal_threshold, groups_needed, lowest_rate


@pytest.mark.parametrize(("n", "rate", "rank"), [(49, 0.02, 49), (99, 0.05, 95), (120, 0.1, 109)])
def test_without_groups_it_is_the_usual_order_statistic(n, rate, rank):
    scores = np.random.default_rng(0).permutation(n) + 1.0
    assert conformal_threshold(scores, np.arange(n), rate) == rank


def test_too_few_groups_support_no_threshold():
    assert [groups_needed(rate) for rate in (0.01, 0.02, 0.03)] == [99, 49, 33]
    assert groups_needed(lowest_rate(64)) == 64
    assert conformal_threshold(np.arange(96.0), np.arange(96) // 2, 0.02) == np.inf


def test_it_is_the_lowest_threshold_that_controls_the_risk_and_ignores_copies_within_groups():
    rng = np.random.default_rng(0)
    scores, groups = rng.normal(size=200), rng.integers(0, 40, 200)

    def risk(threshold):
        losses = [np.mean(scores[groups == g] > threshold) for g in np.unique(groups)]
        return (sum(losses) + 1) / (len(losses) + 1)

    found = conformal_threshold(scores, groups, 0.1)
    assert found == min(each for each in scores if risk(each) <= 0.1)
    again = groups < 10
    copied = np.append(scores, scores[again]), np.append(groups, groups[again])
    assert conformal_threshold(*copied, 0.1) == found


def test_the_rate_holds_for_new_groups_only_if_groups_are_the_units():
    from scipy.stats import norm

    rng, groups, rates = np.random.default_rng(0), np.arange(200) // 10, []
    for _ in range(400):
        scores = 0.95 * rng.normal(size=20)[groups] + 0.3122 * rng.normal(size=200)
        rates.append(
            [norm.sf(conformal_threshold(scores, g, 0.05)) for g in (groups, np.arange(200))]
        )
    by_group, by_image = np.mean(rates, axis=0)
    assert 0.01 < by_group <= 0.05 < by_image
