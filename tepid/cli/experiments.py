"""`tepid tune`, `study` and `formulas`."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from tepid.cli.models import open_store
from tepid.cli.tables import print_table
from tepid.cli.train import (
    Changes,
    ParametersPath,
    Promote,
    RecipeName,
    RequiredSuite,
    SuitePath,
    announce,
    read_recipe,
)
from tepid_core.contract.errors import InputError

app = typer.Typer()
Out = Annotated[Path, typer.Option(help="The folder to write to.", file_okay=False)]
Processes = Annotated[
    int | None, typer.Option(min=1, help="Fits at once. By default, what cores and memory allow.")
]


@app.command()
def tune(
    recipe: RecipeName,
    suite: SuitePath = None,
    parameters: ParametersPath = None,
    changes: Changes = None,
    trials: Annotated[int, typer.Option(min=1, help="In all, over every process.")] = 50,
    database: Annotated[
        str | None, typer.Option(help="A PostgreSQL URL, in place of TEPID_DATABASE_URL.")
    ] = None,
    processes: Processes = None,
    promote: Promote = False,
) -> None:
    """Search a recipe's hyperparameters, and publish the best. Run it again to resume or join."""
    chosen = read_recipe(recipe, suite, parameters, changes)
    if database and not database.startswith(("postgresql://", "postgresql+psycopg://")):
        raise InputError("invalid_option", "--database is postgresql://USER@HOST/NAME.")

    from tepid_core.contract.settings import Settings
    from tepid_training.in_parallel import fitting_processes
    from tepid_training.recipe_files import parse_setting
    from tepid_training.suites.splits import recipe_suite, split
    from tepid_training.tune import Search

    # The lab's password is for the lab's database only.
    settings = (
        Settings(database_url=database, database_password_file=None) if database else Settings()
    )
    fixed = dict(map(parse_setting, changes or []))
    search = Search(chosen, split(recipe_suite(chosen), chosen.data), settings, fixed)
    search.run(trials, processes or fitting_processes())
    best = search.study.best_trial
    print(f"The best is trial {best.number}, with a validation loss of {best.value:.4f}.")
    if card := search.publish(open_store()):
        announce(card, promote)
    else:
        print("That was under another TEPID_HOME.")


@app.command()
def study(
    suite: RequiredSuite,
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[STUDY]...", help="By default, all that apply.")
    ] = None,
    parameters: ParametersPath = None,
    cv: Annotated[Path | None, typer.Option(help="A set of one cosmology.", exists=True)] = None,
    one_p: Annotated[
        Path | None, typer.Option(help="A set that varies one parameter at a time.", exists=True)
    ] = None,
    one_p_parameters: ParametersPath = None,
    model: Annotated[
        str | None, typer.Option(help="A published manifold model, in place of the CV set's.")
    ] = None,
    changes: Changes = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Tepid's networks, briefly trained, not the papers'.")
    ] = False,
    literal: Annotated[
        bool, typer.Option("--literal", help="Train on the papers' own schedules. It takes hours.")
    ] = False,
    processes: Processes = None,
    trials: Annotated[int, typer.Option(min=0, help="Tune each model with this many.")] = 0,
    out: Out = Path("studies"),
) -> None:
    """Repeat the papers' studies on a suite, as one report. Run it again to resume or join."""
    if quick and literal:
        raise InputError("invalid_option", "Give --quick or --literal, not both.")

    from tepid_core.contract.settings import Settings
    from tepid_training.in_parallel import fitting_processes
    from tepid_training.recipe_files import load_recipe, parse_setting
    from tepid_training.studies.context import Recipes, StudyContext, design_of
    from tepid_training.studies.report import cell, write_report
    from tepid_training.suites.suite import load_suite

    overrides = dict(map(parse_setting, changes or []))
    data = load_recipe("dreams-moments", overrides).data
    card = open_store().resolve(model) if model else None
    if card and card.task != "manifold":
        raise InputError("wrong_task", f"--model takes a manifold model, and {card.name} is not.")
    load = partial(load_suite, redshift=data.redshift, physics=overrides.get("data.physics"))
    main = load(suite, parameters, parameter_columns=data.parameter_columns)
    suites = {design_of(main): main}
    if cv:
        suites["cv"] = load(cv, labelled=False)
    if one_p:
        suites["1p"] = load(one_p, one_p_parameters)
        if design_of(suites["1p"]) != "1p":
            raise InputError("invalid_option", f"{one_p} does not vary one parameter at a time.")
    folder = str(suite[0]) if "lh" in suites else None
    recipes: Recipes = "quick" if quick else "literal" if literal else "fast"
    context = StudyContext(
        suites,
        Settings(),
        overrides,
        recipes,
        trials,
        card,
        folder,
        processes or fitting_processes(),
    )
    if not (findings := write_report(context, names or [], out)):
        raise InputError("unsupported", "No study could run, for the reasons above.")
    for name, found in findings.items():
        print(f"\n{name}: {found.note}")
        print_table([*found.table[0]], [[*map(cell, row.values())] for row in found.table])
    print(f"\nWrote {out / 'report.html'}.")


@app.command()
def formulas(
    recipe: RecipeName,
    suite: SuitePath = None,
    parameters: ParametersPath = None,
    changes: Changes = None,
    statistic: Annotated[
        list[str] | None, typer.Option(help="An input. By default, Mg.zeros and Mg.mean.")
    ] = None,
    generations: Annotated[int, typer.Option(min=1)] = 300,
    max_size: Annotated[int, typer.Option(min=7, max=100)] = 30,
    out: Out = Path("formulas"),
) -> None:
    """Find formulas for a recipe's target by symbolic regression, each ready to publish."""
    chosen = read_recipe(recipe, suite, parameters, changes)
    if any(out.glob("formula-*.toml")):
        raise InputError("already_exists", f"{out} already holds formulas. Choose another --out.")
    if not find_spec("pyoperon"):
        raise InputError(
            "missing_library",
            "This command needs pyoperon: in Tepid's checkout, run `pip install '.[formulas]'`. "
            "pyoperon has no build for ARM Linux.",
        )
    out.mkdir(parents=True, exist_ok=True)

    from tepid_training.suites.splits import recipe_suite, split
    from tepid_training.symbolic import find_formulas, write_front

    splits = split(recipe_suite(chosen), chosen.data)
    front = find_formulas(
        chosen, splits, statistic or ["Mg.zeros", "Mg.mean"], generations, max_size
    )
    if splits.whole[0].header.mock:
        print("These are fitted to mock boxes: they say nothing about real simulations.")
    print(write_front(chosen, front, out))
    print(f"To score one on the test split and publish it: tepid train {out}/formula-SIZE.toml")
