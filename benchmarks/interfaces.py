"""Each option and format through HTTP, the client, the command and Python, small and large."""

import subprocess
from functools import partial

import numpy as np
import pandas as pd
from astropy.table import Table

import tepid
from benchmarks import inputs
from benchmarks.timing import line, race, show
from tepid_training.suites.suite import load_suite
from tests.server.running import TEPID, running

ASTRID = {"physics": "astrid", "redshift": 0, "box_mpc_h": 25, "force": True}
ZOOMS = {"physics": "tng", "redshift": 0, "min_stellar_mass": 0, "combine": True, "force": True}
FORMATS = {
    "csv": "ascii.csv",
    "parquet": "parquet",
    "fits": "fits",
    "ecsv": "ascii.ecsv",
    "vot": "votable",
}
MANY = 100_000


def through_each(server, task, path, options):
    """Every interface ends with the answer in hand, and with its rows if it has any."""
    client = tepid.Client(server.url)
    flags = [f"--{k.replace('_', '-')}" + f"={v}" * (v is not True) for k, v in options.items()]
    command = [*TEPID, "infer", task, path, *flags, "--save", path.with_name("answer.parquet")]

    def http():
        files, query = {"catalog": path.read_bytes()}, options | {"wait": 60}
        job = server.client.post(f"/infer/{task}", params=query, files=files).json()
        if job["result"]["answers"] > 1:
            server.client.get(f"/jobs/{job['id']}/rows.parquet").raise_for_status()

    asks = (partial(ask, task, path, **options) for ask in (client.infer, tepid.infer))
    commands = (
        partial(subprocess.check_output, w) for w in ([*command, "--server", server.url], command)
    )
    return [*race(http, *asks, repeats=3), *race(*commands, repeats=1, warm_ups=0)]


def jobs(scratch, data):
    astrid, zooms = (load_suite(data / name) for name in ("astrid_sb7", "dreams_wdm_zooms"))
    for rows in (1000, MANY):
        table = inputs.galaxies(astrid, rows)
        table *= np.random.default_rng(0).lognormal(0, 0.003, table.shape)  # No row is repeated.
        for suffix, form in FORMATS.items():
            Table.from_pandas(table).write(path := scratch / f"{rows}.{suffix}", format=form)
            yield f"{rows:,} galaxies as {suffix}", "cosmology", path, ASTRID
        for what, options in {
            "four columns": {"properties": "Mstar,SFR,Zstar,Rstar"},
            "`errors`": {"errors": 0.1},
            "`explain`": {"explain": True},
            "a row each": {"per": "galaxy"},
            "a row each, with `errors`": {"per": "galaxy", "errors": 0.1},
        }.items():
            yield (
                f"{rows:,} galaxies, {what}",
                "cosmology",
                scratch / f"{rows}.parquet",
                ASTRID | options,
            )
    for count in (3, 200):
        tables = (pd.DataFrame(dict(zooms[i].columns)).assign(halo_id=i) for i in range(count))
        pd.concat(tables).to_parquet(path := scratch / f"{count}-zooms.parquet")
        yield f"`combine` of {count} zooms", "wdm", path, ZOOMS


def main(scratch, data):
    line("work", "HTTP", "client", "Python", "`tepid infer --server`", "`tepid infer`")
    line(*["---"] * 6)
    with running(scratch / "interfaces") as server:
        for what, *job in jobs(scratch, data):
            line(what, *map(show, through_each(server, *job)))
