"""`python -m benchmarks [GROUP...]` prints the tables of the manual."""

import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.timing import line

ON_MOCKS = "serving", "lab", "python", "explain", "training", "halos", "growth", "studies"
SPEED = *ON_MOCKS, "scaling", "formats", "fitting"
DATA = Path(os.environ.get("TEPID_DATA", Path(__file__).parents[2] / "shared" / "data"))

groups = sys.argv[1:] or [*SPEED, "interfaces", "accuracy", "satellites"]
if not DATA.is_dir() and not {*groups} <= {*ON_MOCKS, "gpu"}:
    sys.exit(
        "Set TEPID_DATA to the folder of real simulations, or run only: make bench ONLY=serving"
    )
if groups[0] in SPEED:
    line("work", "Tepid", "baseline", "result")
    line(*["---"] * 4)
for group in groups:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TEPID_HOME"] = scratch
        if group not in SPEED:
            print()
        import_module(f"benchmarks.{group}").main(Path(scratch), DATA)
