"""`tepid infer --suite`: a row for each simulation, the failed ones too."""

import json
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tepid import summary
from tepid.cli.output import EACH
from tepid.cli.tables import print_table
from tepid.results import Result, write_table
from tepid_core.contract.errors import InputError, TepidError
from tepid_core.contract.options import Options
from tepid_core.formats.source import quoted
from tepid_core.plots.captions import warnings
from tepid_training.progress import track
from tepid_training.suites.finding import Part, find_suites

_SAME_FOR_ALL = ("unreachable", "unauthorized", "unknown_model", "wrong_task", "invalid_setting")
_OWN_OPTIONS = ("omega_m", "omega_b")


@dataclass
class Outcome:
    """One simulation's answer or error, and its parameters where a table gives them."""

    simulation: str
    truth: dict[str, float]
    answer: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    error: TepidError | None = None

    @property
    def record(self) -> dict[str, Any]:
        # JSON has no infinity, which is the mass of cold dark matter.
        truth = {f"{n}_true": v if math.isfinite(v) else None for n, v in self.truth.items()}
        return {"simulation": self.simulation} | self.answer | truth


def answer_suite(
    ask: Callable[..., Result],
    paths: list[Path],
    parameters: Path | None,
    known_from_table: str,
    options: Options,
    targets: list[Path],
) -> list[Outcome]:
    """Call `ask` with each simulation's source and known parameters, and save its files."""
    known = known_from_table.replace(",", " ").split()
    parts = find_suites(paths, options, parameters, labelled=True if known else None)
    _check_known(known, parts, options)
    work = [(part, name) for part in parts for name in part.simulations]
    outcomes = [Outcome(part.prefix + name, _truth(part, name)) for part, name in work]
    for done, (part, name) in enumerate(track(work, "Answering", len(work))):
        outcome = outcomes[done]
        try:
            result = ask(part.simulations[name], **_known_options(known, outcome.truth, options))
            for target in (target for target in targets if EACH in target.name):
                # A table names its own simulations, and a name must not lead out of the folder.
                file = target.name.replace(EACH, _file_name(outcome.simulation))
                result.save(target.with_name(file))
            outcome.answer, outcome.warnings = summary.record(result), [*warnings(result)]
        except TepidError as error:
            outcome.error = error.with_traceback(None)
            if error.code in _SAME_FOR_ALL:
                if not done:
                    raise
                for later in outcomes[done:]:
                    later.error = error
                break
    return outcomes


def _truth(part: Part, name: str) -> dict[str, float]:
    if part.table is None or name not in part.rows:
        return {}
    truth = {n: float(values[part.rows[name]]) for n, values in part.table.values.items()}
    if (inverse := truth.get("inverse_mass")) is not None:
        truth.setdefault("mass", 1 / inverse if inverse else math.inf)
    return truth


def _check_known(known: list[str], parts: list[Part], options: Options) -> None:
    for name in known:
        if name in _OWN_OPTIONS and getattr(options, name) is not None:
            message = f"Give {name} either as an option or in --known-from-table, not both."
            raise InputError("invalid_option", message)
        for table in (part.table for part in parts if part.table and name not in part.table.values):
            raise InputError(
                "missing_parameter",
                f"{quoted(table.file)} has no {quoted(name)}. It has: {', '.join(table.values)}.",
            )


def _known_options(known: list[str], truth: dict[str, float], options: Options) -> dict[str, Any]:
    """The options that state one simulation's values of the `known` parameters."""
    if missing := [name for name in known if not math.isfinite(truth.get(name, math.nan))]:
        message = f"The parameter table has no number for its {', '.join(missing)}."
        raise InputError("missing_parameter", message)
    keywords: dict[str, Any] = {name: truth[name] for name in known if name in _OWN_OPTIONS}
    if pairs := [f"{name}={truth[name]}" for name in known if name not in _OWN_OPTIONS]:
        keywords["known"] = ",".join(filter(None, [options.model_dump().get("known"), *pairs]))
    return keywords


def report(outcomes: list[Outcome], targets: list[Path], as_json: bool) -> int:
    """Print and save the table, and give the exit status."""
    if as_json:
        records = [
            o.record | {"error": o.error and {"code": o.error.code, "message": o.error.message}}
            for o in outcomes
        ]
        print(json.dumps({"simulations": records}))
    else:
        headings, *rows = summary.grid([_cells(outcome) for outcome in outcomes])
        print_table(headings, rows)
        if any(column.endswith("_p50") for outcome in outcomes for column in outcome.answer):
            print("\nMedians, with 68% intervals.")
        for warning in dict.fromkeys(w for outcome in outcomes for w in outcome.warnings):
            print(f"{warning}.")
    for target in (target for target in targets if EACH not in target.name):
        records = [
            o.record | {"error": o.error and o.error.code, "message": o.error and o.error.message}
            for o in outcomes
        ]
        write_table(records, target)

    errors = {outcome.simulation: outcome.error for outcome in outcomes if outcome.error}
    by_message: dict[str, list[str]] = {}
    for name, error in errors.items():
        by_message.setdefault(error.message, []).append(_printable(name))
    for message, (first, *others) in by_message.items():
        print(
            f"{first}{f' and {len(others):,} more' if others else ''}: {message}", file=sys.stderr
        )
    if not all(isinstance(error, InputError) for error in errors.values()):
        return 1
    return 0 if not errors else 3 if len(errors) < len(outcomes) else 2


def _cells(outcome: Outcome) -> dict[str, str]:
    cells, answer = {"simulation": _printable(outcome.simulation)}, outcome.answer
    if outcome.error:
        return cells | {"status": outcome.error.code}
    cells |= {"status": "ok" if answer["in_domain"] else "out of domain", "model": answer["model"]}
    for heading, text in summary.headline(answer).items():
        cells[heading] = text
        if (name := heading.partition(" [")[0]) in outcome.truth:
            cells[f"true {name}"] = f"{outcome.truth[name]:.4g}"
    return cells | ({"answers": f"{answer['answers']:,}"} if answer["answers"] > 1 else {})


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _file_name(name: str) -> str:
    """Escaped as in a URL, so that two simulations never share a file."""
    return re.sub(r"[^\w.+-]", lambda match: f"%{ord(match[0]):02X}", name)
