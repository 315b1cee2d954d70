"""The value of the KSD, against autodiff, a dense version and published figures."""

import subprocess
import sys
from fractions import Fraction

import dense
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import targets
from pymc_ksd import KSDError
from pymc_ksd._elementary import decay, logarithm
from pymc_ksd._stein.formula import own_terms
from pymc_ksd._stein.pairs import Points, block_sums
from pymc_ksd._stein.precondition import Preconditioner
from pymc_ksd._stein.tiles import DEPTH, TILE
from pymc_ksd._target.layout import Layout, Variable
from pymc_ksd.arrays import ksd_squared
from pymc_ksd.kernels import IMQ, Gaussian, Linear, Matern, Polynomial, Radial


class Rational(Radial):
    @staticmethod
    def profile(q, parameters):
        return 1 / (1 + q), -1 / (1 + q) ** 2, 2 / (1 + q) ** 3


class Slipped(Radial):
    @staticmethod
    def profile(q, parameters):
        return 1 / (1 + q), 1 / (1 + q) ** 2, 2 / (1 + q) ** 3


class Uncompilable(Radial):
    @staticmethod
    def profile(q, parameters):
        return Fraction(q), 0, 0


KERNELS = [
    *((Matern(1.4, nu=nu), dense.matern(1.4, nu)) for nu in (1.5, 2.5, 3.5)),
    (Linear(), dense.polynomial(6**0.5, 1)),
    (Polynomial(2.0, degree=3), dense.polynomial(2.0, 3)),
    (Rational(2.0), dense.imq(2.0, -1)),
    (
        0.5 * (Gaussian(1.0) + Linear(1.0) * 3),
        lambda x, y: dense.gaussian(1.0)(x, y) / 2 + 1.5 * dense.polynomial(1.0, 1)(x, y),
    ),
    (IMQ(), dense.imq(6**0.5)),
    (IMQ(0.7, beta=-0.3), dense.imq(0.7, -0.3)),
    (Gaussian(1.3), dense.gaussian(1.3)),
]


def test_the_published_value():
    # From the tests of SteinDiscrepancy.jl.
    x = np.array([[-0.1, 1.2], [0.1, 2.4], [0.8, -0.9], [-2.3, 0.5], [-0.5, 0.1]])
    assert ksd_squared(x, -x, kernel=IMQ(1), precondition=False) == pytest.approx(
        0.807566, abs=5e-7
    )


@pytest.mark.parametrize(("kernel", "function"), KERNELS)
@pytest.mark.parametrize("n_draws", [1, 2 * TILE + 5])
def test_block_sums_match_autodiff(kernel, function, n_draws, rng):
    x, s = rng.normal(size=(2, n_draws, 3))
    x[-1] = x[0]
    weights = rng.uniform(size=n_draws)
    blocks = np.unique(np.sort(rng.integers(9, size=n_draws)), return_inverse=True)[1]
    members = (blocks == np.arange(blocks[-1] + 1)[:, None]) * weights
    expected = members @ dense.stein_matrix(function, x, s) @ members.T
    np.testing.assert_allclose(
        block_sums(kernel, Points(x, s, weights, blocks)), expected, rtol=1e-6
    )


@pytest.mark.parametrize("n_elements", [2, 2 * DEPTH + 3])
def test_sums_that_span_many_tasks_match_a_dense_version(n_elements, rng, monkeypatch):
    monkeypatch.setattr("pymc_ksd._stein.pairs.LEAST_WORK", 1)
    x, s = rng.normal(size=(2, 7 * TILE + 1, n_elements))
    weights, blocks = rng.uniform(size=len(x)), np.arange(len(x)) // 50
    members = (blocks == np.arange(blocks[-1] + 1)[:, None]) * weights
    gram, points = dense.imq_matrix(3.0, x, s), Points(x, s, weights, blocks)
    np.testing.assert_allclose(block_sums(IMQ(3.0), points), members @ gram @ members.T, rtol=1e-8)
    across = block_sums(IMQ(3.0), points, Points.each_alone(x[:250], s[:250]))
    np.testing.assert_allclose(across, members @ gram[:, :250], rtol=1e-8)


def test_the_vectorised_exp_and_log_match_the_c_librarys():
    x = np.append(0, np.geomspace(1e-12, 600, 2000))
    np.testing.assert_allclose(decay(x), np.exp(-x), rtol=1e-10)
    np.testing.assert_allclose(logarithm(1 + x**40), np.log(1 + x**40), rtol=1e-14)


