"""`tepid infer` and `tepid check`."""

import atexit
import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.text import Text

from tepid_core.contract.errors import InputError, TepidError, printable
from tepid_core.contract.options import Options, Task

app = typer.Typer()
SERVER_HELP = "The server's address. A lab server's token comes from TEPID_TOKEN."


def _with_option_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**options` by a flag for each field of `Options`."""
    signature = inspect.signature(command)
    parameters = [p for p in signature.parameters.values() if p.kind != p.VAR_KEYWORD]
    for name, field in Options.model_fields.items():
        flag = typer.Option(
            f"--{name.replace('_', '-')}",
            help=field.description,
            rich_help_panel="The request",
        )
        kind, typed = inspect.Parameter.KEYWORD_ONLY, Annotated[field.annotation, flag]
        parameters.append(inspect.Parameter(name, kind, default=field.default, annotation=typed))
    command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return command


@contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """Yield a function that updates a status line on standard error, if that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda _: None
        return
    with console.status("starting") as status:
        yield lambda words: status.update(Text(printable(words)))


@app.command()
@_with_option_flags
def infer(
    task: Annotated[Task, typer.Argument(metavar="TASK", help="wdm, cosmology or manifold.")],
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="FILE", help="A SUBFIND file, its chunks or their folder; a table; or .json."
        ),
    ] = None,
    suite: Annotated[
        list[Path] | None,
        typer.Option(metavar="FOLDER", help="Answer for each simulation in it. Can be repeated."),
    ] = None,
    parameters: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The suite's parameter table, if elsewhere.")
    ] = None,
    known_from_table: Annotated[
        str, typer.Option(metavar="NAMES", help="Give each simulation's own: omega_b,sigma_8.")
    ] = "",
    server: Annotated[str | None, typer.Option(metavar="URL", help=SERVER_HELP)] = None,
    save: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="Write rows (.csv, .parquet, .ecsv, .fits), samples (.npz), the figure (.png, "
            ".pdf), the result (.json), a LaTeX table (.tex) or references (.bib). Repeat it for "
            "several. With --suite, {} stands for the simulation.",
        ),
    ] = None,
    save_explanation: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Explain, and write that figure (.png, .pdf)."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print only JSON.")] = False,
    **options: Any,
) -> None:
    """Answer for one catalog or a whole suite, in this process or on a server.

    Exit status: 0 answered, 1 Tepid or the server failed,
    2 the input was refused, 3 only part of a suite was answered.
    """
    import tepid
    from tepid.arguments import parse_options
    from tepid.cli import output

    if bool(files) == bool(suite):
        raise InputError("invalid_option", "Give either a catalog's files or --suite FOLDER.")
    if files and (parameters or known_from_table):
        raise InputError("invalid_option", "--parameters and --known-from-table go with --suite.")
    if save_explanation:
        output.check_explanation_target(save_explanation, for_suite=bool(suite))
        options["explain"] = True
    # Collecting torch's objects at exit would take a quarter of the command's time.
    atexit.register(gc.freeze)
    parsed, targets = parse_options(task, options), save or []
    inputs = [*(suite or files or []), *filter(None, [parameters])]
    output.check_targets(targets, inputs, for_suite=bool(suite))
    if suite:
        from tepid.cli.suite import answer_suite, report

        def ask_one(simulation: Any, **known: Any) -> tepid.Result:
            result = ask(task, simulation, **options | known)
            # A suite's table has no place for notes, but this one changes who answers.
            passed_over.update(note for note in result.notes if "passed over" in note)
            return result

        ask = tepid.infer if server is None else tepid.Client(server).infer
        passed_over: set[str] = set()
        outcomes = answer_suite(ask_one, suite, parameters, known_from_table, parsed, targets)
        for note in sorted(passed_over):
            typer.echo(printable(note), err=True)
        raise typer.Exit(report(outcomes, targets, as_json))
    with _progress() as show:
        show("answering")
        ask = tepid.infer if server is None else tepid.Client(server, progress=show).infer
        result = ask(task, files, **options)
    if not as_json:
        print(printable(str(result)))
    for target in targets:
        result.save(target)
    if save_explanation:
        output.save_explanation(result, save_explanation)
    if as_json:
        print(output.as_json(result))


@app.command()
def check(server: Annotated[str, typer.Option(metavar="URL", help=SERVER_HELP)]) -> None:
    """Try every task on a server, and report the device and the time of each.

    Exit status: 0 all were answered; 1 one was not.
    """
    from tepid.cli.check import HEADINGS, try_everything
    from tepid.cli.tables import print_table
    from tepid.client import Client

    with Client(server, retry_seconds=10) as client, _progress() as show:
        trials = list(try_everything(client, show))
    print_table(HEADINGS, [trial.cells for trial in trials])
    print("\nThe input was a mock box, so the answers mean nothing. Their jobs are deleted.")
    if failed := [trial for trial in trials if trial.error]:
        lines = [f"{' '.join(t.cells[:4]).strip()}: {t.error}" for t in failed]
        raise TepidError(
            "check_failed", "\n".join([f"{len(failed)} of the trials failed.", *lines])
        )
