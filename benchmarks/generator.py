"""Random traces with a known truth: targets crossed with corruptions, at random sizes.

Each target maps standard normal chains to exact draws: continuous columns, then discrete ones.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from benchmarks import targets
from pymc_ksd._chains.sample import Sample
from pymc_ksd._check.case import Case
from pymc_ksd._check.pipeline import check
from pymc_ksd._target.layout import Layout, Variable
from pymc_ksd._target.target import Target
from pymc_ksd.kernels import IMQ

N_CHAINS, N_DRAWS = 4, 1000
POISSON = stats.norm.ppf(stats.poisson(4).cdf(np.arange(24)))
LOG_POISSON = stats.poisson(4).logpmf(np.arange(100_000))


def _log_poisson(k):
    return np.where(k >= 0, LOG_POISSON.take(k, mode="clip"), -np.inf).sum(axis=1)


class Gaussian:
    """Neighbouring elements have a correlation of 0.6."""

    def __init__(self, size):
        self.size, self.n_counts, self.n_flags = size, 0, 0

    def draws(self, z):
        x = z.copy()
        for column in range(1, self.size):
            x[..., column] = 0.6 * x[..., column - 1] + 0.8 * z[..., column]
        return x

    def density(self, x, k):
        z = np.hstack([x[:, :1], (x[:, 1:] - 0.6 * x[:, :-1]) / 0.8])
        scores = -z / np.append(1, np.full(self.size - 1, 0.8))
        scores[:, :-1] += 0.75 * z[:, 1:]
        return -(z**2).sum(axis=1) / 2, scores


class Skewed(Gaussian):
    def draws(self, z):
        return np.log(-special.log_ndtr(-z))

    def density(self, x, k):
        return (x - np.exp(x)).sum(axis=1), 1 - np.exp(x)


class HeavyTailed(Gaussian):
    def draws(self, z):
        return targets.student(z, 4)[0]

    def density(self, x, k):
        return -2.5 * np.log(4 + x**2).sum(axis=1), -5 * x / (4 + x**2)


class Hierarchical(Gaussian):
    """The first element is the log variance of up to 20 others."""

    def draws(self, z):
        return np.dstack([z[..., :1], z[..., 1:21] * np.exp(z[..., :1] / 2), z[..., 21:]])

    def density(self, x, k):
        v, scores = x[:, :1], -x
        scores[:, 1:21] *= np.exp(-v)
        squares = -x[:, 1:21] * scores[:, 1:21]
        logp = ((x * scores).sum(axis=1) - squares.shape[1] * v[:, 0]) / 2
        scores[:, 0] += (squares - 1).sum(axis=1) / 2
        return logp, scores


class Multimodal(Gaussian):
    """The first element has equal modes at ±5."""

    def draws(self, z):
        x, u = z.copy(), 2 * special.ndtr(-np.abs(z[..., 0]))
        x[..., 0] = np.sign(z[..., 0]) * (5 - special.ndtri(u.clip(1e-15, 1 - 1e-15)))
        return x

    def density(self, x, k):
        scores = -x
        scores[:, 0] += 5 * np.tanh(5 * x[:, 0])
        return np.logaddexp(5 * x[:, 0], -5 * x[:, 0]) - (x**2).sum(axis=1) / 2, scores


class Discrete(Gaussian):
    """Poisson counts, then fair flags."""

    def __init__(self, size):
        self.size, self.n_counts, self.n_flags = size, size // 2, size - size // 2

    def draws(self, z):
        counts, flags = np.split(z, [self.n_counts], axis=-1)
        return np.dstack([np.searchsorted(POISSON, counts), flags > 0]).astype(float)

    def density(self, x, k):
        return _log_poisson(k[:, : self.n_counts]), x


class Mixed(Gaussian):
    """Up to ten Poisson counts are each the mean of one of the normal elements."""

    def __init__(self, size):
        self.size, self.n_counts, self.n_flags = max(size, 2), int(np.clip(size // 2, 1, 10)), 0

    def draws(self, z):
        x, count = z.copy(), self.n_counts
        x[..., -count:] = np.searchsorted(POISSON, z[..., -count:])
        x[..., :count] += x[..., -count:]
        return x

    def density(self, x, k):
        scores = -x
        scores[:, : self.n_counts] += k
        return _log_poisson(k) - (scores**2).sum(axis=1) / 2, scores


TARGETS = {
    "Gaussian": Gaussian,
    "skewed": Skewed,
    "heavy-tailed": HeavyTailed,
    "hierarchical": Hierarchical,
    "multimodal": Multimodal,
    "discrete": Discrete,
    "mixed": Mixed,
}
KINDS = (
    *("stretch frozen", "stretch shifted", "chain widened", "share shifted", "tail cut"),
    *("pairs correlated", "weight moved", "all shifted", "all widened", "chain frozen"),
)
# These were first run on the finished method.
UNSEEN = ("stretch widened", "chain shifted", "share widened", "tail stretched", "all narrowed")


def _log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def _rows(place, rng):
    rows, share = np.zeros((N_CHAINS, N_DRAWS), dtype=bool), _log_uniform(rng, 0.01, 0.5)
    if place == "stretch":
        length = min(round(share * rows.size), N_DRAWS)
        start = rng.integers(N_DRAWS - length + 1)
        rows[rng.integers(N_CHAINS), start : start + length] = True
    elif place == "chain":
        rows[rng.integers(N_CHAINS)] = True
    else:
        rows = rng.uniform(size=rows.shape) < (share if place == "share" else 1)
    return rows[..., None]


def _corrupted(kind, target, z, chosen, truth, rng):
    """Return draws in which the chosen elements are wrong, by a random amount."""
    (place, change), z, side = kind.split(), z.copy(), rng.choice([-1, 1])
    if kind == "tail cut":
        z[..., chosen] = side * special.ndtri(special.ndtr(z[..., chosen]) * rng.uniform(0.3, 0.8))
    elif kind == "weight moved":
        u = special.ndtr(z[..., chosen])
        z[..., chosen] = side * special.ndtri(
            np.interp(u, [0, rng.uniform(0.7, 0.98), 1], [0, 0.5, 1])
        )
    elif kind == "pairs correlated":
        rho = side * rng.uniform(0.5, 1)
        for first, second in zip(chosen[::2], chosen[1::2], strict=False):
            z[..., second] = rho * z[..., first] + np.sqrt(1 - rho**2) * z[..., second]
    x = target.draws(z)
    y = (x[..., chosen] - truth.mean[chosen]) / truth.sd[chosen]
    size, rows = _log_uniform(rng, 0.5, 1000 if rng.uniform() < 0.3 else 20), _rows(place, rng)
    if kind == "tail stretched":
        y = np.where(side * y > 1, y + size * (y - side), y)
    elif change in ("shifted", "widened", "narrowed", "frozen"):
        edits = {"shifted": y + side * size, "widened": y * (1 + size), "narrowed": y / (1 + size)}
        y = np.where(rows, edits.get(change, side * size), y)
    x[..., chosen] = truth.mean[chosen] + y * truth.sd[chosen]
    first_count, first_flag = (
        target.size - target.n_counts - target.n_flags,
        target.size - target.n_flags,
    )
    x[..., first_count:] = x[..., first_count:].round().clip(0)
    x[..., first_flag:] = x[..., first_flag:].clip(max=1)
    return x


@dataclass
class Truth:
    """Each element's mean and sd, in closed form."""

    mean: np.ndarray
    sd: np.ndarray

    @classmethod
    def of(cls, target):
        if type(target) in (Gaussian, Skewed, HeavyTailed):
            mean, sd = {Gaussian: (0, 1), Skewed: (-np.euler_gamma, np.pi / 6**0.5)}.get(
                type(target), (0, 2**0.5)
            )
            return cls(np.full(target.size, float(mean)), np.full(target.size, float(sd)))
        mean, sd = np.zeros(target.size), np.ones(target.size)
        if type(target) is Hierarchical:
            sd[1:21] = np.exp(0.25)
        elif type(target) is Multimodal:
            sd[0] = 26**0.5
        elif type(target) is Discrete:
            mean[:], sd[:] = 0.5, 0.5
            mean[: target.n_counts], sd[: target.n_counts] = 4, 2
        else:
            count = target.n_counts
            mean[:count], sd[:count], mean[-count:], sd[-count:] = 4, 5**0.5, 4, 2
        return cls(mean, sd)


