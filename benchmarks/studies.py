"""Both papers' whole studies, on mocks of the papers' sizes."""

from benchmarks.commands import mocks, timed
from benchmarks.timing import faster, line, show
from tepid_training.studies.report import MANIFOLD, STUDIES, WDM


def study(scratch, paper, *words, cores):
    names = [name for name, (_, after, _) in STUDIES.items() if after == paper]
    out = scratch / f"{names[0]}-on-{cores}"
    # Each has a home of its own, with the suites' cache but no fitted models.
    (home := out / "home").mkdir(parents=True)
    (home / "cache").symlink_to(scratch / "cache")
    return timed("study", *names, *words, "--out", out, cores=cores, env={"TEPID_HOME": str(home)})


def main(scratch, _data):
    two, one = (study(scratch, WDM, "--suite", mocks(scratch, 1024), cores=n) for n in (2, 1))
    line("the WDM study", show(two.seconds), "", f"{two.gigabytes:.1f} GB (target 30 min)")
    faster("the same, against one core", two.seconds, one.seconds, 1.7)
    lh, cv, one_p = (mocks(scratch, *sizes) for sizes in ((1000, "lh"), (27, "cv"), (61, "1p")))
    run = study(scratch, MANIFOLD, "--suite", lh, "--cv", cv, "--one-p", one_p, cores=2)
    line("the manifold study", show(run.seconds), "", f"{run.gigabytes:.1f} GB (target 15 min)")
