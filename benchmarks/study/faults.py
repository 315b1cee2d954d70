"""Power against faults that all chains share, in 4 chains × 500 draws × 10 elements."""

from functools import partial

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from benchmarks.study import peers
from benchmarks.study.common import generators, rates, rhat_or_ess_warns
from pymc_ksd.arrays import ksd_test

SHAPE = (4, 500, 10)


def missing_jacobian(rng):
    x = np.log(rng.gamma(99, size=SHAPE))
    return x, 100 - np.exp(x)


def langevin(rng, step, gradient_noise=0.0, wrong_ratio=False):
    """With `wrong_ratio`, a Metropolis test that forgets that the proposal is not symmetric."""
    x, chains = rng.standard_normal(SHAPE[::2]), []
    for _ in range(200 + SHAPE[1]):
        gradient = -x + gradient_noise * rng.standard_normal(x.shape)
        proposal = x + step * gradient + np.sqrt(2 * step) * rng.standard_normal(x.shape)
        gain = (x**2 - proposal**2) / 2
        x = (
            np.where(-rng.exponential(size=x.shape) < gain, proposal, x)
            if wrong_ratio
            else proposal
        )
        chains.append(x)
    x = np.stack(chains[200:], axis=1)
    return x, -x


def gaussian_fit(rng, shift=0.0, sd=1.0, correlation=0.0):
    """Independent Gaussian draws of a Gaussian target, with their log importance ratios."""
    z = rng.standard_normal(SHAPE)
    x = shift + sd * z
    covariance = correlation ** np.abs(np.arange(10) - np.arange(10)[:, None])
    scores = -x @ np.linalg.inv(covariance)
    return x, scores, (x * scores + z**2).sum(axis=-1) / 2


def wrong(**changes):
    return lambda rng: gaussian_fit(rng, **changes)[:2]


def clipped_tails(rng):
    x = stats.truncnorm(-2.7, 2.7).rvs(SHAPE, random_state=rng)
    return x, -x


def laplace(rng, shape=100):
    z = rng.standard_normal(SHAPE)
    x = np.log(shape) + z / np.sqrt(shape)
    return x, shape - np.exp(x), (shape * x - np.exp(x) + z**2 / 2).sum(axis=-1)


def bad_chain(rng):
    x = rng.standard_normal(SHAPE)
    x[2, :, 0] += 0.3
    return x, -x


CORRELATED = {
    **{f"Langevin, step {h}": partial(langevin, step=h) for h in (0.15, 0.3, 0.6)},
    **{f"SGLD, step {h}": partial(langevin, step=h, gradient_noise=1.5) for h in (0.15, 0.3, 0.6)},
    "wrong acceptance ratio": partial(langevin, step=0.5, wrong_ratio=True),
}
CASES = {
    "missing Jacobian, Gamma(100)": missing_jacobian,
    "likelihood to the power 0.95": wrong(sd=0.95**-0.5),
    "lost prior term, 3% of the precision": wrong(shift=0.03, sd=0.97**-0.5),
    "correlation 0 for 0.05": wrong(correlation=0.05),
    "correlation 0 for 0.1": wrong(correlation=0.1),
    "tails clipped at 2.7 sd": clipped_tails,
    "mean-field VI, correlation 0.1": partial(gaussian_fit, sd=0.99, correlation=0.1),
    "mean-field VI, correlation 0.5": partial(gaussian_fit, sd=0.6**0.5, correlation=0.5),
    "Laplace on log Gamma(100)": laplace,
    "VI stopped early": partial(gaussian_fit, shift=0.02, sd=1.03),
    "one chain in four shifted by 0.3 sd": bad_chain,
    **CORRELATED,
}


def run(name, settings):
    p_values, others = [], {}
    for index, rng in enumerate(generators(name, settings, 200)):
        x, s, *log_ratios = CASES[name](rng)
        result = ksd_test(x, s, random_seed=rng)
        p_values.append(result.p_value)
        alarms = {"rhat_ess": rhat_or_ess_warns(x)}
        if name not in CORRELATED and index < 25:
            paper, aggregated = peers.p_values(x, s, rng)
            alarms |= {"paper": paper[0] <= 0.05, "ksdagg": aggregated[0] <= 0.05}
        if log_ratios:
            alarms["psis"] = (
                array_stats.pareto_khat(log_ratios[0].reshape(1, -1), r_eff=1, log_weights=True)
                > 0.7
            )
        if CASES[name] is bad_chain:
            alarms["chain_named"] = list(np.flatnonzero(result.chain_p_values <= 0.05)) == [2]
        for key, alarm in alarms.items():
            others.setdefault(key, []).append(alarm)
    return rates(p_values) | {key: float(np.mean(alarms)) for key, alarms in others.items()}
