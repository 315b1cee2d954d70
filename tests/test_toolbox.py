"""Witness, spectrum, thinning, weights and means, on arrays."""

import dense
import numpy as np
import pytest
from scipy import optimize, stats
from stein_thinning.thinning import thin

from benchmarks import targets
from pymc_ksd import KSDError
from pymc_ksd._tools.means import fit_controls
from pymc_ksd.arrays import (
    independent_test,
    ksd_squared,
    spectrum,
    stein_mean,
    stein_thin,
    stein_weights,
    witness,
)
from pymc_ksd.kernels import IMQ, Gaussian, Linear, Matern, Polynomial

PLAIN = {"precondition": False}


def test_the_u_statistic_is_unbiased_for_two_gaussians(rng):
    # For N(m, 1) against N(0, 1) the scores differ by m, so KSD² = m² E k(x, y).
    expected = 0.7**2 / np.sqrt(1 + 2 / 1.5**2)
    samples = rng.normal(0.7, size=(3000, 12, 1))
    values = [ksd_squared(x, -x, kernel=Gaussian(1.5), estimator="u", **PLAIN) for x in samples]
    assert abs(np.mean(values) - expected) < 3 * stats.sem(values) < 0.03


def test_the_published_test_keeps_its_level_and_has_power(rng):
    def rejections(shift):
        samples = rng.normal(shift, size=(200, 100, 1))
        return np.mean([independent_test(x, -x, n_resamples=200) <= 0.05 for x in samples])

    assert 0.01 <= rejections(0) <= 0.11
    assert rejections(0.5) > 0.9


@pytest.mark.parametrize(
    ("kernel", "function"),
    [
        (IMQ(1.2), dense.imq(1.2)),
        (Matern(2.0, nu=1.5), dense.matern(2.0, 1.5)),
        (Polynomial(2.0, degree=3), dense.polynomial(2.0, 3)),
    ],
)
def test_the_witness_is_svgds_direction(kernel, function, rng):
    x, s, points = rng.normal(size=(3, 30, 2))
    found = witness(x, s, np.vstack([points, x]), kernel=kernel, **PLAIN)
    expected = dense.svgd_direction(function, x, s, np.vstack([points, x]))
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_the_witnesss_rkhs_norm_is_the_ksd(rng):
    x, grid = rng.normal(0.5, 0.7, (40, 1)), np.arange(-8, 8, 0.5)[:, None]
    values = witness(x, -x, grid, kernel=Gaussian(1.0), **PLAIN)
    norm = values.T @ np.linalg.solve(np.exp(-((grid - grid.T) ** 2) / 2), values)
    assert norm.item() == pytest.approx(ksd_squared(x, -x, kernel=Gaussian(1.0), **PLAIN), rel=1e-5)


def test_the_preconditioned_witness_has_the_draws_units(rng):
    x, units = rng.normal(0.5, size=(100, 2)), np.array([1e3, 1e-2])
    np.testing.assert_allclose(witness(x * units, -x / units), witness(x, -x) * units, rtol=1e-6)


def standardised(distribution):
    return lambda u: (distribution.ppf(u) - distribution.mean()) / distribution.std()


@pytest.mark.parametrize(
    ("kind", "quantiles"),
    [
        ("location", stats.norm(0.3).ppf),
        ("scale", stats.norm(0, 0.7).ppf),
        ("skew", standardised(stats.skewnorm(3))),
        ("tails", standardised(stats.uniform())),
    ],
)
def test_the_spectrum_names_the_error_and_sums_to_the_ksd(kind, quantiles):
    x = quantiles((np.arange(1000) + 0.5) / 1000)[:, None]
    result = spectrum(x, -x)
    assert result.kinds[result.contributions[:-1].argmax()] == kind
    assert result.contributions.sum() == pytest.approx(ksd_squared(x, -x))


def test_the_gaussian_kernels_spectrum_has_its_closed_form(rng):
    # Rasmussen and Williams (2006), section 4.3.1, with a = 1/4 and b = 1/(2ℓ²).
    x = rng.normal(size=(200, 1))
    total = 1 / 4 + 1 / 2 + np.sqrt(1 / 16 + 1 / 4)
    expected = np.sqrt(0.5 / total) * (0.5 / total) ** np.arange(4)
    np.testing.assert_allclose(
        spectrum(x, -x, kernel=Gaussian(1.0)).eigenvalues[:4], expected, rtol=0.1
    )


def test_a_linear_kernels_few_eigenfunctions_hold_the_whole_ksd(rng):
    x = rng.normal(0.3, 0.8, (200, 3))
    result = spectrum(x, -x, kernel=Linear())
    assert list(result.kinds) == ["location", "scale", "scale", "scale", "finer"]
    assert result.contributions[:-1].sum() == pytest.approx(ksd_squared(x, -x, kernel=Linear()))


def test_thinning_picks_what_the_stein_thinning_package_picks(rng):
    x, s, _ = targets.log_gamma(1.5 * rng.normal(size=(700, 3)))
    expected = thin(x, s, 60, standardize=False, preconditioner="id")
    np.testing.assert_array_equal(stein_thin(x, s, 60, kernel=IMQ(1.0), **PLAIN), expected)


