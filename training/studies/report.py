"""Run studies, and write each one's figure and table, and one HTML page that holds them all."""

import base64
import csv
import html
import io
from collections.abc import Callable, Sequence
from pathlib import Path

from tepid_core.atomic import write_files
from tepid_core.contract.errors import InputError
from tepid_core.models.card import Score
from tepid_core.plots.style import save
from tepid_training.studies import dreams, manifold, one_galaxy, resolution, wdm
from tepid_training.studies.context import Finding, Row, StudyContext

WDM = "On the sensitivity of different galaxy properties to warm dark matter"
MANIFOLD = "Cosmology with One Galaxy: Auto-Encoding the Galaxy Properties Manifold"
STUDIES: dict[str, tuple[Callable[[StudyContext], Finding], str, str]] = {
    "importance": (wdm.importance, WDM, "What each property's histogram tells (Fig. 4)"),
    "moments": (wdm.moments, WDM, "Moments, with and without the known parameter (Figs. 5, 6)"),
    "formulas": (dreams.formulas, WDM, "The published formulas (Table 3)"),
    "halos": (wdm.halos, WDM, "GNN against DeepSet, and their box moments (Figs. 7 to 9)"),
    "coverage": (wdm.coverage, WDM, "Coverage (Appendix A)"),
    "mass-function": (resolution.mass_function, WDM, "Mass function and fragmentation (Fig. 12)"),
    "particle-cuts": (resolution.particle_cuts, WDM, "Cuts at 30 and 50 particles (Fig. 13)"),
    "widths": (manifold.widths, MANIFOLD, "Error against bottleneck width (Fig. 1)"),
    "one-parameter": (manifold.one_parameter, MANIFOLD, "One parameter at a time (Fig. 2)"),
    "hypercube": (manifold.hypercube, MANIFOLD, "All parameters at once (Fig. 3)"),
    "latents": (manifold.latents, MANIFOLD, "Latents against properties (Fig. 4)"),
    "one-galaxy": (one_galaxy.one_galaxy, MANIFOLD, "Omega_m from one galaxy (Figs. 5, 6)"),
}
NETWORKS = {
    "literal": "the papers', trained by their literal recipes (--literal)",
    "fast": "the papers', trained on Tepid's fast schedules and not by the literal recipes",
    "quick": "Tepid's, briefly trained (--quick)",
}
MOCK = "Mock boxes, not simulations"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 70rem;
       margin: 2rem auto; padding: 0 1rem }
h2 { margin-top: 3rem; border-bottom: 1px solid #ccc } h3 { margin-top: 2rem }
img { max-width: 100% } div { overflow-x: auto } .skipped { color: #666 }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: .15rem .7rem; text-align: left; white-space: nowrap }
th { border-bottom: 1px solid #222 } tr:nth-child(even) { background: #f4f4f4 }
"""


def write_report(study: StudyContext, names: Sequence[str], out: Path) -> dict[str, Finding]:
    """Run the studies named, or all. Returns the findings of those that apply."""
    if unknown := [name for name in names if name not in STUDIES]:
        choices = ", ".join(STUDIES)
        raise InputError(
            "unknown_study", f"There is no study {unknown[0]}. Choose from: {choices}."
        )
    out.mkdir(parents=True, exist_ok=True)
    mock = any(suite[0].header.mock for suite in study.suites.values())
    page = [_tag("h1", f"Tepid studies: {MOCK.lower()}" if mock else "Tepid studies")]
    page.append(_tag("p", _setting(study)))
    chosen = {name: entry[0] for name, entry in STUDIES.items() if name in (names or STUDIES)}
    outcomes = study.conduct(chosen)
    for name, finding in outcomes.items():
        _, paper, title = STUDIES[name]
        if (heading := _tag("h2", f"After “{paper}”")) not in page:
            page.append(heading)
        page.append(f'<h3 id="{name}">{title}</h3>')
        if isinstance(finding, InputError):
            print(f"Skipped {name}: {finding.message}")
            page.append(f'<p class="skipped">Skipped. {html.escape(finding.message)}</p>')
            continue
        if figure := finding.figure:
            if mock:
                figure.suptitle(MOCK, fontsize=9, color="#b00")
            write_files(out, {f"{name}.pdf": save(figure, "pdf")})
            image = base64.b64encode(save(figure, "png", dpi=160)).decode()
            size = f'width="{figure.get_figwidth() * 100:.0f}"'
            page.append(f'<img alt="{title}" {size} src="data:image/png;base64,{image}">')
        _write_csv(out / f"{name}.csv", finding.table)
        page += [_tag("p", finding.note), _table(finding.table)]
    head = f'<meta charset="utf-8"><title>Tepid studies</title><style>{STYLE}</style>'
    document = "\n".join(['<!doctype html><html lang="en">', head, *page, "</html>"])
    write_files(out, {"report.html": document.encode()})
    return {name: found for name, found in outcomes.items() if isinstance(found, Finding)}


def _setting(study: StudyContext) -> str:
    sets = [
        f"{design.upper()} set: {len(suite):,} simulations (fingerprint {suite.fingerprint[:12]})."
        for design, suite in study.suites.items()
    ]
    networks = NETWORKS[study.recipes]
    if study.fiducial:
        networks += f", but the fiducial autoencoder is Tepid's own {study.fiducial.reference}"
    tuning = f"tuned in {study.trials} trials each" if study.trials else "not tuned"
    changes = ", ".join(f"{key}={value}" for key, value in study.changes.items()) or "none"
    return (
        f"{' '.join(sets)} The networks are {networks}. Those fitted here are {tuning}. "
        f"Changed settings: {changes}. "
        "Errors are from a bootstrap over simulations, unless a study says otherwise."
    )


def _tag(name: str, text: str) -> str:
    return f"<{name}>{html.escape(text)}</{name}>"


def cell(value: str | float | Score) -> str:
    if isinstance(value, Score):
        # A bootstrap over one simulation finds no error, which is not the same as a small one.
        known = value.error > 1e-9 * abs(value.value)
        return f"{value.value:.3g}" + known * f" ± {value.error:.1g}"
    return str(value) if isinstance(value, str | int) else f"{value:.3g}"


def _table(rows: list[Row]) -> str:
    lines = ["".join(_tag("th", heading) for heading in rows[0])]
    lines += ["".join(_tag("td", cell(value)) for value in row.values()) for row in rows]
    return "<div><table>{}</table></div>".format("".join(f"<tr>{line}</tr>\n" for line in lines))


def _write_csv(path: Path, rows: list[Row]) -> None:
    flat: list[dict[str, object]] = [{} for _ in rows]
    for row, columns in zip(rows, flat, strict=True):
        for heading, value in row.items():
            columns[heading] = value
            if isinstance(value, Score):
                columns |= {heading: value.value, f"{heading} error": value.error}
    writer = csv.DictWriter(text := io.StringIO(), list({key: 0 for row in flat for key in row}))
    writer.writeheader()
    writer.writerows(flat)
    write_files(path.parent, {path.name: text.getvalue().encode()})
