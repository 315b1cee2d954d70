"""Break the calibration in ten ways, and check that the quick tests notice each.

Run `python -m benchmarks.mutations`. It works on a copy, and takes about three minutes.
"""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
TESTS = ["tests/test_calibration.py", "tests/test_verdict.py"]
MUTATIONS = {
    "the p-value is halved": ("_check/conclusion.py", "Conclusion(p_value,", "Conclusion(p_value / 2,"),
    "no AR(1) inflation": ("_chains/blocks.py", "if cuts else 1.0", "if False else 1.0"),
    "pair sums ignore it": ("_check/signs.py", "(along, self.blocks.inflation)", "(along, 1.0)"),
    "short blocks": ("_chains/blocks.py", "MEMORIES_IN_BLOCK = 4", "MEMORIES_IN_BLOCK = 1"),
    "no discount for skew": ("_check/signs.py", "SKEW_MARGIN = 1.5", "SKEW_MARGIN = 0.01"),
    "no cap on a block": ("_check/signs.py", "CAP = 6.0", "CAP = 1e9"),
    "neighbours count": ("_chains/blocks.py", "index[:, None]) > 1", "index[:, None]) > 0"),
    "no cross-fitting": ("_chains/blocks.py", "(first, second), (second, first)", "(first, first), (second, second)"),
    "ties reject": ("_check/budget.py", ".observed - TIE", ".observed + TIE"),
    "bounds spend no share": ("_check/budget.py", "p * (whole / share)", "p * 1.0"),
}  # fmt: skip


def is_caught(path, old, new):
    with tempfile.TemporaryDirectory() as folder:
        for part in ("pymc_ksd", "tests", "benchmarks"):
            shutil.copytree(ROOT / part, Path(folder, part), ignore=shutil.ignore_patterns("cache"))
        shutil.copy(ROOT / "pyproject.toml", folder)
        source = Path(folder, "pymc_ksd", path)
        assert old in source.read_text(), f"{path} no longer holds {old!r}"
        source.write_text(source.read_text().replace(old, new))
        command = [sys.executable, "-m", "pytest", "-x", *TESTS]
        return subprocess.run(command, cwd=folder, capture_output=True).returncode == 1


if __name__ == "__main__":
    caught = {name: is_caught(*mutation) for name, mutation in MUTATIONS.items()}
    for name, found in caught.items():
        print("caught" if found else "MISSED", name)
    sys.exit(not all(caught.values()))
