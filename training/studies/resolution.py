"""Appendix B of the WDM paper: does the answer rest on subhalos that are barely resolved?"""

import numpy as np
from colossus.cosmology.power_spectrum import modelEisenstein98
from colossus.utils.constants import RHO_CRIT_0_MPC3

from tepid_core.catalog.catalog import Catalog
from tepid_core.plots.style import GUIDE, panels
from tepid_training.mock.halos import HUBBLE, OMEGA_B, TILT, Universe
from tepid_training.studies.context import Finding, Row, StudyContext, UnsupportedError, varying
from tepid_training.studies.dreams import is_dreams
from tepid_training.studies.wdm import draw_importance, histogram_recipes, score_table
from tepid_training.suites.suite import Suite

CUTS = 30, 50


def fragmentation_mass(inverse_mass: float, omega_m: float, spacing_mpc_h: float) -> float:
    """10.1 rho d / k_peak^2 in Msun/h, where k_peak is the peak of the linear k^3 P(k)."""
    k = np.geomspace(0.1, 1e4, 4000)
    suppression = (1 + (Universe(inverse_mass, omega_m).alpha * k) ** 2.4) ** (-10 / 1.2)
    power = k ** (3 + TILT) * modelEisenstein98(k, HUBBLE, omega_m, OMEGA_B, 2.7255) ** 2
    peak = k[(power * suppression).argmax()]
    return float(10.1 * omega_m * RHO_CRIT_0_MPC3 * spacing_mpc_h / peak**2)


def particle_mass(catalog: Catalog) -> float:
    """Subhalos with nothing but dark matter give it away."""
    counted = catalog["dm_particles"] > 0
    return float((catalog["Mt"][counted] / catalog["dm_particles"][counted]).min())


def _counted(study: StudyContext) -> Suite:
    if not all(name in study.lh[0] for name in ("dm_particles", "Mt")):
        raise UnsupportedError("The suite does not count each subhalo's dark-matter particles.")
    return study.lh


def particle_cuts(study: StudyContext) -> Finding:
    _counted(study)
    recipes = {cut: histogram_recipes(study, cut) for cut in (0, *CUTS)}
    done = study.grid({label: r for of_cut in recipes.values() for label, r in of_cut.items()})
    figure, grid = panels(len(CUTS) + 1)
    rows: list[Row] = []
    for axes, cut in zip(grid, (0, *CUTS), strict=True):
        runs = {label.split(",")[0]: done[label] for label in recipes[cut]}
        draw_importance(axes, runs)
        axes.set_title(f"over {cut} dark-matter particles" if cut else "all subhalos", fontsize=10)
        rows += [{"particles over": cut or "", **row} for row in score_table(runs, {})]
    return Finding(figure, rows, "Each cut has its own models, all on the same split.")


def mass_function(study: StudyContext) -> Finding:
    suite = _counted(study)
    if not {"inverse_mass", "omega_m"} <= set(varying(suite)):
        raise UnsupportedError("It needs warm dark matter, with Omega_m in the parameter table.")
    inverse_mass, omega_m = suite.parameters["inverse_mass"], suite.parameters["omega_m"]
    particle = np.array([particle_mass(catalog) for catalog in suite])
    spacing = np.cbrt(particle / ((omega_m - OMEGA_B) * RHO_CRIT_0_MPC3))
    limit = np.array([*map(fragmentation_mass, inverse_mass, omega_m, spacing)])
    worst = int((limit / particle).argmax())

    figure, (left, right) = panels(2)
    catalog = suite[worst]
    edges = 10 ** np.arange(
        np.log10(catalog["Mt"].min()), np.log10(catalog["Mt"].max()) + 0.15, 0.15
    )
    for cut in (0, *CUTS):
        counts = np.histogram(catalog["Mt"][catalog["dm_particles"] >= cut + bool(cut)], edges)[0]
        label = f"over {cut} particles" if cut else "all"
        density = np.where(counts, counts / 0.15, np.nan)
        (line,) = left.plot(edges[:-1] * 10**0.075, density, "o-", ms=5 - cut / 17, label=label)
        if cut:
            left.axvline(cut * particle[worst], color=line.get_color(), ls="--", lw=0.8)
            right.axhline(cut, color=line.get_color(), ls="--", lw=0.8, label=f"{cut} particles")
    left.plot([], [], color=GUIDE, ls="--", lw=0.8, label="the mass of each cut")
    left.axvline(limit[worst], color=GUIDE, ls=":", label=r"$M_\mathrm{lim}$")
    left.set(xscale="log", yscale="log", ylabel="subhalos per dex")
    left.set_xlabel(r"$M_\mathrm{t}$ [$M_\odot/h$]")
    left.set_title(suite.names[worst], fontsize=10)
    left.legend(frameon=False, fontsize=8)
    right.loglog(1 / inverse_mass, limit / particle, "o", ms=2.5, label="simulations")
    right.legend(frameon=False, fontsize=8)
    right.set_xticks([2, 4, 8, 16], ["2", "4", "8", "16"])
    right.set_xticks([], minor=True)
    right.set(xlabel=r"$m_\mathrm{WDM}$ [keV]", ylabel=r"$M_\mathrm{lim}$ in particles")

    rows: list[Row] = [
        {
            "simulation": suite.names[i],
            "m [keV]": 1 / inverse_mass[i],
            "omega_m": omega_m[i],
            "particle [Msun/h]": particle[i],
            "M_lim [Msun/h]": limit[i],
            "M_lim in particles": limit[i] / particle[i],
        }
        for i in np.argsort(-limit / particle)[:5]
    ]
    note = (
        "M_lim is the mass below which numerical fragmentation makes spurious halos, for the "
        "h, n_s and Omega_b of DREAMS. The table lists the simulations where it is the most "
        "particles, and the mass function is of the first."
    )
    if is_dreams(suite):
        corner = fragmentation_mass(1 / 1.8, 0.5, 25 / 256)
        note += f" At 1.8 keV and Omega_m = 0.5 it is {corner:.1e} Msun/h. The paper has 8e8."
    return Finding(figure, rows, note)
