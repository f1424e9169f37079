"""Training on ten times the subhalos, and on ten times the simulations."""

from benchmarks.commands import mocks, timed
from benchmarks.timing import line, within

SIDE = 11.6
"""In Mpc/h: a tenth of the volume of a DREAMS box."""
SUITES = {"": (1024, SIDE), "subhalos": (1024, 25), "simulations": (10_240, SIDE)}


def main(scratch, _data):
    for recipe in ("dreams-population-fast", "dreams-gnn-fast", "dreams-moments-fast"):
        runs = {}
        for more, (boxes, side) in SUITES.items():
            suite = mocks(scratch, boxes, box_mpc_h=side)
            runs[more] = timed("train", recipe, "--suite", suite, f"--set=data.box_mpc_h={side}")
        small = runs.pop("")
        for more, run in runs.items():
            within(f"`{recipe}`, ten times the {more}", run.seconds, small.seconds, 12)
            line("its memory", f"{run.gigabytes:.1f} GB", f"{small.gigabytes:.1f} GB")
