"""How long a GNN and a DeepSet take to reach the best validation loss of plain PyG and Pyro."""

import torch

from benchmarks import paper_halos
from benchmarks.commands import mocks
from benchmarks.fitting import time_to
from benchmarks.timing import faster
from tepid_training.recipe_files import load_recipe
from tepid_training.suites.splits import split
from tepid_training.suites.suite import load_suite

BOXES = 256


def main(scratch, _data):
    suite, threads = load_suite(mocks(scratch, BOXES)), torch.get_num_threads()
    torch.set_num_threads(1)
    for name in ("dreams-deepset", "dreams-gnn"):
        paper, fast = (load_recipe(n, {"data.physics": "mock"}) for n in (name, f"{name}-fast"))
        splits = split(suite, paper.data)
        times, losses = paper_halos.history(paper, splits)
        work = f"`{fast.name}` on {BOXES} boxes, to a loss of {losses.min():.2f}"
        faster(work, time_to(fast, splits, losses.min()), times[losses.argmin()], 10)
    torch.set_num_threads(threads)
