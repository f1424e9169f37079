"""Logarithms of properties, and their statistics over a box or over each of its halos."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from tepid_core.catalog import Array, Catalog
from tepid_core.derived import DERIVED
from tepid_core.properties import PROPERTIES

HISTOGRAM_BINS = 14
# Far brighter than any galaxy. It keeps a placeholder such as -1e30 from overflowing a square.
BRIGHTEST = -100
WHOLE = np.zeros(1, np.int64)
Statistics = dict[str, Array]


def often_zero(name: str) -> bool:
    return name in DERIVED or PROPERTIES[name].often_zero


def is_magnitude(name: str) -> bool:
    return name in PROPERTIES and PROPERTIES[name].signed


def logarithm(values: Array, name: str, floor: float) -> Array:
    """Magnitudes are logarithms already, and their floor is the faintest one."""
    if is_magnitude(name):
        return values.clip(BRIGHTEST, np.float32(floor))
    return np.log10(np.maximum(values, np.float32(floor)))


def subhalo_feature_names(names: Sequence[str]) -> list[str]:
    return [*names, *(f"{name}.is_zero" for name in names if often_zero(name))]


def logarithms(catalog: Catalog, names: Iterable[str], floors: Mapping[str, float]) -> list[Array]:
    return [logarithm(catalog[name], name, floors[name]) for name in names]


def subhalo_features(catalog: Catalog, names: Sequence[str], floors: Mapping[str, float]) -> Array:
    flags = [catalog[name] == 0 for name in names if often_zero(name)]
    return np.stack([*logarithms(catalog, names, floors), *flags], dtype=np.float32).T


def moments(
    catalog: Catalog, names: Iterable[str], floors: Mapping[str, float], starts: Array = WHOLE
) -> Statistics:
    """The mean and spread of each logarithm, with zeros left out and counted.

    There is one value for each run of rows that begins at one of `starts`.
    """
    sizes = np.diff(starts, append=len(catalog))
    statistics = {"count": sizes.astype(np.float64)}
    for name in names:
        # Measured from the floor, a zero adds nothing to either sum.
        base = logarithm(np.zeros(1, np.float32), name, floors[name])
        logs = (logarithm(catalog[name], name, floors[name]) - base).astype(np.float64)
        present = sizes
        if often_zero(name):
            present = np.add.reduceat(catalog[name] != 0, starts, dtype=np.int64)
            statistics[f"{name}.zeros"] = (sizes - present).astype(np.float64)
        present = np.maximum(present, 1)
        mean = np.add.reduceat(logs, starts) / present
        variance = np.add.reduceat(logs * logs, starts) / present - mean**2
        statistics[f"{name}.mean"] = mean + base
        statistics[f"{name}.std"] = np.sqrt(np.maximum(variance, 0))
    return statistics


def histograms(
    catalog: Catalog, edges: Mapping[str, Sequence[float]], floors: Mapping[str, float]
) -> Statistics:
    """Counts in 14 bins. Zeros have the first to themselves, and the outer bins are open."""
    statistics: Statistics = {}
    for name, bounds in edges.items():
        bins = np.searchsorted(bounds[1:-1], logarithm(catalog[name], name, floors[name]), "right")
        if often_zero(name):
            bins = np.where(catalog[name] == 0, 0, bins + 1)
        counts = np.bincount(bins, minlength=HISTOGRAM_BINS).astype(np.float64)
        statistics |= {f"{name}.bin{i}": counts[i : i + 1] for i in range(HISTOGRAM_BINS)}
    return statistics


def compress(statistics: Statistics) -> Statistics:
    """Counts span decades, so networks get their logarithms."""
    return {
        name: np.log10(1 + values)
        if name.rpartition(".")[2].startswith(("count", "zeros", "bin"))
        else values
        for name, values in statistics.items()
    }
