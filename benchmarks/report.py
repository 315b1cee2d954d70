"""Write the saved results into the tables and the figure of the docs."""

import json
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

ROOT = Path(__file__).parents[1]
PEERS = ("goodpoints", "coreax", "stein-thinning")


def load(part):
    return json.loads((ROOT / "benchmarks" / "results" / f"{part}.json").read_text())


def rate(share, runs, digits=2):
    if share is None or np.isnan(share):
        return ""
    return f"{share:.{digits}f} ± {np.sqrt(share * (1 - share) / runs):.{digits}f}"


def alarms(row, digits=2):
    return {
        "Runs": row["runs"],
        "Answered": f"{row['answered']:.2f}",
        "Level 0.05": rate(row["at_05"], row["runs"], digits),
        "Level 0.01": rate(row["at_01"], row["runs"], digits),
    }


def optional(value, spec):
    return "" if value is None else format(value, spec)


def false_alarms():
    for row in load("false_alarms"):
        yield {"Setting": row["case"]} | alarms(row, 3)


def stein_ess():
    for row in load("false_alarms"):
        if row["case"] in (
            "1 element",
            "ρ = 0",
            "100 elements",
            "skewed",
            "Student-t(3)",
            "funnel",
        ):
            cover = rate(row["interval_covers_n"], row["runs"])
            yield {
                "Setting": row["case"],
                "Median": f"{row['median_ess']:,.0f}",
                "Interval covers 2,000": cover,
            }


def many_draws():
    rows = {}
    for row in load("many_draws"):
        error, count = row["case"].rsplit(": ", 1)
        rows.setdefault(error, {})[count] = rate(row["at_05"], row["runs"])
    counts = next(iter(rows.values()))
    for error, cells in rows.items():
        yield {"Error": error} | {count: cells.get(count, "") for count in counts}


def by_sampler():
    table = pd.DataFrame(load("real_samplers"))
    return table.groupby(table["case"].str.split(", ").str[1], sort=False)


def real_samplers():
    for sampler, rows in by_sampler():
        pooled = {
            key: np.average(rows[key], weights=rows["runs"])
            for key in ("answered", "at_05", "at_01")
        }
        owed = f"{rows['ample_answered'].sum()} of {rows['ample'].sum()}"
        row = alarms(pooled | {"runs": rows["runs"].sum()}, 3)
        yield {"Sampler": sampler, "Models": len(rows)} | row | {"Answered with ESS ≥ 400": owed}


def real_traces():
    table = pd.DataFrame(load("real_traces"))
    pooled = table[["answered", "at_05", "at_01"]].mean().to_dict() | {"runs": table["runs"].sum()}
    yield {"Models": len(table)} | alarms(pooled, 3)


def edits():
    for sampler, rows in by_sampler():
        if total := int(rows["edits"].sum()):
            named = {
                f"{kind.title()}, named": f"{rows[kind].sum():.0f} of {total}"
                for kind in ("shifted", "narrowed")
            }
            yield {"Draws": sampler} | named


def faults():
    for row in load("faults"):
        peers = {"Paper": "paper", "KSDAgg": "ksdagg"}
        yield {
            "Fault": row["case"],
            "pymc-ksd": rate(row["at_05"], row["runs"]),
            "R-hat, ESS": rate(row["rhat_ess"], row["runs"]),
            **{label: rate(row.get(key), min(row["runs"], 25)) for label, key in peers.items()},
            "PSIS k̂": rate(row.get("psis"), row["runs"]),
            "Chain named": rate(row.get("chain_named"), row["runs"]),
        }


def one_element():
    for row in load("one_element"):
        most = row["sizes"]["peers"][-1]
        best = min(row["paper"]["needed"], row["ksdagg"]["needed"])
        cells = {
            label: f"{found['needed']:,} ± {found['se']}"
            if found["needed"] <= most
            else f"over {most:,}"
            for label, found in zip(
                ("pymc-ksd", "Paper", "KSDAgg"),
                (row["ours"], row["paper"], row["ksdagg"]),
                strict=True,
            )
        }
        ratio = f"{'under ' * (best > most)}{row['ours']['needed'] / min(best, most):.2f}"
        yield {"Error": row["case"], **cells, "Ratio to the best": ratio}


