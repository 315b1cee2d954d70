"""The test on arrays: small, seeded versions of the study in benchmarks/."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from scipy import stats

from benchmarks import targets
from pymc_ksd import KSDError
from pymc_ksd._moves.walkers import Walkers
from pymc_ksd.arrays import ksd_squared, ksd_test
from pymc_ksd.kernels import IMQ, Gaussian, Linear, Matern, Polynomial

SHAPE = (4, 250, 5)


def p_values(make, runs):
    rngs = (np.random.default_rng([11, run]) for run in range(runs))
    return np.array([ksd_test(*make(rng)[:2], random_seed=rng).p_value for rng in rngs])


def resampled(rng):
    """Importance resampling of a wide proposal: shuffled repeats with the right weights."""
    x = rng.normal(0, 1.4, (600, 2))
    weights = np.exp(-(x**2).sum(axis=1) * (1 - 1.4**-2) / 2)
    return targets.gaussian(rng.choice(x, 2000, p=weights / weights.sum()))


EXACT = {
    "independent": lambda rng: targets.gaussian(targets.ar1(rng, SHAPE)),
    "autocorrelated": lambda rng: targets.gaussian(targets.ar1(rng, SHAPE, 0.7)),
    "antithetic": lambda rng: targets.gaussian(targets.ar1(rng, SHAPE, -0.5)),
    "slow variance": lambda rng: targets.gaussian(targets.slow_variance(rng, SHAPE, 0.8)),
    "short chains": lambda rng: targets.gaussian(targets.ar1(rng, (300, 3, 5), 0.95)),
    "more elements than draws": lambda rng: targets.log_gamma(targets.ar1(rng, (2, 200, 500))),
    "banana": lambda rng: targets.banana(targets.ar1(rng, (4, 250, 6))),
    "funnel": lambda rng: targets.funnel(targets.ar1(rng, SHAPE, 0.5)),
    "few distinct draws": lambda rng: targets.gaussian(rng.choice(rng.normal(size=(100, 3)), 1000)),
    "weighted": resampled,
}


@pytest.fixture(scope="module")
def exact_p_values():
    return {name: p_values(make, 100) for name, make in EXACT.items()}


@pytest.mark.parametrize("name", EXACT)
def test_false_alarms_keep_to_the_level(name, exact_p_values):
    p = exact_p_values[name]
    assert np.isnan(p).mean() < 0.15
    assert (p <= 0.05).sum() <= stats.binom.ppf(0.999, 100, 0.05)


@pytest.mark.parametrize("level", [0.01, 0.05, 0.2, 0.5])
def test_pooled_p_values_are_neither_too_small_nor_far_too_large(level, exact_p_values):
    p = np.concatenate(list(exact_p_values.values()))
    least, most = stats.binom.ppf([0.001, 0.999], len(p), [level / 2, level])
    assert least <= (p <= level).sum() <= most


def test_scores_of_infinite_variance_decline_or_keep_to_the_level():
    p = p_values(lambda rng: targets.gamma(targets.ar1(rng, (4, 250, 2)), 1.3), 100)
    assert (p <= 0.05).sum() <= stats.binom.ppf(0.999, 100, 0.05)


def test_slow_chains_get_no_p_value(rng):
    result = ksd_test(*targets.gaussian(targets.ar1(rng, SHAPE, 0.995))[:2])
    assert np.isnan([result.p_value, *result.element_p_values]).all()
    assert "autocorrelation time" in result.declined


@pytest.mark.parametrize(("shift", "scale"), [(0.2, 1), (0, 0.85)])
def test_one_bad_element_among_many_is_named_and_sized(shift, scale, rng):
    z = targets.ar1(rng, (4, 1000, 60), 0.3)
    z[..., 7] = shift + scale * z[..., 7]
    result = ksd_test(z, -z)
    assert list(np.flatnonzero(result.element_p_values < 0.01)) == [7]
    assert result.mean_shift[7] == pytest.approx(z[..., 7].mean())
    assert result.sd_ratio[7] == pytest.approx(z[..., 7].std())


def test_right_marginals_with_a_wrong_correlation_are_found(rng):
    x = rng.normal(size=(4, 500, 2))
    assert ksd_test(x, -x @ np.linalg.inv([[1, 0.25], [0.25, 1]])).p_value < 0.01


def test_one_wild_draw_does_not_hide_a_shift(rng):
    x = rng.normal(0.3, size=SHAPE)
    x[0, 0] = 1e4
    assert ksd_test(x, -x).p_value < 0.01


@pytest.mark.parametrize("target", [targets.log_gamma, targets.funnel])
def test_units_do_not_change_the_verdict(target, rng):
    x, s, _ = target(targets.ar1(rng, SHAPE, 0.3) + 0.05)
    units = 10.0 ** np.array([-6, 0, 3, 8, -1])
    plain, scaled = ksd_test(x, s), ksd_test((x + 7) * units, s / units)
    np.testing.assert_allclose(scaled.element_p_values, plain.element_p_values, atol=0.003)
    assert scaled.p_value == pytest.approx(plain.p_value, abs=0.003)
    assert scaled.stein_ess == pytest.approx(plain.stein_ess, rel=1e-4)
    assert plain.ksd**2 == pytest.approx(ksd_squared(x, s))


@pytest.mark.parametrize(
    "edit", [lambda x, k: x + k, lambda x, k: x * np.exp(k), lambda x, k: x * np.exp(-k)]
)
def test_stein_ess_starts_near_n_and_falls_as_the_error_grows(edit, rng):
    z = rng.normal(size=(2000, 10))
    ess = [ksd_test(x := edit(z, size), -x).stein_ess for size in (0, 0.1, 0.3, 1, 3)]
    assert 1200 < ess[0] < 3200 and ess[-1] < 20
    assert np.all(np.diff(ess) < 0)


def test_sizes_off_a_gaussian_target_are_measured_or_left_out(rng):
    """The mean-field fit of a funnel, for which Stein's identity alone points the wrong way."""

    def log_density(points):
        v, rest = points[:, :1], points[:, 1:]
        z = np.hstack([v / 3, rest * np.exp(-v / 2)])
        _, scores, logp = targets.funnel(z[None])
        return logp[0], scores[0]

    x = rng.normal(0, [0.7, 0.9, 0.9, 0.9], (1000, 4))
    scores = log_density(x)[1]
    assert np.isnan(ksd_test(x, scores).sd_ratio[0])
    measured = ksd_test(x, scores, log_density=log_density)
    assert measured.sd_ratio[0] == pytest.approx(0.7 / 3, rel=0.25)


