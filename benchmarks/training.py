"""Training and tuning on 1,024 mock boxes and one core, against the first release."""

from itertools import product

from benchmarks.commands import first_release, mocks, timed
from benchmarks.timing import faster, line
from tepid_store import ModelStore

TRIALS = 6


def population(scratch, suite, old):
    theirs = timed("train", "dreams-population", "--suite", suite, env=old)
    reference = ModelStore(old["TEPID_HOME"]).resolve("dreams-population")
    for name in ("dreams-population", "dreams-population-fast"):
        ours = timed("train", name, "--suite", suite)
        faster(f"`{name}`", ours.seconds, theirs.seconds, 4)
        line("its memory", f"{ours.gigabytes:.1f} GB", f"{theirs.gigabytes:.1f} GB", "target 2.5")
        cards = ModelStore(scratch).resolve(name), reference
        for case, score in product(reference.metrics, ("rmse", "coverage_68")):
            found = (card.metrics[case][score] for card in cards)
            line(f"its {score} of {case}", *(f"{s.value:.4f} ± {s.error:.4f}" for s in found))
    search = timed("tune", "dreams-population", "--suite", suite, f"--trials={TRIALS}")
    # The first release repeats all of its training in each trial.
    faster(f"{TRIALS} trials of `dreams-population`", search.seconds, TRIALS * theirs.seconds, 3)


def tuning(suite, old):
    words = "--suite", suite, f"--trials={TRIALS}"
    theirs = timed("tune", "dreams-moments", *words, env=old)
    for name in ("dreams-moments", "dreams-moments-fast"):
        ours = timed("tune", name, *words)
        faster(f"{TRIALS} trials of `{name}`", ours.seconds, theirs.seconds, 3)


def main(scratch, _data):
    suite, old = mocks(scratch, 1024), first_release(scratch)
    timed("evaluate", "wdm-mock", "--suite", suite, env=old)  # It writes a cache of its own.
    population(scratch, suite, old)
    tuning(suite, old)
