"""False alarms on exact chains, one factor at a time from 4 chains × 500 draws × 10 elements."""

from functools import partial

import numpy as np

from benchmarks import targets as t
from benchmarks.study.common import ample, generators, rates
from pymc_ksd.arrays import ksd_test


def case(target=t.gaussian, shape=(4, 500, 10), rho=0.0, runs=1000, chain=t.ar1):
    return target, shape, rho, runs, chain


CASES = {
    "1,000 elements": case(shape=(4, 500, 1000), runs=200),
    "300 skewed elements, ρ = 0.5": case(t.log_gamma, (4, 500, 300), 0.5, 200),
    "10,000 draws": case(shape=(4, 2500, 10), runs=200),
    "40,000 draws, ρ = 0.99": case(shape=(4, 10_000, 10), rho=0.99, runs=200),
    "100 elements": case(shape=(4, 500, 100), runs=200),
    "1 element": case(shape=(4, 500, 1)),
    **{f"ρ = {rho}": case(rho=rho) for rho in (-0.5, 0, 0.5, 0.8, 0.9, 0.95, 0.99)},
    "1 chain": case(shape=(1, 2000, 10), rho=0.5),
    "256 chains, ρ = 0.9": case(shape=(256, 8, 10), rho=0.9),
    "100 draws": case(shape=(4, 25, 10)),
    "400 draws": case(shape=(4, 100, 10)),
    "300 elements, 200 draws": case(shape=(4, 50, 300)),
    "300 skewed elements, 200 draws": case(t.log_gamma, (4, 50, 300)),
    "one slow element": case(rho=[0.9] + [0] * 9),
    "slow variance, fast mean": case(rho=0.9, chain=t.slow_variance),
    "skewed": case(t.log_gamma),
    "skewed, ρ = 0.7": case(t.log_gamma, rho=0.7),
    "Student-t(3)": case(t.student),
    "banana": case(t.banana),
    "funnel": case(t.funnel),
    "funnel, ρ = 0.8": case(t.funnel, rho=0.8),
    "condition number 1e4": case(partial(t.ill_conditioned, condition=1e4)),
    "condition number 1e8": case(partial(t.ill_conditioned, condition=1e8)),
    "scores of infinite variance": case(partial(t.gamma, shape=1.5), (4, 500, 2)),
}


def run(name, settings):
    target, shape, rho, runs, chain = CASES[name]
    p_values, answers, covered = [], [], []
    for rng in generators(name, settings, runs):
        draws, scores, logp = target(chain(rng, shape, rho))
        result = ksd_test(draws, scores, logp=logp, random_seed=rng)
        p_values.append(result.p_value)
        # ESS is slow to compute, and matters only if the test declined.
        answers.append(not result.declined or not ample(draws, scores))
        low, high = result.stein_ess_interval
        covered.append((result.stein_ess, low <= shape[0] * shape[1] <= high))
    ess, covers = np.transpose(covered)
    extra = {"median_ess": float(np.nanmedian(ess)), "interval_covers_n": float(covers.mean())}
    return rates(p_values) | {"declined_with_ample_ess": float(1 - np.mean(answers))} | extra
