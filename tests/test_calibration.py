"""Each part of the calibration on its own, against a closed form or a brute-force version."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from benchmarks import targets
from pymc_ksd._arguments import as_sample
from pymc_ksd._chains.blocks import Blocks
from pymc_ksd._check.budget import adjusted_p_values
from pymc_ksd._check.evidence import Statistic
from pymc_ksd._check.features import feature_sums
from pymc_ksd._check.signs import N_RESAMPLES, Resampled, Signs, squared_z
from pymc_ksd._target.layout import Layout, Variable


def blocks_of(x):
    return Blocks.cut(as_sample(x, -x).distinct())


def signs_for(n_blocks, rng):
    """Each block is one independent draw in a chain of its own."""
    return Signs.draw(blocks_of(rng.normal(size=(n_blocks, 1, 1))), rng)


def p_values(resampled):
    return adjusted_p_values([Statistic("element", 1.0, resampled)])[0]


@pytest.mark.parametrize("rho", [0.9, 0.95])
def test_blocks_and_their_inflation_give_the_variance_of_an_ar1_total(rho, rng):
    blocks = blocks_of(targets.ar1(rng, (4, 2500, 3), rho))
    covariance = rho ** np.abs(np.arange(2500) - np.arange(2500)[:, None])
    own = blocks.of_draw[:2500]
    within = covariance[own == own[:, None]].sum()
    assert 1.05 < covariance.sum() / within < 1.2
    assert blocks.inflation == pytest.approx(covariance.sum() / within, rel=0.04)


def test_both_kinds_of_statistic_are_discounted_by_the_inflation(rng):
    signs, sums = signs_for(200, rng), rng.normal(0.15, size=(200, 1))
    inflated = replace(signs, blocks=replace(signs.blocks, inflation=1.3))
    for test in (lambda s: s.test_means(sums), lambda s: s.test_pairs([sums @ sums.T])):
        assert test(signs).observed / test(inflated).observed == pytest.approx(1.3, rel=0.03)


def test_a_slow_spread_lengthens_the_blocks(rng):
    # The squares of an AR(1) chain are AR(1) with ρ², whose memory is 4ρ² / (1 − ρ⁴).
    blocks = blocks_of(targets.slow_variance(rng, (4, 2000, 3), 0.95))
    assert 8000 / len(blocks) == pytest.approx(4 * 4 * 0.95**2 / (1 - 0.95**4), rel=0.35)


def test_repeats_become_weights(rng):
    x, counts = rng.normal(size=(60, 2)), rng.integers(1, 6, 60)
    chain = rng.permutation(x.repeat(counts, axis=0))[None]
    sample = as_sample(chain, -chain).distinct()
    found = dict(zip(sample.draws[:, 0], sample.weights * counts.sum(), strict=True))
    assert found == pytest.approx(dict(zip(x[:, 0], counts, strict=True)))


def test_a_p_value_is_the_share_of_all_sign_patterns_that_are_as_extreme(rng):
    half = rng.uniform(0.5, 1.5, 6)
    sums = 0.6 + np.r_[half, -half]  # symmetric about their mean, so that nothing is discounted
    totals = np.array(list(itertools.product([1, -1], repeat=12))) @ sums
    exact = np.mean(np.abs(totals) >= sums.sum() - 1e-9)
    found = p_values(signs_for(12, rng).test_means(sums[:, None])).item()
    assert found == pytest.approx(exact, abs=3 * np.sqrt(exact / N_RESAMPLES))


def test_ties_count_against_rejection():
    largest = np.repeat([1.0, 2, 3], [N_RESAMPLES - 199, 100, 99])
    assert p_values(Resampled(np.array([2.0, 3, 4]), largest)) == pytest.approx([0.1, 0.05, 0.0005])


def test_a_long_tail_on_one_side_does_not_raise_false_alarms(rng):
    sums = stats.gamma(0.5).rvs((30, 20_000), random_state=rng) - 0.5
    plain = sums.sum(axis=0) ** 2 / (sums**2).sum(axis=0)
    assert np.mean(plain > stats.chi2(1).isf(0.01)) > 0.03
    assert np.mean(squared_z(sums, 1.0) > stats.chi2(1).isf(0.01)) < 0.02


def test_one_huge_block_does_not_hide_the_others(rng):
    sums = np.append(rng.normal(0.5, size=200), 1e6)[:, None]
    tested = signs_for(201, rng).test_means(sums)
    assert tested.observed > 200 * 0.5**2 / 2 and p_values(tested) < 0.001


def test_neighbouring_blocks_are_no_evidence(rng):
    signs = Signs.draw(blocks_of(rng.normal(size=(1, 50, 1))), rng)
    noise, index = rng.normal(size=(50, 50)), np.arange(len(signs.blocks))
    pairs = (noise + noise.T)[np.ix_(index, index)]
    near = 100.0 * (np.abs(index - index[:, None]) <= 1)
    assert signs.test_pairs([pairs + near]).observed == signs.test_pairs([pairs]).observed


def test_features_of_exact_draws_have_mean_zero_where_elements_are_many(rng):
    """A frame that was fitted to the draws under test would show here as a bias."""
    x, s, _ = targets.log_gamma(rng.normal(size=(1, 60, 3000)))
    sample = as_sample(x, s)
    totals = feature_sums(sample, Blocks.cut(sample), Layout((Variable("x", (3000,)),))).sum(axis=0)
    assert np.abs(totals.mean(axis=1) / stats.sem(totals, axis=1)).max() < 4


@pytest.mark.parametrize("shares", [(1, 1, 0.001), (0.6, 0.3, 0.1), (0.2, 0.2, 0.6)])
def test_each_statistic_spends_its_share_of_one_budget(shares, rng):
    """Two independent statistics with random signs, and one p-value that needs none."""
    runs, alpha, levels = 20_000, 0.05, (np.arange(N_RESAMPLES) + 0.5) / N_RESAMPLES
    largest = [rng.permutation(stats.expon.ppf(levels)) for _ in range(2)]
    signed = [
        Statistic("joint", share, Resampled(rng.exponential(size=runs), each))
        for share, each in zip(shares, largest, strict=False)
    ]
    *found, bound = adjusted_p_values([*signed, Statistic("modes", shares[2], np.array([0.0004]))])
    expected = alpha * np.divide(shares, sum(shares))
    assert [np.mean(p <= alpha) for p in found] == pytest.approx(expected[:2], rel=0.2)
    assert bound == pytest.approx(0.0004 * alpha / expected[2])