def test_sizes_survive_a_restart_that_the_budget_cuts_short(rng, monkeypatch):
    adapt, rounds = Walkers.adapt, itertools.count()
    monkeypatch.setattr(Walkers, "adapt", lambda *given: adapt(*given) and next(rounds) < 8)
    monkeypatch.setattr("pymc_ksd._check.sizes.ROUGH_ESS", 10**6)
    x = rng.normal(0, 0.5, (1000, 20))
    found = ksd_test(
        x, -np.tanh(x), log_density=lambda x: (-np.log(np.cosh(x)).sum(1), -np.tanh(x))
    )
    np.testing.assert_allclose(found.sd_ratio, 0.5 / (np.pi / 2), rtol=0.15)  # a hyperbolic secant


@pytest.mark.parametrize(("n_elements", "widths"), [(1, [1, 1]), (12, [2, 1])])
def test_the_log_density_shows_wrong_mode_weights(n_elements, widths, rng):
    centres, widths = np.outer([0, 15], np.eye(n_elements)[0]), np.array(widths, dtype=float)
    for shares, wrong in (([0.8, 0.2], True), ([0.5, 0.5], False)):
        mode = rng.choice(2, (4, 500), p=shares)
        x = rng.normal(centres[mode], widths[mode, None])
        _, s, logp = targets.mixture(x, centres, widths, np.array([0.5, 0.5]))
        result = ksd_test(x, s, logp=logp)
        assert (result.p_value < 0.01) is wrong
        assert [m.share_of_draws for m in result.modes] == pytest.approx(shares, abs=0.04)
        assert [m.share_of_mass for m in result.modes] == pytest.approx([0.5, 0.5], abs=0.04)


