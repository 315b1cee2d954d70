"""Run parts of the study, and write their figures to benchmarks/results."""

import argparse
import importlib
import json
import logging
import multiprocessing
import os
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

PARTS = (
    *("false_alarms", "real_samplers", "faults", "one_element", "published", "many_draws"),
    *("sizes", "modes", "missed_modes", "funnels", "discrete", "means"),
    *("gross", "rough", "coupled", "real_traces", "refined", "tolerance", "advice"),
    "bystanders",
)


def run_case(job):
    part, case, settings = job
    logging.disable(logging.ERROR)
    warnings.simplefilter("ignore")
    row = {"case": case} | importlib.import_module(f"benchmarks.study.{part}").run(case, settings)
    shown = {k: round(v, 3) if isinstance(v, float) else v for k, v in row.items()}
    print({k: v for k, v in shown.items() if not k.startswith("_")}, flush=True)
    return row


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--posteriordb", help="a checkout of stan-dev/posteriordb")
    parser.add_argument("--seed", type=int, default=2028)
    parser.add_argument("--fraction", type=float, default=1.0, help="of each case's runs")
    parser.add_argument("--only", default="", help="rerun only the cases whose name holds this")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "results")
    settings = parser.parse_args()
    os.environ |= {"OPENBLAS_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "1"}  # one case for each core
    if settings.posteriordb:
        os.environ["POSTERIORDB"] = settings.posteriordb

    with ProcessPoolExecutor(settings.jobs, multiprocessing.get_context("spawn")) as pool:
        for part in settings.parts:
            cases = importlib.import_module(f"benchmarks.study.{part}").CASES
            jobs = [(part, case, settings) for case in cases if settings.only in case]
            rows = list(pool.map(importlib.import_module(__spec__.name).run_case, jobs))
            path = settings.output / f"{part}.json"
            saved = json.loads(path.read_text()) if settings.only and path.exists() else []
            lines = ",\n".join(map(json.dumps, {row["case"]: row for row in saved + rows}.values()))
            settings.output.mkdir(exist_ok=True)
            path.write_text(f"[\n{lines}\n]\n")


if __name__ == "__main__":
    main()
