"""Draws that are far off are never cleared, whatever hides the error from the scores."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from benchmarks import generator, targets
from benchmarks.study import coupled
from pymc_ksd._arguments import as_sample
from pymc_ksd._chains.mixing import Mixing
from pymc_ksd._check.features import Moments
from pymc_ksd.arrays import ksd_test

SHAPE = (4, 500, 3)


def checked(target, x, with_density=True):
    def log_density(points):
        return target.density(points, None)

    scores = log_density(x.reshape(-1, x.shape[-1]))[1].reshape(x.shape)
    return ksd_test(x, scores, log_density=log_density if with_density else None)


@pytest.mark.parametrize(("index", "kind"), list(enumerate(generator.KINDS)))
def test_a_sample_of_the_generators_traces(index, kind, rng):
    name = list(generator.TARGETS)[index % len(generator.TARGETS)]
    target, x, _ = generator.trace(name, kind, rng, most=6)
    assert generator.report(target, x, 0).conclusion.outcome(0.01) != "clear"


@pytest.mark.parametrize("rows", [np.s_[1, 100:130], np.s_[:, 100:215], np.s_[2, 7]])
def test_a_few_far_draws_are_condemned_with_the_density_and_not_cleared_without(rows, rng):
    x = rng.normal(size=SHAPE)
    x[..., 1][rows] = 200
    result = checked(generator.Gaussian(1), x[..., 1:2])
    assert result.p_value < 0.001 and result.sd_ratio == pytest.approx(x[..., 1].std(), rel=0.1)
    assert not ksd_test(x, -x).p_value > 0.05


def test_draws_too_slow_to_clear_can_be_condemned(rng):
    x = targets.ar1(rng, (4, 500, 1), 0.999)
    assert np.isnan(checked(generator.Gaussian(1), x).p_value)
    assert checked(generator.Gaussian(1), x + 50).p_value < 0.001


@pytest.mark.parametrize("name", ["Gaussian", "heavy-tailed", "hierarchical"])
def test_the_bound_holds_for_chains_that_hardly_move(name, rng):
    target = generator.TARGETS[name](3)
    runs = (target.draws(targets.ar1(rng, (2, 100, 3), 0.9999)) for _ in range(30))
    assert not any(checked(target, x).p_value <= 0.01 for x in runs)


@pytest.mark.parametrize(("mean", "sd", "chains"), [(500, 100, 1), (500, 100, 4), (0, 1000, 4)])
def test_draws_far_out_in_a_heavy_tail_are_found_and_sized(mean, sd, chains, rng):
    x = rng.standard_t(4, SHAPE)
    x[:chains] = rng.normal(mean, sd, x[:chains].shape)
    assert checked(generator.HeavyTailed(3), x, with_density=False).p_value < 0.001
    result = checked(generator.HeavyTailed(3), x)
    assert result.p_value < 0.001 and result.stein_ess < 1
    np.testing.assert_allclose(result.sd_ratio, x.std(axis=(0, 1)) / 2**0.5, rtol=0.25)


def test_a_few_pairs_among_many_elements_are_named(rng):
    x = rng.normal(size=(4, 500, 300))
    x[..., [7, 250]] = 0.5 * x[..., [3, 100]] + 0.75**0.5 * x[..., [7, 250]]
    pairs = ksd_test(x, -x).pairs
    assert {pair for pair, p_value in pairs.items() if p_value < 0.01} == {(3, 7), (100, 250)}


def test_dependence_among_discrete_elements_and_with_continuous_ones(rng):
    flags = generator.Discrete(6)  # three counts, then three fair flags
    x = flags.draws(rng.normal(size=(4, 500, 6)))
    x[..., 5] = (x[..., 3] + x[..., 4]) % 2  # no pair shows this
    assert generator.report(flags, x, 0).conclusion.p_value < 0.001
    x[..., 5] = x[..., 3]
    assert generator.report(flags, x, 0).pairs[3, 5] < 0.001

    mixed = generator.Mixed(3)  # a count, and two normals, of which it centres the first
    z = rng.normal(size=SHAPE)
    z[..., 1] = 0.6 * z[..., 2] + 0.8 * z[..., 1]
    assert generator.report(mixed, mixed.draws(z), 0).pairs[1, 2] < 0.001


def test_dependence_between_counts_that_other_elements_pin(rng):
    mixed, z = generator.Mixed(4), rng.normal(size=(4, 500, 4))  # two normals, and their two means
    z[..., 3] = 0.6 * z[..., 2] + 0.8 * z[..., 3]
    assert min(generator.report(mixed, mixed.draws(z), 0).pairs.values()) < 0.001


def test_draws_that_only_look_far_off_are_cleared_by_a_walk(rng, monkeypatch):
    """One exact draw deep in a funnel does to the features what this does."""
    monkeypatch.setattr(Moments, "target_var_t", np.full(3, 1e-5))
    target = generator.Skewed(3)
    x = target.draws(rng.normal(size=SHAPE))
    assert "far off" in checked(target, x, with_density=False).declined
    assert not checked(target, x).declined


def test_chains_with_the_same_error_are_not_told_apart(rng):
    x = rng.normal(0.7, 0.3, (2, 1000, 20))
    assert not (checked(generator.Skewed(20), x, with_density=False).chain_p_values < 0.05).any()


@pytest.mark.parametrize("target", [targets.gaussian, targets.student])
def test_ess_and_rhat_are_arvizs(target, rng):
    x = target(targets.ar1(rng, (4, 1001, 40), [0.98, 0.95] + [0] * 38))[0]
    x[0, :, 2] += 1
    mixing, chains = Mixing.of(as_sample(x, x)), np.moveaxis(x[..., :3], -1, 0)
    least = np.minimum(*(array_stats.ess(chains, method=method) for method in ("bulk", "mean")))
    np.testing.assert_allclose(mixing.ess[:3], least, rtol=0.05)
    np.testing.assert_allclose(mixing.rhat[:3], array_stats.rhat(chains), rtol=1e-3)


def test_an_ess_under_100_is_never_cleared_and_bounds_the_stein_ess(rng):
    seen = 0
    for _ in range(20):
        x = targets.log_gamma(targets.ar1(rng, (4, 400, 2), [0.88, 0]))
        ess, result = array_stats.ess(x[0][..., 0]), ksd_test(*x[:2])
        seen += ess < 100
        assert ess >= 100 or (result.declined and not result.p_value > 0.05)
        assert result.stein_ess < 3 * 2 * ess
    assert 3 < seen < 20


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("four copies, ρ = 0.9", "copies"),
        ("80% of the noise shared", "one random seed"),
        ("an ensemble, interleaved", "Draws 16 apart"),
    ],
)
def test_chains_that_depend_on_each_other_are_undecided_with_the_cause(case, cause, rng):
    x = coupled.CASES[case](rng)
    result = ksd_test(x, -x)
    assert np.isnan(result.p_value) and cause in result.declined


def test_chains_that_swing_to_and_fro_are_not_taken_for_dependent_ones(rng):
    x = targets.ar1(rng, (8, 1000, 1), -0.8)
    assert not ksd_test(x, -x).declined
