"""Every transform class: alone, chained onto a default, and in place of one."""

import functools
import inspect

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions import transforms
from pymc.logprob import transforms as measurable
from pymc_extras.distributions.transforms import PartialOrder

from benchmarks.sweep.judge import judge, prior_draws

ARGUMENTS = {
    "LocTransform": (lambda *inputs: pt.constant(2.0),),
    "ScaleTransform": (lambda *inputs: pt.constant(-2.0),),
    "PowerTransform": (3,),
    "IntervalTransform": (lambda *inputs: (None, pt.constant(0.9)),),
    "Interval": (-0.5, 2),
    "ZeroSumTransform": ([-1],),
    "PartialOrder": (np.array([[0, 1, 1], [0, 0, 0], [0, 0, 0]]),),
}
# They change the shape, so they serve only the distributions whose defaults they are.
OF_MATRICES = {"CholeskyCorrTransform", "CholeskyCovPacked", "CholeskyCovTransform"}
KINDS = {
    kind.__name__: functools.partial(kind, *ARGUMENTS.get(kind.__name__, ()))
    for kind in [*vars(transforms).values(), *vars(measurable).values(), PartialOrder]
    if inspect.isclass(kind) and issubclass(kind, transforms.Transform)
    if not inspect.isabstract(kind) and kind.__name__ not in {"ChainedTransform", *OF_MATRICES}
}
KINDS["descending"] = functools.partial(transforms.Ordered, ascending=False)
KINDS["positive Ordered"] = functools.partial(transforms.Ordered, positive=True)

PRIORS = {
    "Normal": functools.partial(pm.Normal, "x", shape=3),
    "Beta": functools.partial(pm.Beta, "x", 3, 2, shape=3),
    "Gamma": functools.partial(pm.Gamma, "x", 3, 3, shape=3),
    "upper bound": functools.partial(pm.TruncatedNormal, "x", 0, 1, upper=1, shape=3),
    "VonMises": functools.partial(pm.VonMises, "x", 3, 2, shape=3),
    "Dirichlet": functools.partial(pm.Dirichlet, "x", [3.0, 4, 5]),
    "ZeroSumNormal": functools.partial(pm.ZeroSumNormal, "x", shape=3),
}
UNREWRITTEN = pytensor.compile.Mode("py", None)
ORDERS = ("Ordered", "descending", "positive Ordered", "PartialOrder")
USUAL = (*ORDERS, "LogTransform", "LogExpM1", "LogOddsTransform", "Interval", "IntervalTransform")
PAIRS = {
    ("Normal", "transform"): [
        name for name in KINDS if "Sum" not in name and "Simplex" not in name
    ],
    ("Gamma", "transform"): USUAL,
    ("Gamma", "default_transform"): USUAL,
    ("Beta", "default_transform"): USUAL,
    ("upper bound", "transform"): ORDERS,
    ("upper bound", "default_transform"): ORDERS,
    ("VonMises", "transform"): ["CircularTransform", "Interval"],
    ("VonMises", "default_transform"): ["Interval", None],
    ("Dirichlet", "transform"): ORDERS[:2],
    ("Dirichlet", "default_transform"): ["SumTo1", "SimplexTransform", None],
    ("ZeroSumNormal", "transform"): ORDERS[:2],
    ("ZeroSumNormal", "default_transform"): ["ZeroSumTransform", None],
}


def run(prior, place, name):
    models = []

    def build():
        PRIORS[prior](**{place: name and KINDS[name]()})
        models.append(pm.modelcontext(None))

    def within_range(rv, count):
        """A transform that does not reach all of the support cuts the prior down."""
        x, rows, transform = rv.type(), pt.matrix(), models[0].rvs_to_transforms[rv]
        back = x
        if transform is not None:
            back = transform.backward(transform.forward(x, *rv.owner.inputs), *rv.owner.inputs)
        back, kept = pytensor.graph.vectorize_graph(back, {x: rows}), np.empty((0, 3))
        for seed in range(100):
            draws = prior_draws(rv, count, seed)
            with np.errstate(all="ignore"):
                again = back.eval({rows: draws}, mode=UNREWRITTEN)
            if len(kept := np.vstack([kept, draws[np.isclose(again, draws).all(axis=1)]])) >= count:
                break
        return kept[np.arange(count)]  # too few, if the transform leads back nowhere

    return judge(build, within_range)


CASES = {
    f"{prior}, {place}={name}": functools.partial(run, prior, place, name)
    for (prior, place), names in PAIRS.items()
    for name in names
}
