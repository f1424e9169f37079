"""Large jobs, large suites and long job lists."""

import shutil
import sqlite3
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial

import h5py
import numpy as np
import pandas as pd
import torch

import tepid
from benchmarks import inputs
from benchmarks.timing import line, race, seconds, show, within
from tepid_core.catalog.schema import MEMBERSHIP, PROPERTIES
from tepid_core.contract.options import Options
from tepid_core.contract.settings import Settings
from tepid_core.devices import block_rows
from tepid_core.formats.layout import UNLIMITED
from tepid_core.formats.read import read_catalog
from tepid_core.formats.source import InputFile
from tepid_core.inference.infer import loaded
from tepid_store import ModelStore
from tepid_training.mock.suite import write_suite
from tepid_training.suites.suite import load_suite
from tests.science.making import as_graphs, catalog_of
from tests.server.running import running

ASTRID = {"physics": "astrid", "redshift": 0}


def bare_read(path):
    with h5py.File(path, "r") as file:
        fields = {p.dataset for p in PROPERTIES.values() if p.dataset} | {"SubhaloGrNr"}
        return sum(len(file["Subhalo"][field][:]) for field in fields)


def tepid_read(path):
    wanted = (*PROPERTIES, *MEMBERSHIP)
    return len(read_catalog([InputFile(path, path.name)], wanted, Options(), UNLIMITED))


def suites(scratch):
    write_suite(scratch / "suite", 1024, seed=2028)
    paths, cache = sorted((scratch / "suite").glob("*/*.hdf5")), scratch / "cache"

    def read_all(read):
        with ProcessPoolExecutor(2) as pool:
            list(pool.map(read, paths, chunksize=16))

    ours, bare = race(partial(read_all, tepid_read), partial(read_all, bare_read), repeats=3)
    within("reading 1,024 boxes, against bare h5py", ours, bare, 1.5)

    def load():
        return sum(map(len, load_suite(scratch / "suite", cache=cache, processes=2)))

    times = []
    for _ in range(3):
        shutil.rmtree(cache, ignore_errors=True)
        times.append(seconds(load))
    size = sum(shard.stat().st_size for shard in cache.rglob("*.bin")) / 1e9
    line(f"the same, and writing {size:.1f} GB of cache", show(np.median(times)), show(bare))
    line("the same from the cache", show(*race(load, repeats=3)), "", "target 2 s")
    shutil.rmtree(scratch / "suite")
    shutil.rmtree(cache)


def network_pass(table):
    settings = Settings()
    store = ModelStore(settings.home)
    model = loaded(store.resolve("manifold-astrid"), store, settings)
    catalog, network = catalog_of(**table), model.network
    size = block_rows(model.device) // 2
    layers = [*network.encoder, network.rotate] + 13 * [*network.decoder, network.rotate_back]
    operands = {n: torch.randn(size, n) for n in {layer.in_features for layer in layers}}

    @torch.inference_mode()
    def multiply():
        for _ in range(len(catalog) // size):
            for layer in layers:
                layer(operands[layer.in_features])

    times = race(lambda: list(model.reconstruct(catalog, 5)), multiply, repeats=5)
    within("manifold errors of 102,400 galaxies, against the multiplications", *times, 1.5)


def peak_memory(server, work):
    """Of the largest of the server's processes, in GB."""
    thread = threading.Thread(target=work)
    thread.start()
    family, peak = server.program.family(), 0
    while thread.is_alive():
        peak = max(peak, *(process.memory_info().rss for process in family))
        time.sleep(0.05)
    return peak / 1e9


def main(scratch, data):
    suites(scratch)
    astrid = load_suite(data / "astrid_sb7")
    network_pass(inputs.galaxies(astrid, 102_400))
    files = {rows: scratch / f"{rows}.parquet" for rows in (200_000, 2_000_000, 4_000_000)}
    for rows, path in files.items():
        inputs.galaxies(astrid, rows).to_parquet(path)

    with running(scratch / "scaling") as server, tepid.Client(server.url) as client:

        def job(task, source, **options):
            done = client.job(client.submit(task, source, **ASTRID, **options), wait=300)
            assert done.status == "succeeded", done.error
            return done.id

        for what, task in (("manifold", "manifold"), ("per-galaxy", "cosmology")):
            small, large = (partial(job, task, files[n], per="galaxy") for n in list(files)[:2])
            times = race(large, small, repeats=3)
            within(f"a {what} job of 2 million rows, against 200,000", *times, 12)
        peak = peak_memory(server, partial(job, "manifold", files[4_000_000]))
        line("a manifold job of 4 million rows", f"{peak:.2f} GB", "", "target 2 GB")

        csv = scratch / "galaxies.csv"
        inputs.galaxies(astrid, 100_000).to_csv(csv, index=False)
        box = pd.DataFrame(dict(max(astrid, key=len).columns))
        members = box.groupby("halo_id").Mt.transform("size")
        halos = as_graphs(box[(members > 4) & (members < 30)])["halos"]
        body = {"halos": [halos[i % len(halos)] | {"id": i} for i in range(1000)]}
        rows = job("cosmology", csv, per="galaxy")
        single = job("cosmology", astrid[0].columns, box_mpc_h=25)

        def get(route):
            return lambda: server.client.get(route).raise_for_status()

        others = {
            "a real box to a joint posterior of four parameters": partial(
                job, "cosmology", astrid[0].columns, box_mpc_h=25
            ),
            "a CSV of 100,000 galaxies, to a posterior each": partial(
                job, "cosmology", csv, per="galaxy"
            ),
            "a JSON body of 1,000 halos": partial(job, "cosmology", body),
            "`rows.csv` of 100,000 rows": get(f"/jobs/{rows}/rows.csv"),
            "`rows.parquet` of the same": get(f"/jobs/{rows}/rows.parquet"),
            "`plot.png` of the same": get(f"/jobs/{rows}/plot.png"),
            "`plot.png` of a joint posterior": get(f"/jobs/{single}/plot.png"),
        }
        for what, work in others.items():
            line(what, show(*race(work, repeats=3)))
        multiply_job(server.home, single, 100_000)
        line("`GET /jobs` among 100,000 jobs", show(*race(get("/jobs"))))


def multiply_job(home, job, copies):
    """Fill the job table with copies of one row, less its bulky result."""
    with closing(sqlite3.connect(home / "jobs.sqlite")) as database:
        columns = [row[1] for row in database.execute("PRAGMA table_info(jobs)") if not row[5]]
        fresh = {"id": "hex(randomblob(16))", "idempotency_key": "NULL", "result": "summary"}
        database.execute(
            f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {copies}) "
            f"INSERT INTO jobs ({', '.join(columns)}) "
            f"SELECT {', '.join(fresh.get(c, c) for c in columns)} FROM jobs, n WHERE id = ?",
            [job],
        )
        database.commit()