@pytest.mark.parametrize(("kernel", "function"), KERNELS)
def test_gram_matrices_match_autodiff_and_are_positive_semidefinite(kernel, function, rng):
    x, s = rng.normal(size=(2, 2 * TILE + 5, 3))
    expected, points = dense.stein_matrix(function, x, s), Points.each_alone(x, s)
    gram = block_sums(kernel, points)
    np.testing.assert_allclose(gram, expected, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(own_terms(kernel, x, s), expected.diagonal())
    some = block_sums(kernel, points, Points.each_alone(x[:7], s[:7]))
    np.testing.assert_allclose(some, expected[:, :7], rtol=1e-6, atol=1e-9)
    assert np.linalg.eigvalsh(gram).min() > -1e-8


def test_the_median_length_scale():
    x = np.array([[0.0], [1], [4]])
    value = ksd_squared(x, -x, kernel=IMQ("median"), precondition=False)
    assert value == pytest.approx(dense.stein_matrix(dense.imq(3.0), x, -x).mean())


@pytest.mark.parametrize("unit", [1.0, 1e6])
def test_weighted_u_and_v_statistics(unit, rng):
    x, s = rng.normal(size=(2, 40, 3))
    x, s, weights = (x + 1e3) * unit, s / unit, rng.uniform(size=40)
    u, pairs = dense.stein_matrix(dense.imq(unit), x, s), np.outer(weights, weights)
    for estimator, kept in (("v", pairs), ("u", pairs * (1 - np.eye(40)))):
        value = ksd_squared(
            x, s, kernel=IMQ(unit), estimator=estimator, precondition=False, weights=weights
        )
        assert value == pytest.approx(np.average(u, weights=kept), rel=1e-8, abs=0)


def test_integer_weights_equal_repeats(rng):
    x, s, _ = targets.log_gamma(rng.normal(size=(50, 3)))
    counts = rng.integers(4, size=50)
    repeated = ksd_squared(x.repeat(counts, axis=0), s.repeat(counts, axis=0))
    assert ksd_squared(x, s, weights=counts) == pytest.approx(repeated)


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(50, 120))
def test_units_and_origin_do_not_matter(seed, n_elements, n_draws):
    rng = np.random.default_rng(seed)
    x, s, _ = targets.log_gamma(rng.normal(size=(n_draws, n_elements)))
    units = 10.0 ** rng.uniform(-8, 8, n_elements)
    assert ksd_squared((x + 50) * units, s / units) == pytest.approx(ksd_squared(x, s), rel=1e-6)


@pytest.mark.parametrize("condition", [10, 1e8])
def test_a_gaussian_targets_covariance_is_found_from_wrong_draws(condition, rng):
    rotation = np.linalg.qr(rng.normal(size=(5, 5)))[0]
    covariance = rotation * np.geomspace(1, condition, 5) @ rotation.T
    x = (0.5 + rng.exponential([0.3, 1, 1, 1, 3], (200, 5))) @ np.linalg.cholesky(covariance).T
    fitted = Preconditioner.fit(x, -np.linalg.solve(covariance, x.T).T)
    np.testing.assert_allclose(fitted.times(np.eye(5)), covariance, rtol=1e-3)


@pytest.mark.parametrize("n_draws", [45, 400])
def test_reported_sds_match_the_dense_map(n_draws, rng):
    extensions = {0: rng.normal(size=4), 1: rng.normal(size=8)}
    layout = Layout(
        (Variable("a", (3, 7), 1.0, extensions), Variable("b", (9,), -1.0, reverse=True))
    )
    fitted = Preconditioner.fit(*rng.normal(size=(2, n_draws, 30)))
    linear, covariance = layout.report(np.eye(30)), fitted.times(np.eye(30))
    np.testing.assert_allclose(layout.sd(fitted) ** 2, np.diag(linear.T @ covariance @ linear))
    np.testing.assert_allclose(fitted.sd**2, np.diag(covariance))


X = np.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda: ksd_squared(X, X.T), "but scores has shape"),
        (lambda: ksd_squared(X[0], X[0]), r"draws\[..., None\]"),
        (lambda: ksd_squared(X[:0], X[:0]), "0 draws"),
        (lambda: ksd_squared(X, np.where(X == 7, np.nan, X)), "scores .* draw 2, element 1"),
        (lambda: ksd_squared(np.ma.masked_equal(X, 7), X), "draws holds 1"),
        (lambda: ksd_squared(X, X, estimator="w"), "'v' or 'u'"),
        (lambda: ksd_squared(X[:1], X[:1], estimator="u"), "two draws"),
        (lambda: ksd_squared(X, X, weights=[1, 1, -1, 1]), "not negative"),
        (lambda: ksd_squared(X, X, weights=[1, 1]), "one for each draw"),
        (lambda: ksd_squared(*[np.broadcast_to(0.0, (10**8, 9))] * 2), "past the limit"),
        (lambda: ksd_squared(X, X, kernel=Uncompilable()), "cannot compile"),
        (lambda: ksd_squared(X, X, kernel=Slipped()), "disagree with finite differences"),
        (lambda: Matern(nu=0.5), "no second derivative"),
        (lambda: Matern(nu=2), "half-integer"),
        (lambda: -1 * IMQ(), "positive factor"),
        (lambda: Polynomial(degree=0), "whole number"),
        (lambda: IMQ(0), "positive"),
        (lambda: IMQ(beta=0.5), "negative"),
    ],
)
def test_bad_input(call, pattern):
    with pytest.raises(KSDError, match=pattern):
        call()


def test_arrays_import_without_pymc_or_arviz():
    code = "import sys, pymc_ksd.arrays; print({'pymc', 'pytensor', 'arviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