def published():
    for row in load("published"):
        yield {
            "Problem": row["case"],
            "pymc-ksd": rate(row["at_05"], row["runs"]),
            "KSDAgg": row["ksdagg"],
        }


def sizes():
    table = pd.DataFrame(load("sizes")).set_index("case")
    total, errors = (
        table.sum(numeric_only=True).astype(int),
        np.hstack(table["_ratio_errors"].tolist()),
    )
    lowest = table["spearman"].idxmin()
    figures = {
        "Fits, models": f"{total['fits']}, {len(table)}",
        "Stated directions that are right": f"{total['right']:,} of {total['stated']:,}",
        "Large errors stated with their direction": f"{total['large_stated']} of {total['large']}",
        "Error of the stated sd ratio: median, 99th percentile": "{:.1%}, {:.1%}".format(
            *np.quantile(errors, [0.5, 0.99])
        ),
        "Worst error of any sd ratio, ADVI on kidiq": f"{table.loc['kidiq', 'advi_ratio_error']:.1%}",
        "Right directions on arrays, without `log_density`": f"{total['array_right']} of {total['array_stated']}",
        "Spearman's ρ of Stein ESS and true error: mean over models": f"{table['spearman'].mean():.2f}",
        "Models where it is 0.9 or more; the lowest": f"{(table['spearman'] > 0.8999).sum()} of {len(table)}; {table['spearman'].min():.2f} ({lowest})",
        "`compare` on clearly different pairs: right, tied, wrong": f"{total['agree']}, {total['tied']}, {total['disagree']}",
    }
    for name, value in figures.items():
        yield {"Measure": name, "Result": value}


def modes():
    for row in load("modes"):
        yield {
            "Mixture": row["case"],
            "Found": rate(row["at_05"], row["runs"]),
            "False alarms": rate(row["false_alarms"], row["runs"]),
            "Shares given": f"{row['shares_given']:.2f}",
            "Their median error": optional(row["share_error"], ".3f"),
        }


def missed_modes():
    for row in load("missed_modes"):
        yield {"Missed mode": row["case"], "Reported": rate(row["at_01"], row["runs"])}


def funnels():
    for row in load("funnels"):
        yield {
            "Draws": row["case"],
            "Runs": row["runs"],
            "Flagged, level 0.05": rate(row["at_05"], row["runs"]),
            "Flagged, level 0.01": rate(row["at_01"], row["runs"]),
            "Scale named, level 0.01": rate(row["named_01"], row["runs"]),
        }


def _gross(group, by):
    table = pd.DataFrame(load("gross"))
    table[["group", "target", "kind"]] = table["case"].str.split(": ", expand=True)
    counts = table[table["group"].isin(group)].groupby(by, sort=False).sum(numeric_only=True)
    return counts.astype(int).iterrows()


def gross():
    for name, row in _gross(["tuned on", "unseen"], "group"):
        yield {
            "Kinds": name,
            "Traces": f"{row['runs']:,}",
            "Off": f"{row['off']:,}",
            "Undecided": row["undecided"],
            "Cleared": row.get("clear", 0),
            "Cleared with scores alone": f"{row['bare_clear']} of {row['bare_runs']}",
        }


def gross_exact():
    for name, row in _gross(["exact"], "target"):
        yield {
            "Target": name,
            "Traces": row["runs"],
            "Undecided": row.get("undecided", 0),
            "Level 0.05": rate(row["at_05"] / row["runs"], row["runs"], 3),
            "Level 0.01": rate(row["off"] / row["runs"], row["runs"], 3),
        }