def half_normal(points):
    return np.where(points > 0, -(points**2) / 2, -np.inf).sum(axis=1), -points


def test_a_bare_function_is_probed_for_walls(rng):
    x = np.abs(rng.normal(size=SHAPE))
    result = ksd_test(x, -x, log_density=half_normal)
    assert (
        result.p_value > 0.01 and np.isnan(result.ksd) and "abruptly to zero" in result.skipped[0]
    )
    x[..., 2] *= 1.4
    result = ksd_test(x, -x, log_density=half_normal)
    assert list(np.flatnonzero(result.element_p_values < 0.01)) == [2]
    assert result.sd_ratio[2] == pytest.approx(1.4, rel=0.12)


def test_a_bare_function_is_searched_for_modes(rng):
    def log_density(points):
        if np.abs(points).max() > 60:
            raise FloatingPointError
        centres, widths = np.array([[0.0, 0], [12, 0]]), np.ones(2)
        return targets.mixture(points, centres, widths, np.array([0.3, 0.7]))[:0:-1]

    x = rng.normal(size=(2, 500, 2))
    # The user's own logp may differ from the function's by a constant.
    result = ksd_test(x, -x, logp=50 - (x**2).sum(axis=-1) / 2, log_density=log_density)
    assert result.p_value < 0.001
    assert [mode.share_of_mass for mode in result.modes] == pytest.approx([0.3, 0.7], abs=0.03)
    assert ksd_test(x, -x, log_density=log_density, search_budget=0).p_value > 0.01


def test_a_function_in_single_precision_is_not_taken_to_jump(rng):
    def log_density(points):
        return (-1e4 - (points**2).sum(axis=1) / 2).astype(np.float32), -points

    x = rng.normal(size=SHAPE)
    assert ksd_test(x, -x, log_density=log_density).p_value > 0.01


def test_draws_that_stop_short_of_a_neck_are_found(rng):
    z = targets.ar1(rng, (4, 1000, 8), 0.5)
    z[..., 0] = stats.truncnorm(-1.6, np.inf).ppf(stats.norm.cdf(z[..., 0]))
    assert ksd_test(*targets.funnel(z)[:2]).element_p_values[0] < 0.01


@pytest.mark.parametrize(
    "kernel", [Gaussian(), Matern(nu=1.5), Linear(), Polynomial(), IMQ("median") + 2 * Gaussian()]
)
def test_every_kernel_serves(kernel, rng):
    x = rng.normal(size=SHAPE)
    result = ksd_test(x, -x, kernel=kernel)
    assert result.p_value > 0.01 and 400 < result.stein_ess < 2500
    assert result.ksd**2 == pytest.approx(ksd_squared(x, -x, kernel=kernel))
    assert ksd_test(x + 0.3, -x - 0.3, kernel=kernel).p_value < 0.01


def test_calls_from_several_threads_agree(rng):
    x = rng.normal(size=SHAPE)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(partial(ksd_test, x), [-x] * 8))
    assert {result.p_value for result in results} == {ksd_test(x, -x).p_value}


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"logp": np.zeros(3)}, "one for each draw"),
        ({"logp": np.full(SHAPE[:2], -np.inf)}, "NaN or infinity"),
        ({"log_density": lambda x: (x, x)}, "must return log densities of shape"),
        ({"log_density": half_normal}, "not finite at"),
        ({"search_budget": -1}, "0 or more"),
    ],
)
def test_bad_arguments(arguments, pattern, rng):
    x = rng.normal(1, size=SHAPE)
    with pytest.raises(KSDError, match=pattern):
        ksd_test(x, -x, **arguments)
