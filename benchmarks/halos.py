"""How long a GNN and a DeepSet take to reach the best validation loss of plain PyG and Pyro."""

from benchmarks import paper_halos
from benchmarks.commands import mocks
from benchmarks.fitting import time_to
from benchmarks.timing import faster
from tepid_core.devices import threads_for
from tepid_training.recipe_files import load_recipe
from tepid_training.suites.splits import split
from tepid_training.suites.suite import load_suite

BOXES = 256


@threads_for(rows=0)
def main(scratch, _data):
    suite = load_suite(mocks(scratch, BOXES))
    for name in ("dreams-deepset", "dreams-gnn"):
        paper, fast = (load_recipe(n, {"data.physics": "mock"}) for n in (name, f"{name}-fast"))
        splits = split(suite, paper.data)
        times, losses = paper_halos.history(paper, splits)
        work = f"`{fast.name}` on {BOXES} boxes, to a loss of {losses.min():.2f}"
        faster(work, time_to(fast, splits, losses.min()), times[losses.argmin()], 10)