def honesty():
    columns = {"Joint": "joint", "Worst element": "worst", "Middle element": "middle"}
    for name, row in _gross(["exact", "tuned on", "unseen"], "group"):
        cells = {k: rate(row[f"{v}_within"] / row["runs"], row["runs"]) for k, v in columns.items()}
        yield (
            {"Traces": name}
            | cells
            | {"Right directions": f"{row['right']:,} of {row['stated']:,}"}
            | {"Sizes far off": row["far_off"]}
        )


def rough():
    rows = {}
    for row in load("rough"):
        law, error = row["case"].split(": ")
        cells = rows.setdefault(law, {"Target": law})
        if error == "none":
            cells["Exact, level 0.05"] = rate(row["at_05"], row["runs"])
        cells["Exact" if error == "none" else error] = rate(row["at_01"], row["runs"])
    return rows.values()


def coupled():
    for row in load("coupled"):
        yield {"Chains": row["case"]} | alarms(row) | {"Cause named": f"{row['named']:.2f}"}


def discrete():
    for row in load("discrete"):
        edited = "false_alarms" in row
        yield {
            "Model": row["case"],
            "Runs": row["runs"],
            "Answered": f"{row['answered']:.2f}",
            "False alarms": rate(row["false_alarms" if edited else "at_05"], row["runs"]),
            "Found": rate(row["at_05"], row["runs"]) * edited,
        }


def means():
    for row in load("means"):
        yield {
            "Posterior": row["case"],
            "Squared error / plain: median, worst": f"{row['median_ratio']:.1g}, {row['worst_ratio']:.1g}",
            "95% cover": f"{row['coverage']:.3f}",
            **{key.title(): f"{row[key]:.3f}" for key in ("wide", "weighted", "thinned")},
        }


def refined():
    for row in sorted(load("refined"), key=lambda row: (row["set_aside"], row["elements"])):
        yield {
            "Model": row["case"] + "*" * row["set_aside"],
            "Elements": f"{row['elements']:,}",
            "Gradients": f"{row['gradients']:,.0f}",
            "Of nutpie's: median, worst": f"{row['ratio']:.2f}, {row['worst_ratio']:.2f}",
            "Seconds": f"{row['seconds']:.2g}",
            "nutpie's": f"{row['nutpie_seconds']:.2g}",
        }


def refined_summary():
    table = pd.DataFrame(load("refined"))
    groups = {"Tuned on": table[~table["set_aside"]], "Set aside": table[table["set_aside"]]}
    measures = {
        "Runs of `refine`": lambda t: t["runs"].sum(),
        "Gradients / nutpie's: median over models, worst run": lambda t: (
            f"{t['ratio'].median():.2f}, {t['worst_ratio'].max():.2f}"
        ),
        "Least bulk ESS of any run, by ArviZ": lambda t: f"{t['least_ess'].min():.0f}",
        "Means and sds within two standard errors of the long run's": lambda t: (
            f"{t['within_2'].mean():.3f}"
        ),
        "Alarms on refined draws, level 0.05": lambda t: rate(
            t["at_05"].mean(), t["runs"].sum(), 3
        ),
        "The same, level 0.01": lambda t: rate(t["at_01"].mean(), t["runs"].sum(), 3),
        "`impact`: median error of `sd_ratio`, in the worst model": lambda t: (
            f"{t['ratio_error'].max():.1%}"
        ),
        "`coverage` within 0.05, in the worst model": lambda t: f"{t['coverage_within'].min():.0%}",
        "Errors within two of their standard errors": lambda t: f"{t['errors_cover'].mean():.0%}",
    }
    for name, measure in measures.items():
        yield {"Measure": name} | {title: measure(rows) for title, rows in groups.items()}


def tolerance():
    table = pd.DataFrame(load("tolerance"))
    kinds = {"0.05": "An error of half the tolerance", "0.2": "Twice the tolerance"}
    for row in load("refined"):
        kinds[row["case"]] = f"Default nutpie, {'set aside' if row['set_aside'] else 'tuned on'}"
    kind = table["case"].str.split(": ").str[1].map(kinds)
    for name, row in table.groupby(kind, sort=False).sum(numeric_only=True).iterrows():
        yield {"Draws": name} | {key.title(): count for key, count in row.items()}