def _is_gross(x, exact, chosen, truth, target):
    x, exact = (v.reshape(-1, target.size)[:, chosen[:20]] for v in (x, exact))
    mean, sd = truth.mean[chosen[:20]], truth.sd[chosen[:20]]
    with np.errstate(all="ignore"):
        correlation = np.abs(np.corrcoef(x.T) - np.corrcoef(exact.T))
        errors = (
            np.abs(x.mean(axis=0) - mean) / sd / 0.5,
            np.abs(np.log(x.std(axis=0) / sd)) / np.log(1.5),
        )
    probability = np.abs((x > mean).mean(axis=0) - (exact > mean).mean(axis=0))
    return np.nanmax([*np.ravel(errors), *np.ravel(correlation / 0.5), *(probability / 0.25)]) >= 1


def trace(name, kind, rng, most=1000):
    """Return a target, its draws and its truth. With a `kind`, the draws have a gross error."""
    while True:
        target = TARGETS[name](round(_log_uniform(rng, 0.7, most)))
        truth, rho = Truth.of(target), rng.choice([0, 0.5, 0.8])
        z = targets.ar1(rng, (N_CHAINS, N_DRAWS, target.size), rho)
        exact = target.draws(z)
        if kind is None:
            return target, exact, truth
        for _ in range(10):
            count = min(rng.choice([1, 2, 6, target.size]), target.size)
            # The first element is the special one of its target, and so is often among them.
            chosen = np.unique(
                [0] * (rng.uniform() < 0.3) + list(rng.permutation(target.size)[:count])
            )
            x = _corrupted(kind, target, z, rng.permutation(chosen), truth, rng)
            if np.isfinite(_evaluated(target, x)[2]).all() and _is_gross(
                x, exact, chosen, truth, target
            ):
                return target, x, truth


