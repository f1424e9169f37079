"""What a model's selection left out of a catalog, and why."""

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.halos import central_rows
from tepid_core.catalog.schema import MEMBERSHIP
from tepid_core.catalog.selection import Selection


def rows_left_out(
    selection: Selection, catalog: Catalog, stellar_mass_cut: float, used: Array
) -> dict[str, int]:
    """The number of rows by reason. `used` holds the ids of the others."""
    if len(used) == len(catalog):
        return {}
    rest = ~np.isin(catalog.ids, used)
    reasons = selection.failures(catalog, stellar_mass_cut)
    if "Mstar" in catalog:
        reasons["no stated Mstar"] = np.isnan(catalog["Mstar"])
    if all(name in catalog for name in MEMBERSHIP):
        reasons |= selection.halo_failures(catalog, whole_halos=False)
        central = central_rows(catalog)
        reasons["a central that is absent or left out"] = (central < 0) | (
            rest[central] & ~catalog["is_central"]
        )
        if selection.aperture:
            reasons[f"beyond {selection.aperture:g} kpc/h"] = ~catalog["is_central"]
    return _first_reasons(reasons | {"an incomplete halo": rest}, rest)


def halos_left_out(
    selection: Selection, catalog: Catalog, stellar_mass_cut: float, answered: Array
) -> dict[str, int]:
    """The number of halos by reason. `answered` holds the `halo_id` of the others."""
    centrals = catalog.only([*selection.columns, "halo_id", "whole_halo"]).take(
        catalog["is_central"]
    )
    rest = ~np.isin(centrals["halo_id"], answered)
    reasons = selection.halo_failures(centrals, whole_halos=True)
    for reason, fails in selection.failures(centrals, stellar_mass_cut).items():
        reasons[f"a central with {reason}"] = fails
    reasons[f"fewer than {selection.min_subhalos} subhalos that pass the cuts"] = rest
    headless = len(np.unique(catalog["halo_id"][central_rows(catalog) < 0]))
    return _first_reasons(reasons, rest) | ({"no central": headless} if headless else {})


def _first_reasons(reasons: dict[str, Array], rest: Array) -> dict[str, int]:
    """Count each of `rest` once, under the first reason that holds for it."""
    counts = {}
    for reason, holds in reasons.items():
        counts[reason], rest = int(np.count_nonzero(holds & rest)), rest & ~holds
    return {reason: count for reason, count in counts.items() if count}