@pytest.mark.parametrize("n_elements", [1, 7])
def test_thinning_picks_what_a_dense_search_picks_with_a_sum_of_kernels(n_elements, rng):
    x, s, _ = targets.log_gamma(rng.normal(size=(250, n_elements)))
    gram = dense.stein_matrix(dense.gaussian(2.0), x, s)
    gram = gram + 0.5 * dense.stein_matrix(dense.polynomial(3.0, 2), x, s)
    expected = []
    for _ in range(25):
        expected.append(np.argmin(gram.diagonal() + 2 * gram[expected].sum(axis=0)))
    kernel = Gaussian(2.0) + 0.5 * Polynomial(3.0, degree=2)
    np.testing.assert_array_equal(stein_thin(x, s, 25, kernel=kernel, **PLAIN), expected)


def test_regularised_thinning_keeps_out_of_the_saddle(rng):
    x = rng.uniform(-6, 6, (3000, 1))
    centres, ones = np.array([[-3.0], [3.0]]), np.ones(2)
    _, s, logp = targets.mixture(x, centres, ones, ones / 2)
    curvature = 9 / np.cosh(3 * x) ** 2 - 1
    plain, regularised = (
        np.mean(np.abs(x[stein_thin(x, s, 200, kernel=IMQ(1.0), **PLAIN, **extras)]) < 0.5)
        for extras in ({}, {"logp": logp, "curvature": curvature})
    )
    assert regularised <= 0.01 < plain  # the target has 0.006 there


@pytest.mark.parametrize("n_elements", [1, 3, 10])
def test_weights_reach_a_dense_solvers_optimum(n_elements, rng):
    x = rng.normal(0.3, 1.5, (2, 150, n_elements))
    flat = x.reshape(300, -1)
    gram = dense.stein_matrix(dense.imq(1.0), flat, -flat)
    values, vectors = np.linalg.eigh(gram)
    system = np.vstack([(vectors * np.sqrt(values.clip(0))).T, np.full(300, 0.01)])
    best = optimize.nnls(system, np.eye(301)[-1], maxiter=10**5)[0]
    best /= best.sum()
    weights = stein_weights(x, -x, kernel=IMQ(1.0), **PLAIN)
    assert weights.shape == (2, 150) and weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert weights.ravel() @ gram @ weights.ravel() < 1.01 * best @ gram @ best


def test_control_functionals_are_a_gaussian_processs_posterior_mean(rng):
    x = rng.normal(size=(40, 2))
    gram, values = dense.stein_matrix(dense.imq(2.0), x, -x), np.sin(x[:, :1]) + x[:, 1:] ** 2
    (constant,), loads = fit_controls(values, np.ones((40, 1)), gram, 0.01)
    # The process is a constant with a vague prior, plus the Stein kernel, plus noise.
    prior = 1e7 + gram
    weights = np.linalg.solve(prior + 0.01 * np.median(gram.diagonal()) * np.eye(40), values)
    assert constant.item() == pytest.approx(1e7 * weights.sum(), rel=1e-5)
    np.testing.assert_allclose(constant + gram @ loads, prior @ weights, atol=1e-4)


@pytest.mark.parametrize("method", ["auto", "quadratic", "semi-exact quadratic"])
def test_means_are_exact_for_a_gaussian_target(method, rng):
    mean, covariance = np.array([5.0, -2]), np.array([[4, 0.9], [0.9, 0.25]])
    x = rng.multivariate_normal(mean, covariance, (2, 150))
    s = (mean - x) @ np.linalg.inv(covariance)
    result = stein_mean(x[..., None] * x[..., None, :], x, s, method=method)
    np.testing.assert_allclose(result.mean, covariance + np.outer(mean, mean), rtol=1e-8)


def test_means_beat_the_plain_mean_and_their_intervals_cover(rng):
    errors, plain, covered = [], [], []
    for _ in range(25):
        x, s, _ = targets.log_gamma(targets.ar1(rng, (2, 200, 2), 0.4), shape=3.0)
        result = stein_mean(x, x, s)
        errors.append(result.mean - stats.loggamma(3).mean())
        plain.append(x.mean(axis=(0, 1)) - stats.loggamma(3).mean())
        covered.append(np.abs(errors[-1]) < 2 * result.mcse)
    assert np.mean(np.square(errors)) < 0.1 * np.mean(np.square(plain))
    assert np.mean(covered) > 0.82


X = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: stein_thin(X, -X, 0), "1 or more"),
        (lambda: stein_thin(X, -X, 201), "only 200 draws"),
        (lambda: stein_thin(X, -X, 5, curvature=X[:, 0]), "same shape as draws"),
        (lambda: stein_weights(X.repeat(60, 0), -X.repeat(60, 0)), "at most 10,000"),
        (lambda: stein_mean(X[:9], X, -X), "starts with"),
        (lambda: stein_mean(X[:9], X[:9], -X[:9]), "too few effective draws"),
        (lambda: stein_mean(X, X, -X, method="best"), "'auto'"),
        (lambda: witness(X, -X, [[1.0]]), r"shape \(..., 2\)"),
    ],
)
def test_bad_input(call, pattern):
    with pytest.raises(KSDError, match=pattern):
        call()
