"""The whole check on arrays: is there an error, where, and how large."""

import functools
from dataclasses import dataclass, field

import numpy as np

from pymc_ksd.arrays._accuracy import Features, stein_ess
from pymc_ksd.arrays._blocks import Blocks
from pymc_ksd.arrays._discrete import MAX_ELEMENTS, Discrete, flow_sums, usual_ess
from pymc_ksd.arrays._elements import N_FEATURES, Moments, feature_sums
from pymc_ksd.arrays._families import SHARES, element_families, strongest
from pymc_ksd.arrays._funnels import find_funnels, funnel_family
from pymc_ksd.arrays._joint import Joint
from pymc_ksd.arrays._moves import Walkers
from pymc_ksd.arrays._precondition import Preconditioner
from pymc_ksd.arrays._regions import Regions
from pymc_ksd.arrays._sample import Sample
from pymc_ksd.arrays._signs import N_RESAMPLES, Family, adjusted_p_values, draw_signs, pair_family
from pymc_ksd.arrays._sizes import Sizes, first_order_sizes, marginal_quantiles, measured_sizes
from pymc_ksd.arrays._tails import unbalanced_column
from pymc_ksd.arrays._target import Target
from pymc_ksd.arrays._types import Array, Track, silently
from pymc_ksd.errors import KSDError
from pymc_ksd.kernels import Kernel

SUSPICIOUS = 0.05  # the p-value at which more gradients are worth spending
LEAST_ALPHA = 0.001
CHOSEN_DRAWS = "These draws were chosen to make the KSD small, so it cannot test them."
NECK_DEPTH = 0.5  # how much deeper than the draws the posterior must reach, in sd
MAX_SCALE_ELEMENTS = 200  # a funnel's scale is looked for in variables up to this size


@dataclass
class Part:
    """The statistics of the continuous elements and variables, or of the discrete ones."""

    elements: dict[str, Array] = field(default_factory=dict)
    variables: dict[str, Array] = field(default_factory=dict)
    features: Features | None = None


