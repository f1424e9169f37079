"""Refusals of values that no catalog of subhalos can hold, whatever the model."""

from collections.abc import Iterable, Sequence

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog
from tepid_core.catalog.schema import Property
from tepid_core.contract.errors import InputError

CROWD = 6
# Odd multipliers, which mix the bits of each column into one key for each row.
_MIXERS = np.random.default_rng(0).integers(2**62, size=256).astype(np.uint64) * 2 + 1


def check_values(catalog: Catalog, properties: Iterable[Property], blanks: bool = False) -> None:
    """Refuse infinite and impossibly negative values, and empty cells unless `blanks` are fine."""
    for p in (p for p in properties if p.name in catalog):
        values = catalog[p.name]
        least = np.finfo(np.float32).min if p.signed else 0
        # A NaN makes both extremes NaN, which fails any comparison.
        if values.min(initial=0) >= least and values.max(initial=0) < np.inf:
            continue
        valid = (values >= least) & (values < np.inf) | (blanks & np.isnan(values))
        if not valid.all():
            first = int(valid.argmin())
            raise InputError(
                "invalid_values",
                f"{p.name} is {'' if blanks else 'empty, '}negative or not finite in "
                f"{np.count_nonzero(~valid):,} rows, first in row {catalog.ids[first]} (counting "
                f"from 0), where it is {values[first]:g}. Give plain values, not logarithms, with "
                "0 for none.",
            )


def check_units(catalog: Catalog, properties: Iterable[Property]) -> None:
    """Refuse columns whose typical value no subhalo can have, as with wrong units."""
    faults = []
    for p in (p for p in properties if p.name in catalog):
        sample = catalog[p.name][:: 1 + len(catalog) // 1000]
        sample = np.sort(sample[np.isfinite(sample) & (sample != 0)])
        low, high = p.physical
        if len(sample) and not low <= (typical := float(sample[len(sample) // 2])) <= high:
            unit = p.unit or "as a mass fraction"
            faults.append(f"{p.name} is typically {typical:.3g}, not {low:g} to {high:g} {unit}")
    if faults:
        raise InputError(
            "wrong_units",
            f"These values cannot be physical: {'; '.join(faults)}. Convert them, or state "
            "a table's units, as in units=Mstar=1e10 Msun/h,Rstar=Mpc/h.",
            ["units"],
        )


def gap_above_cut(masses: Array, cut: float) -> float:
    """The empty range above a cut, less the range that holds the lightest few masses, in dex."""
    if len(masses) <= 5 * CROWD:
        return -np.inf
    lightest, *_, last = np.sort(np.partition(masses, CROWD)[: CROWD + 1])
    return float(np.log10(lightest / cut) - np.log10(last / lightest))


def repeated_rows(catalog: Catalog, names: Sequence[str]) -> int:
    """How many rows repeat an earlier one, or 0 if chance or rounding could explain them."""
    columns = [catalog[name] for name in names if name in catalog]
    # Rows that differ in two columns need no look at the rest.
    few = 0.02 * len(catalog)
    if _repeats(columns[-2:]) <= few or (repeats := _repeats(columns)) <= few:
        return 0
    generator = np.random.default_rng(0)
    by_chance = _repeats([generator.permutation(column) for column in columns])
    return repeats if repeats > 30 * by_chance else 0


def _repeats(columns: Sequence[Array]) -> int:
    keys = np.zeros(len(columns[0]), np.uint64)
    for column, mixer in zip(columns, _MIXERS, strict=False):
        keys += column.view(f"u{column.itemsize}") * mixer
    keys.sort()
    return int(np.count_nonzero(keys[1:] == keys[:-1]))
