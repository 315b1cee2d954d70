"""Hold the draws of any quantities against the walkers' draws of them, on the quantities' scale."""

import numpy as np
from scipy import special

from pymc_ksd._chains.mixing import lacks_variance, standard_errors
from pymc_ksd._runtime.threads import in_pieces
from pymc_ksd._types import Array


class Marginals:
    """Each column's figures, with their Monte Carlo errors. The draws stand chain after chain."""

    def __init__(self, rows: Array, prob: float) -> None:
        self.rows = rows = np.asarray(rows, dtype=float)
        self.mean, self.sd = rows.mean(axis=0), rows.std(axis=0) * (np.ptp(rows, axis=0) != 0)
        self.mean_se = standard_errors(rows - self.mean)
        self.log_sd_se = standard_errors((rows - self.mean) ** 2) / (2 * self.sd**2)

        tail = (1 - prob) / 2
        levels = np.array([tail, 0.5, 1 - tail]) + np.array([[0], [-tail / 2], [tail / 2]])
        self.quantiles, below, above = np.quantile(np.sort(rows.T), levels, axis=1)
        shares_se = np.array([standard_errors(rows <= q) for q in self.quantiles])
        self.quantiles_se = shares_se * (above - below) / tail
        self.width = self.quantiles[2] - self.quantiles[0]
        self.log_width_se = np.hypot(*self.quantiles_se[::2]) / self.width

        self.heavy = lacks_variance(rows, self.log_sd_se)
        self.unit = np.where(self.heavy, self.width / (-2 * special.ndtri(tail)), self.sd)


def impact_of(draws: Array, reference: Array, prob: float) -> dict[str, Array]:
    """Compare rows of draws with rows from the posterior. What cannot be estimated is NaN."""

    @np.errstate(all="ignore")
    def of(run: slice) -> dict[str, Array]:
        return _figures(Marginals(draws[:, run], prob), Marginals(reference[:, run], prob))

    parts = list(in_pieces(of, draws.shape[1], len(draws) // 4))
    return {name: np.hstack([part[name] for part in parts]) for name in parts[0]}


def _figures(own: Marginals, true: Marginals) -> dict[str, Array]:
    (lower, median, upper), count = own.quantiles, len(true.rows)
    unit = np.where(true.unit > 0, true.unit, np.nan)
    known = np.where(np.isnan(true.mean), np.nan, 1)
    moments = np.where(true.heavy, np.nan, known)
    shift, ratio = (own.mean - true.mean) / unit * moments, own.sd / unit * moments
    inside = (true.rows >= lower) & (true.rows <= upper)
    return {
        "mean": own.mean,
        "sd": own.sd,
        "lower": lower,
        "upper": upper,
        "posterior_mean": true.mean * moments,
        "posterior_sd": true.sd * moments,
        "posterior_lower": true.quantiles[0] * known,
        "posterior_upper": true.quantiles[2] * known,
        "mean_shift": shift,
        "sd_ratio": ratio,
        "coverage": inside.mean(axis=0) * known,
        "mean_shift_se": np.hypot(
            np.hypot(own.mean_se, true.mean_se) / unit, shift * true.log_sd_se
        ),
        "sd_ratio_se": ratio * np.hypot(np.nan_to_num(own.log_sd_se), true.log_sd_se),
        "coverage_se": np.hypot(standard_errors(inside), 1 / count) * known,
        # The same two errors by quantiles, for the verdict on a heavy tail.
        "median_shift": (median - true.quantiles[1]) / unit * known,
        "median_shift_se": np.hypot(own.quantiles_se[1], true.quantiles_se[1]) / unit,
        "width_ratio": own.width / np.where(true.width > 0, true.width, np.nan) * known,
        "log_width_ratio_se": np.hypot(np.nan_to_num(own.log_width_se), true.log_width_se),
    }