@np.errstate(all="ignore")
def _evaluated(target, x):
    points, discrete = np.hsplit(
        x.reshape(-1, target.size), [target.size - target.n_counts - target.n_flags]
    )
    logp, scores = target.density(points, discrete := discrete.astype(np.int64))
    # The product refuses draws whose scores overflow, and that is no all-clear.
    return (
        points.copy(),
        discrete,
        np.where(np.abs(scores).max(axis=1, initial=0) < 1e100, logp, np.nan),
        scores,
    )


def report(target, x, seed, with_density=True):
    """Check the draws as a trace is checked, without the cost of building a PyMC model."""
    points, discrete, logp, scores = _evaluated(target, x)
    sizes = {"x": points.shape[1], "count": target.n_counts, "flag": target.n_flags}
    variables = [
        Variable(name, (n,), n_categories=2 * (name == "flag")) for name, n in sizes.items() if n
    ]
    first = int(sizes["x"] > 0)
    layouts = Layout(tuple(variables[:first])), Layout(tuple(variables[first:]))
    known = Target(*layouts, np.errstate(all="ignore")(target.density) if with_density else None)
    sample = Sample.of(
        points, discrete, logp if with_density else logp * np.nan, scores, np.arange(len(x))
    )
    return check(Case.of(sample, known, IMQ(), seed, None))
