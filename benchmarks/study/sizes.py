"""Effect sizes of approximate fits, against reference draws."""

import itertools

import numpy as np
from scipy import stats

import pymc_ksd as pk
from benchmarks.study import fits, models
from pymc_ksd._trace.results import require_results
from pymc_ksd._trace.tables import element_table, stated_errors

CASES = list(models.MODELS)


def true_error(draws, reference):
    """The Bhattacharyya distance between Gaussians with the two sets' moments."""
    first, second = np.cov(draws.T), np.cov(reference.T)
    mean, shift = (first + second) / 2, draws.mean(axis=0) - reference.mean(axis=0)
    volumes = np.linalg.slogdet([mean, first, second])[1] @ [1, -0.5, -0.5]
    return float(shift @ np.linalg.solve(mean, shift) / 8 + volumes / 2)


def run(name, settings):
    model = fits.model_named(name)
    reference = fits.score(fits.reference(name), model).sample.draws
    counts = dict.fromkeys(
        ("fits", "stated", "right", "large", "large_stated", "array_stated", "array_right"), 0
    )
    failures, errors, ranking, posteriors = [], [], {}, {}
    advi_error = None
    for method in fits.APPROXIMATIONS:
        try:
            posterior = fits.draws(name, method, settings.seed + 2)
            trace = pk.compute_ksd(posterior, model=model, progressbar=False)
        except (FloatingPointError, pk.KSDError) as error:
            failures.append(f"{method}: {str(error)[:70]}")
            continue
        scored = fits.score(posterior, model)
        draws = scored.sample.draws
        shift = (draws.mean(axis=0) - reference.mean(axis=0)) / reference.std(axis=0)
        truth = np.column_stack([shift, np.log(draws.std(axis=0) / reference.std(axis=0))])
        results = require_results(trace)
        table = element_table(results, results.setting("reported"))
        shown = (
            results.joint["p_value"].item() <= 0.01 and not results.joint["modes_p_value"] <= 0.01
        )
        stated = stated_errors(table, 0.01).to_numpy() * (1 if shown else np.nan)
        right = np.sign(stated) == np.sign(truth)
        large = np.column_stack(
            [np.abs(shift) > 0.5, (truth[:, 1] < np.log(0.7)) | (truth[:, 1] > np.log(1.4))]
        )
        # What arrays give without the log density: flagged elements' sizes, if not small.
        bare = pk.arrays.ksd_test(draws, scored.sample.scores)
        guess = np.column_stack([bare.mean_shift, np.log(bare.sd_ratio)])
        given = (bare.element_p_values <= 0.01)[:, None] & (np.abs(guess) > 0.2)
        found = [1, np.isfinite(stated).sum(), right.sum(), large.sum(), (large & right).sum()]
        found += [given.sum(), (given & (guess * truth > 0)).sum()]
        counts = {key: counts[key] + int(n) for key, n in zip(counts, found, strict=True)}
        errors += np.abs(np.expm1(stated - truth))[np.isfinite(stated[:, 1]), 1].round(3).tolist()
        ranking[method] = [true_error(draws, reference), results.joint["stein_ess"].item()]
        posteriors[method] = posterior
        if method == "advi":
            advi_error = float(np.abs(table["sd_ratio"] / np.exp(truth[:, 1]) - 1).max())
        if (large & ~right).any():
            failures.append(f"{method}: {(large & ~right).sum()} unstated")

    nuts = fits.draws(name, "nuts", 1).isel(draw=slice(-250, None))
    if name != "centred_schools":
        ess = pk.compute_ksd(nuts, model=model, progressbar=False)["ksd"]["stein_ess"].item()
        ranking["nuts"] = [true_error(fits.score(nuts, model).sample.draws, reference), ess]
        posteriors["nuts"] = nuts
    error, ess = np.transpose(list(ranking.values()))
    posteriors.pop("early_advi", None)
    ranked = pk.compare(posteriors, model=model, progressbar=False)
    order = dict.fromkeys(("agree", "tied", "disagree"), 0)
    for better, worse in itertools.permutations(posteriors, 2):
        # Exact draws have an error of about d² / 8n, which must not count as a difference.
        if ranking[worse][0] > 3 * ranking[better][0] + (reference.shape[1] + 2) ** 2 / 2000:
            tied = worse in ranked.loc[better, "tied_with"].split(", ")
            ahead = ranked.loc[better, "rank"] < ranked.loc[worse, "rank"]
            order["tied" if tied else "agree" if ahead else "disagree"] += 1
    return (
        counts
        | order
        | {
            "advi_ratio_error": advi_error,
            "spearman": float(-stats.spearmanr(error, ess).statistic),
            "worst_ratio_error": max(errors, default=0.0),
            "notes": failures,
            "ranking": {
                key: [float(f"{v:.3g}") for v in values] for key, values in ranking.items()
            },
            "_ratio_errors": errors,
        }
    )