def bystanders():
    for row in load("bystanders"):
        sized = rate(row["sized"], row["runs"], 3)
        yield {"Distributions": row["case"], "Runs": row["runs"], "A right one gets a size": sized}


def advice():
    table = pd.DataFrame(load("advice"))
    for (kind, aside), rows in table.groupby(
        [table["case"].str.split(": ").str[0], "set_aside"], sort=False
    ):
        total = rows.sum(numeric_only=True)
        counts = {"Given a cause": "cause", "Helped": "helped", "Made worse": "worse"}
        yield {
            "Fits": f"{kind.title()}, {'set aside' if aside else 'tuned on'}",
            "Kinds": len(rows),
            "Runs": total["runs"],
        } | {
            title: rate(total[key] / total["runs"], total["runs"])
            * (kind == "troubled" or key == "cause")
            for title, key in counts.items()
        }


def sweep():
    for part in "distributions", "transforms", "formulas", "packages":
        for stack in 5, 6:
            words = (
                pd.Series(load(f"sweep_{part}_pymc{stack}"))
                .str.split("[:, ]")
                .str[0]
                .replace("read", "cleared")
            )
            titles = {
                "cleared": "Right",
                "refused": "Refused",
                "undecided": "Undecided",
                "not": "Not in that stack",
                "FAILED": "Failed",
            }
            yield {"Part": part, "PyMC": stack} | {
                title: (words == word).sum() for word, title in titles.items()
            }


def speed_values(part="values"):
    for row in load("speed")[part]:
        fastest = min(row[peer] for peer in PEERS)
        yield {
            "Size": row["case"],
            **{
                f"`{key}`": f"{row[key]:.2g} ({fastest / row[key]:.0f}x)"
                for key in ("ksd_squared", "ksd_test")
            },
            **{key: f"{row[key]:.2g}" for key in ("preconditioned", *PEERS, "dense NumPy")},
        }


def speed_values_avx2():
    return speed_values("values, AVX2")


def speed_blas():
    for row in load("speed")["blas"]:
        yield {
            "Size": row["case"],
            "Seconds": f"{row['seconds']:.2g}",
            "Share of the BLAS rate": f"{row['share']:.0%}",
        }


def speed_kernels():
    rows = load("speed")["kernel_costs"]
    for row in rows:
        yield {
            "Kernel": f"`{row['case']}`",
            "Time / IMQ": f"{row['seconds'] / rows[0]['seconds']:.1f}",
        }


def speed_tools():
    for part, name in ("thinning", "stein_thin"), ("weights", "stein_weights"):
        (row,) = load("speed")[part]
        for peer in (peer for peer in PEERS if peer in row):
            yield {
                "Work": f"`{name}`, {row['case']}",
                "Seconds": f"{row['ours']:.2g}",
                "Peer": peer,
                "Its time / ours": f"{row[peer] / row['ours']:.1f}",
                "Its KSD² / ours": f"{row[f'{peer} KSD² / ours']:.5f}",
            }


def speed_runtime():
    for row in load("speed")["runtime"]:
        cells = {"Ours": f"{row['ours']:.3g}", "Library's": f"{row['theirs']:.3g}"}
        yield {
            "Part": row["case"],
            "In place of": row["library"],
            "Measure": row["measure"],
        } | cells


def speed_functions():
    rows = load("speed")["functions"]
    for name in list(rows[0])[1:]:
        function, *note = name.split(", ")
        cells = {row["case"]: optional(row.get(name), ".2g") for row in rows}
        yield {"Function": ", ".join([f"`{function}`", *note])} | cells


