"""File to answer in this process, and where that time goes."""

import time
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from statistics import median
from unittest.mock import patch

import tepid
from benchmarks import inputs, usual_stack
from benchmarks.timing import faster, line, race, show
from tepid_core.devices import threads_for
from tepid_core.inference import infer as inference
from tepid_core.models.flow import FlowModel
from tepid_core.posterior import summaries as posteriors

STAGES = {
    "reading": (inference, "read_catalog"),
    "features and checks": (FlowModel, "examine"),
    "encoder": (FlowModel, "condition"),
    "flow": (posteriors, "quantiles_and_samples"),
}


def profile(work, *rivals):
    """The rivals run too, since they leave the caches as cold as they are in the race."""
    times = defaultdict(list)

    def timed(stage, function):
        def run(*arguments, **keywords):
            start = time.perf_counter()
            result = function(*arguments, **keywords)
            times[stage][-1] += time.perf_counter() - start
            return result

        return run

    def one_round():
        for stage in STAGES:
            times[stage].append(0)
        work()

    with ExitStack() as stack:
        for stage, (owner, name) in STAGES.items():
            stack.enter_context(patch.object(owner, name, timed(stage, getattr(owner, name))))
        total, *_ = race(one_round, *rivals)
    parts = {stage: median(found) for stage, found in times.items()}
    parts["selection and the result"] = total - sum(parts.values())
    line("of which", ", ".join(f"{stage} {show(t)}" for stage, t in parts.items() if t > 1e-5))


@threads_for(rows=0)  # Both sides are quicker on one thread at these sizes.
def main(scratch, _data):
    boxes = inputs.boxes(scratch)

    def usual_answer():
        # The usual task deletes its upload, so it gets a second name for the file.
        (link := scratch / "upload.hdf5").hardlink_to(boxes.wide)
        usual_stack.answer(str(link))

    answer = partial(tepid.infer, "wdm", boxes.wide)
    faster("one box in Python", *race(answer, usual_answer))
    profile(answer, usual_answer)

    network = usual_stack.HaloModel()
    for path in (boxes.wide, boxes.richest):

        def table(path=path):
            return tepid.infer("wdm", path, per="halo").rows

        rivals = [partial(usual_stack.halo_table, path, network, batched) for batched in (0, 1)]
        ours, loop, batched = race(table, *rivals)
        faster(f"{len(table())} halos of a box, file to table, against a loop", ours, loop, 10)
        faster("the same, against batched zuko", ours, batched, 3)
        profile(table, *rivals)
