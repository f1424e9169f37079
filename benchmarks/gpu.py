"""Training, tuning and serving on a GPU, against one core of the same machine."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
from astropy.table import Table

import tepid
from benchmarks.commands import mocks, timed
from benchmarks.timing import faster, race
from tepid_core.machine import available_cores
from tests.server.running import running

DEVICES = "cuda", "cpu"
ONE_EPOCH = "--set=training.epochs=1"
SEARCH = "--trials=4", "--processes=1", "--set=model.hidden=128", "--set=model.flow_bins=8"
ASTRID = {"physics": "astrid", "box_mpc_h": 25, "force": True}


def training(scratch):
    wdm, lh = mocks(scratch, 1024), mocks(scratch, 250, "lh")
    commands = {
        "`dreams-population-fast`": ["train", "dreams-population-fast", "--suite", wdm],
        "`dreams-moments-fast`": ["train", "dreams-moments-fast", "--suite", wdm],
        "`dreams-gnn-fast`": ["train", "dreams-gnn-fast", "--suite", wdm],
        "`dreams-gnn`, one epoch": ["train", "dreams-gnn", "--suite", wdm, ONE_EPOCH],
        "`dreams-deepset-fast`": ["train", "dreams-deepset-fast", "--suite", wdm],
        "`camels-lh`": ["train", "camels-lh", "--suite", lh],
        "`tepid tune dreams-deepset-fast`, 4 trials": [
            *("tune", "dreams-deepset-fast", "--suite", wdm, *SEARCH)
        ],
    }

    def on(device, words):
        # A search that had the same name would be resumed.
        return timed(*words, f"--set=name=on-{device}", cores=None, env={"TEPID_DEVICE": device})

    with ThreadPoolExecutor(max(1, available_cores() // 2)) as pool:
        references = pool.map(partial(on, "cpu"), commands.values())
        found = [on("cuda", words) for words in commands.values()]
    for what, ours, theirs in zip(commands, found, references, strict=True):
        faster(what, ours.seconds, theirs.seconds)
        for run in (ours, theirs):
            print(*[row for row in run.output.splitlines() if "±" in row][:1], flush=True)


def serving(scratch):
    galaxies = Table.read(tepid.EXAMPLE_BOX).to_pandas().drop(columns=["halo_id", "is_central"])
    pd.concat([galaxies] * (1_000_000 // len(galaxies) + 1))[:1_000_000].to_parquet(
        many := scratch / "galaxies.parquet"
    )
    jobs = {
        "a mock box": ("wdm", tepid.EXAMPLE_CATALOG, {}),
        "its halos": ("wdm", tepid.EXAMPLE_CATALOG, {"per": "halo"}),
        "a real box to four parameters": ("cosmology", tepid.EXAMPLE_BOX, ASTRID),
        "a posterior each for a million galaxies": ("cosmology", many, ASTRID | {"per": "galaxy"}),
        "their manifold errors": ("manifold", many, ASTRID),
    }
    gpu, cpu = (running(scratch / d, {"TEPID_DEVICE": d, "OMP_NUM_THREADS": 1}) for d in DEVICES)
    with gpu as on_gpu, cpu as on_cpu:
        clients = [tepid.Client(server.url) for server in (on_gpu, on_cpu)]
        for what, (task, source, options) in jobs.items():
            asks = [partial(client.infer, task, source, **options) for client in clients]
            faster(f"serving {what}", *race(*asks, repeats=1 if source == many else 11))


def main(scratch, _data):
    serving(scratch)
    training(scratch)
