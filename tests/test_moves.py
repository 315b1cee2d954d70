"""Every kind of move leaves exact draws exact. A slip in a Jacobian would blame good draws."""

import numpy as np
import pymc as pm
import pytest
from helpers import make_trace, prior_draws
from scipy import stats

from pymc_ksd._model.scoring import score_traces
from pymc_ksd._moves.climb import Contraction
from pymc_ksd._moves.columns import ColumnProposal, Exchange, Guide
from pymc_ksd._moves.funnels import Funnel, Slide
from pymc_ksd._moves.metropolis import move


@pytest.fixture(scope="module")
def exact():
    with pm.Model() as model:
        mu, tau = pm.Normal("mu"), pm.LogNormal("tau")  # columns 0 and 1
        pm.Laplace("theta", mu, tau * np.array([1, 2, 3]))  # 2 to 4
        root = pm.math.stack([[tau, 0], [mu, 1]])
        pm.MvNormal("pairs", [0, 1], chol=root, shape=(2, 2))  # 5 to 8
        count, kind = pm.Poisson("count", 3), pm.Categorical("kind", [0.2, 0.5, 0.3])  # 10 and 11
        pm.Normal("follower", count + (kind - 1) ** 2 * 3)  # 9
        pm.Multinomial("cells", 9, [0.2, 0.3, 0.5])  # 12 to 14
    (scored,) = score_traces([make_trace(prior_draws(model, 4000), model)], model, False)
    return scored.sample[:], scored.target


PROPOSALS = {
    **{
        f"column {column}": lambda state, target, column=column: ColumnProposal.fit(
            column, Guide.of(state.values), target
        )
        for column in (0, 9, 10, 11)
    },
    "exchange": lambda state, target: Exchange.fit(12, Guide.of(state.values), target),
    "slide by the graph": lambda state, target: Slide.fit(Funnel(1, 1, np.r_[2:5]), state, target),
    "slide by a field": lambda state, target: Slide(
        1, 0.3, (), Funnel(1, 1, np.r_[2:5]).flow(state.points, state.scores)
    ),
    "contraction": lambda state, target: Contraction(np.ones(10), np.array([0, 2, 3])),
}


@pytest.mark.parametrize("name", PROPOSALS)
def test_exact_draws_stay_exact(name, exact, rng):
    start, target = exact
    proposal, end = PROPOSALS[name](start, target), start
    for _ in range(4):
        end = move(proposal, end, target, rng)
    assert (end.values != start.values).any(axis=1).mean() > 0.3
    before, after = (
        np.column_stack([s.logp, s.values, np.abs(s.values - np.median(start.values, axis=0))])
        for s in (start, end)
    )
    rises, changes = (after > before).sum(axis=0), (after != before).sum(axis=0)
    assert stats.binom.cdf(np.minimum(rises, changes - rises), changes, 0.5).min() > 1e-5


def test_the_graph_says_what_a_scale_governs(exact, rng):
    start, target = exact
    assert [(h.columns, list(h.parents)) for h in target.hierarchies] == [
        (slice(2, 5), [1]),
        (slice(5, 9), [0, 1]),
    ]
    # Without data, the non-centred form leaves only the scale's own prior in the ratio.
    values, jacobian = PROPOSALS["slide by the graph"](start, target)(start, rng)
    gain = target.at_values(values).logp - start.logp + jacobian
    near = np.abs(values[:, 1]) < 4
    np.testing.assert_allclose(
        gain[near], (start.points[near, 1] ** 2 - values[near, 1] ** 2) / 2, atol=1e-5
    )
