"""Run the sweep on the installed stack, and write its outcomes to benchmarks/results."""

import argparse
import collections
import importlib
import json
import logging
import traceback
import warnings
from pathlib import Path

import pymc as pm

PARTS = ("distributions", "transforms", "formulas", "packages")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=", ".join(PARTS))
    parser.add_argument("--only", default="", help="rerun only the cases whose name holds this")
    parser.add_argument("--failed", action="store_true", help="rerun only those that failed")
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "results")
    settings = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")

    for part in settings.parts:
        path = settings.output / f"sweep_{part}_pymc{pm.__version__[0]}.json"
        saved = json.loads(path.read_text()) if path.exists() else {}
        cases = importlib.import_module(f"benchmarks.sweep.{part}").CASES
        outcomes = {name: saved[name] for name in cases if name in saved}
        for name, case in cases.items():
            passed = not outcomes.get(name, "FAILED").startswith("FAILED")
            if settings.only in name and not (settings.failed and passed):
                try:
                    outcomes[name] = case()
                except Exception as error:
                    outcomes[name] = f"FAILED: {error!r}"[:600]
                    traceback.print_exc(limit=-4)
                print(f"{name}: {outcomes[name]}", flush=True)
                path.write_text(json.dumps(outcomes, indent=0, ensure_ascii=False) + "\n")
        print(part, collections.Counter(text.split(":")[0] for text in outcomes.values()))


if __name__ == "__main__":
    main()