class Check:
    """Tests finite draws and scores of shape (chain, draw, column), and holds what it found."""

    def __init__(
        self,
        draws: Array,
        scores: Array,
        target: Target,
        kernel: Kernel,
        rng: np.random.Generator,
        track: Track = silently,
        chosen: bool = False,
    ) -> None:
        self._target, self._rng, self._track = target, rng, track
        values = None if target.discrete is None else target.discrete.values
        self.sample = Sample.merge_repeats(draws, scores, values)
        self.blocks = Blocks.cut(self.sample)
        self._signs = draw_signs(len(self.blocks), rng)
        self._families: dict[str, Family] = {}
        self._relative: list[Array] = []

        self.declined, self.culprit = self.blocks.shortfall, self.blocks.slowest_column
        if chosen:
            self.declined = CHOSEN_DRAWS
        elif (
            not self.declined
            and (column := unbalanced_column(self.sample, self.blocks)) is not None
        ):
            self.declined = "A few draws with extreme scores dominate the statistic."
            self.culprit = column

        self.continuous, self.discrete = Part(), Part()
        self.joint: Joint | None = None
        self.regions, self.measured = Regions(), False
        self._necks: dict[int, float] = {}  # each funnel's element, and its neck's side
        if draws.shape[-1]:
            self._examine_continuous(kernel)
            if not self.declined:
                self._examine_funnels()
                self.regions = Regions.find(self.sample, self.blocks, target, self._signs, rng)
                self._families |= self.regions.families
        if target.discrete is not None and target.discrete.values.shape[1] <= MAX_ELEMENTS:
            self._examine_discrete(target.discrete)

        if not self._relative:
            raise KSDError(
                f"There is no continuous variable, and more than {MAX_ELEMENTS:,} discrete "
                "elements, which is past the limit. Use R-hat and ESS."
            )
        # The joint kernel barely notices draws that are too narrow; the elements' kernels do.
        self.relative = np.mean(self._relative, axis=0)
        self.stein_ess, self.stein_ess_interval = stein_ess(self.relative, self.blocks, self._signs)
        if target.discrete is not None and self.discrete.features is not None:
            # One move cannot show how slowly an element mixes.
            inverse = np.nan_to_num(1 / usual_ess(self.sample, self.blocks))
            self._cap_ess(self.discrete, target.discrete.variables, inverse)
        self._calibrate(len(draws))

    @property
    def ksd(self) -> float:
        if self.joint is None:
            return float(np.linalg.norm(self.discrete.variables["ksd"]))
        return float(np.sqrt(max(self.joint.pair_sums.sum(), 0.0)))

    def measure(self) -> None:
        """Add each continuous element's mean shift, sd ratio and marginal quantiles."""
        if self.joint is None:
            return
        sample, layout, log_density = self.sample, self._target.layout, self._target.log_density
        if np.any(self.discrete.elements.get("p_value", 1) <= SUSPICIOUS):
            # Sizes are taken given the discrete values, and would inherit their error.
            sizes = Sizes(*np.full((4, layout.elements[-1].stop), np.nan))
        elif log_density is not None and self.p_value <= SUSPICIOUS:
            scales, _ = layout.small_columns(MAX_SCALE_ELEMENTS)
            walkers = Walkers(sample, self._covariance, scales, log_density, self._rng)
            sizes = measured_sizes(sample, self.blocks, layout, walkers, self._track)
        else:
            sizes = first_order_sizes(self._moments, flagged=not self.p_value > SUSPICIOUS)
        self.continuous.elements |= sizes.statistics
        self.measured = sizes.reached is not None
        self._sizes = sizes
        # A preconditioner fitted to draws that have collapsed far off can understate their error.
        self._cap_ess(self.continuous, layout.elements, sizes.one_over_ess)
        # Other errors can fail the test for a neck too, so the posterior must bear it out.
        for element, side in self._necks.items() if self.p_value <= SUSPICIOUS else ():
            draws, target = side * self.marginals[:, :, element]
            near = np.abs(sizes.mean_shift).max() < 1.5
            if not (near and draws.min() - target.min() > NECK_DEPTH * target.std()):
                self.continuous.elements["funnel_p_value"][element] = np.nan

    @functools.cached_property
    def marginals(self) -> Array:
        return marginal_quantiles(self.sample, self._target.layout, self._sizes)

    def _examine_continuous(self, kernel: Kernel) -> None:
        sample, blocks, layout = self.sample, self.blocks, self._target.layout
        self._covariance = Preconditioner.fit(sample.draws, sample.scores, sample.weights)
        self.joint = Joint.of(sample, blocks, self._covariance, kernel, self._track)
        self._relative.append(self.joint.pair_sums / self.joint.one_draw)
        self._moments = Moments.of_elements(sample, self._covariance, layout)
        sums = feature_sums(sample, blocks, layout)
        one_draw = N_FEATURES * self._moments.target_var_t
        self._record(self.continuous, Features(sums, one_draw), layout.elements)
        if not self.declined:
            self._families |= element_families(sums, layout.elements, blocks, self._signs)
            for name, views in self.joint.tested.items():
                self._families[name] = pair_family(views, self._signs, blocks)

    def _examine_funnels(self) -> None:
        columns, elements = self._target.layout.small_columns(MAX_SCALE_ELEMENTS)
        x, s = self.sample.draws, self.sample.scores
        if funnels := find_funnels(x, s, columns, most_scaled=len(x) // 30):
            self.culprit = funnels[0].column  # chains that stick do so in its neck
            self._families["funnel"] = funnel_family(funnels, self.sample, self.blocks, self._signs)
            signs = self._target.layout.report(np.ones((1, x.shape[1])))[0]
            for rank, funnel in enumerate(funnels):
                element = elements[np.searchsorted(columns, funnel.column)]
                # An element within a stronger funnel has no neck of its own to name.
                own = not any(funnel.column in stronger.scaled for stronger in funnels[:rank])
                self._necks[element] = funnel.side * signs[element] * own

    def _examine_discrete(self, discrete: Discrete) -> None:
        sums, variance = flow_sums(discrete, self.sample, self.blocks, self._rng, self._track)
        self._record(self.discrete, Features(sums, variance), discrete.variables)
        self._movable = ~np.isnan(variance)
        if not self.declined:
            self._families["discrete"] = strongest(sums, self._signs, self.blocks)

    def _cap_ess(self, part: Part, runs: list[slice], inverse: Array) -> None:
        """Keep each Stein ESS to what another measure of error allows, given as 1/ESS."""
        by_run = np.array([inverse[run].mean() for run in runs])
        with np.errstate(divide="ignore"):
            for statistics, errors in ((part.elements, inverse), (part.variables, by_run)):
                statistics["stein_ess"] = np.minimum(statistics["stein_ess"], 1 / errors)
        excess = np.fmax(self.stein_ess * inverse.mean(), 1.0)
        low, high = self.stein_ess_interval
        self.stein_ess, self.stein_ess_interval = (
            self.stein_ess / excess,
            (low / excess, high / excess),
        )

    def _record(self, part: Part, features: Features, variables: list[slice]) -> None:
        part.elements = features.accuracy() | {"ksd_noise": features.noise(self.blocks)}
        part.variables, part.features = features.accuracy(variables), features
        for statistics in (part.elements, part.variables):
            statistics["p_value"] = np.full(len(statistics["ksd"]), np.nan)
        self._relative.append(features.relative_pair_sums)

    def _calibrate(self, n_chains: int) -> None:
        self.p_value = self.modes_p_value = np.nan
        self.chain_p_values = np.full(n_chains, np.nan)
        if not self.declined:
            p = adjusted_p_values(self._families, SHARES)
            missing = max(self.regions.chance_of_missing, 1 / (N_RESAMPLES + 1))
            overall = float(min(missing, *(values.min() for values in p.values())))
            # Unbalanced draws can be condemned, but not cleared.
            self.declined = self.blocks.imbalance if overall > LEAST_ALPHA else ""
        if self.declined:
            self.stein_ess_interval = (np.nan, np.nan)
            return
        self.p_value = overall
        if self.regions.modes:
            self.modes_p_value = float(min([missing, *p.get("modes", [])]))
        if "chain" in p:
            self.chain_p_values[: len(p["chain"])] = p["chain"]
        if self.joint is not None:
            least = np.min([p["shift"], p["scale"], p["shape"]], axis=0)
            funnel = np.full_like(least, np.nan)
            if "funnel" in p:
                funnel[list(self._necks)] = p["funnel"]
            least = np.fmin(least, funnel)
            self.continuous.elements |= {"p_value": least, "funnel_p_value": funnel}
            pooled = np.minimum(_least(least, self._target.layout.elements), p["variable"])
            self.continuous.variables["p_value"] = pooled
        if "discrete" in p and self._target.discrete is not None:
            least = self.discrete.elements["p_value"] = np.where(
                self._movable, p["discrete"], np.nan
            )
            self.discrete.variables["p_value"] = _least(least, self._target.discrete.variables)


def _least(values: Array, runs: list[slice]) -> Array:
    return np.fmin.reduceat(values, [run.start for run in runs])
