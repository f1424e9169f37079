"""An answer with its explanation, from the file, on one core. The target is 3 s."""

from functools import partial

import tepid
from benchmarks import inputs
from benchmarks.timing import line, race, show
from tepid_core.devices import threads_for

ASTRID = {"model": "cosmology-astrid", "physics": "astrid", "box_mpc_h": 25}


@threads_for(rows=0)
def main(scratch, _data):
    box = inputs.boxes(scratch).wide
    for task, source, options in [
        ("wdm", box, {}),
        ("cosmology", box, {"model": "cosmology-astrid", "force": True}),
        ("cosmology", tepid.EXAMPLE_BOX, ASTRID),
        ("wdm", tepid.EXAMPLE_ZOOM, {"physics": "tng", "min_stellar_mass": 0}),
    ]:
        ask = partial(tepid.infer, task, source, **options)
        explained, plain = race(partial(ask, explain=True), ask, repeats=3)
        result = ask()
        work = f"explain {result.input.rows:,} subhalos with {result.model.name}"
        line(work, show(explained), f"{show(plain)} without", f"{explained:.2f} s (target 3 s)")