def _with_medians(rows, shares):
    """Add the median and the largest of each share, for each group of models."""
    for row in rows:
        yield {"Model": row["case"] + "*" * row["set_aside"]} | {
            title: f"{own:.2g} / {theirs:.2g} = {own / theirs:.0%}"
            for title, (own, theirs) in shares(row).items()
        }
    for name, chosen in ("all", rows), ("set aside", [row for row in rows if row["set_aside"]]):
        table = pd.DataFrame(
            [{title: a / b for title, (a, b) in shares(row).items()} for row in chosen]
        )
        yield {"Model": f"**Median, largest: {name}**"} | {
            title: f"**{column.median():.0%}, {column.max():.0%}**"
            for title, column in table.items()
        }


def speed_traces():
    def shares(row):
        return {
            "Empty caches": row["cold"][::-1],
            "Warm caches": row["warm"][::-1],
            "Saved trace, new process": (row["saved"], row["warm"][0]),
        }

    return _with_medians(load("speed")["traces, PyMC 6"], shares)


def speed_fits():
    sampling = {row["case"]: row["cold"][0] for row in load("speed")["traces, PyMC 6"]}

    def shares(row):
        return {
            "`diagnose` / `pm.sample`": (row["diagnose"], sampling[row["case"]]),
            "`refine` / nutpie to an ESS of 400": (row["refine"], row["nutpie"]),
        }

    return _with_medians(load("speed")["fits, PyMC 6"], shares)


def speed_cores():
    for row in load("speed")["cores, PyMC 6"]:
        yield {
            "Function": f"`{row['case']}`",
            "One core": f"{row['one']:.1f}",
            "Two": f"{row['two']:.1f}",
            "Gain": f"{row['one'] / row['two']:.2f}x",
        }


def speed_start():
    stacks = {stack: load("speed")[f"start_up, {stack}"] for stack in ("PyMC 5", "PyMC 6")}
    for index, row in enumerate(stacks["PyMC 6"]):
        yield {"Work": row["case"]} | {k: f"{v[index]['seconds']:.2g}" for k, v in stacks.items()}


def speed_scale():
    for row in load("speed")["scale"]:
        yield {
            "Size": row["case"],
            "Function": "`ksd_test`" if row["given"] == "arrays" else "`compute_ksd`",
            "Seconds": f"{row['seconds']:.2g}",
            "Draws and scores, MB": f"{row['input_mb']:,.0f}",
            "Peak, MB": f"{row['peak_mb']:,.0f}",
            "Bound, MB": f"{3 * row['input_mb'] + 500:,.0f}",
        }


def speed_interrupts():
    for row in load("speed")["interrupts"]:
        yield {
            "Size": row["case"],
            "Median seconds": f"{np.median(row['delays']):.2f}",
            "Longest": f"{max(row['delays']):.2f}",
        }


def markdown(match):
    rows = list(globals()[match[1]]())
    lines = [rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)]
    table = "".join(f"| {' | '.join(map(str, cells))} |\n" for cells in lines)
    return f"<!-- {match[1]} -->\n\n{table}\n<!-- end -->"


def plot_power():
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.2), sharey=True, layout="constrained")
    for ax, row in zip(axes.T[::-1].flat, load("one_element"), strict=True):
        for test, label in ("ours", "pymc-ksd"), ("paper", "Paper"), ("ksdagg", "KSDAgg"):
            power, counts = (
                np.array(row[test]["power"]),
                row["sizes"].get(test, row["sizes"]["peers"]),
            )
            ax.errorbar(
                counts,
                power,
                np.sqrt(power * (1 - power) / row[test]["runs"]),
                marker=".",
                label=label,
            )
        ax.axhline(0.9, color="grey", linestyle=":")
        ax.set(title=row["case"], xlim=(0, None))
    axes[0, 0].legend(loc="lower right")
    figure.supxlabel("independent draws")
    figure.supylabel("power at level 0.05")
    figure.savefig(ROOT / "docs" / "images" / "power.png", dpi=90)


if __name__ == "__main__":
    plot_power()
    for page in (
        ROOT / "docs" / f"{name}.md" for name in ("evidence", "rates", "speed", "timings")
    ):
        page.write_text(
            re.sub(r"<!-- (\w+) -->.*?<!-- end -->", markdown, page.read_text(), flags=re.S)
        )
