"""The one way in: any source, to a `Catalog` in Tepid's names and units."""

import weakref
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Protocol

import numpy as np
import pyarrow as pa

from tepid_core.catalog.catalog import Catalog
from tepid_core.catalog.schema import PROPERTIES, Property, Schema
from tepid_core.contract.errors import InputError, with_titles
from tepid_core.contract.limits import Limits
from tepid_core.contract.options import Options
from tepid_core.formats import (
    arrow,
    cells,
    ecsv,
    fits,
    graphs,
    hdf5_table,
    npz,
    refused,
    text,
    votable,
)
from tepid_core.formats.columns import ColumnMap, split_title
from tepid_core.formats.compressed import unpacked
from tepid_core.formats.derived import check_baryons, derive
from tepid_core.formats.fixed_width import IPAC, MRT
from tepid_core.formats.source import HaloGraphs, InputFile, Source, only_file, quoted
from tepid_core.formats.subfind import read as subfind
from tepid_core.formats.tables import TableReader, read_table, with_options
from tepid_core.formats.units import is_unit


class Format(Protocol):
    def matches(self, file: InputFile) -> bool:
        """By the file's content, since it can have any name."""

    def read(
        self,
        files: Sequence[InputFile],
        wanted: Collection[str],
        column_map: ColumnMap,
        limits: Limits,
    ) -> Catalog | None:
        """`None` if the first file does not match, which spares opening it twice."""


class TableFormat(Protocol):
    def matches(self, file: InputFile) -> bool: ...

    def open_table(self, file: InputFile, column_map: ColumnMap, limits: Limits) -> TableReader: ...


CATALOG_FORMATS: Sequence[Format] = (subfind, graphs)
TABLE_FORMATS: Sequence[TableFormat] = (
    *(hdf5_table, arrow, fits, npz, votable, ecsv, IPAC, MRT),
    *(refused, text),
)
"""The first that matches reads the file. Text matches all."""


def read_catalog(
    source: Source,
    wanted: Collection[str],
    options: Options,
    limits: Limits,
    schema: Schema = PROPERTIES,
) -> Catalog:
    """Those of the `wanted` columns that the source has. Their values are not judged here.

    `schema` adds a model's own properties to Tepid's. `wanted` may also name their errors, such as
    `Mstar_err`. A blank cell is NaN.
    """
    column_map = ColumnMap(options, {**PROPERTIES, **schema})
    # A value too large for float32 becomes inf, which `Catalog.check_values` reports by row.
    with np.errstate(all="ignore"):
        catalog = _read(source, wanted, column_map, limits)
        columns = dict(catalog.columns)
        derive(columns, wanted, column_map.schema)
    if "Mg" in catalog and "Mstar" in catalog:
        check_baryons(catalog)
    if "halo_id" in wanted and "halo_id" in catalog and len(catalog) > limits.max_halos:
        limits.check("halos", len(pa.array(catalog["halo_id"]).unique()))
    known = with_options(vars(catalog.header), options)
    header = replace(catalog.header, redshift=known["redshift"], box_mpc_h=known["box_mpc_h"])
    kept = [*wanted, "whole_halo"] if "halo_id" in wanted else wanted
    return replace(catalog, columns=columns, header=header).only(kept)


def open_table(file: InputFile, column_map: ColumnMap, limits: Limits) -> TableReader:
    """A table's titles, and the means to read its columns. Other kinds of catalog are refused."""
    with ExitStack() as stack:
        (file,) = unpacked([file], limits, stack)
        if any(form.matches(file) for form in CATALOG_FORMATS):
            raise InputError("not_a_table", f"{quoted(file.name)} is a catalog, but not a table.")
        table = _open(file, column_map, limits)
        weakref.finalize(table, stack.pop_all().close)

    def blocks(places: list[int]) -> Iterator[list[pa.Array]]:
        yield from table.blocks(places)  # This keeps `table`, and so any unpacked copy, alive.

    return replace(table, blocks=blocks)


def numeric_places(table: TableReader, column_map: ColumnMap) -> list[int]:
    """Where the table has other columns than those known, whose first rows are numbers."""
    titles = column_map.unknown(table.titles)
    names = [_own_property(table, title).name for title in titles]
    places = []
    for title, name in zip(titles, names, strict=True):
        if names.count(name) == 1 and name not in column_map.names:
            with suppress(InputError, StopIteration):
                (column,) = next(table.blocks([place := table.titles.index(title)]))
                cells.check_type(column.type, title)
                if not np.isnan(cells.numbers(column, title)).all():
                    places.append(place)
    return places


def extra_properties(table: TableReader, column_map: ColumnMap) -> dict[str, Property]:
    """A schema of those columns, in their own units, by which `read_catalog` reads them too."""
    titles = [table.titles[place] for place in numeric_places(table, column_map)]
    extra = [_own_property(table, title) for title in titles]
    return {p.name: p for p in extra}


def _own_property(table: TableReader, title: str) -> Property:
    """`age [Gyr]` is the property age, but `spin (z)` keeps its whole title."""
    name, brackets = split_title(title)
    if brackets and not is_unit(brackets):
        return Property(title)
    return Property(name, table.unit(title))


def _read(
    source: Source, wanted: Collection[str], column_map: ColumnMap, limits: Limits
) -> Catalog:
    if isinstance(source, HaloGraphs):
        return graphs.read_graphs(source, wanted, column_map, limits)
    if isinstance(source, pa.Table):
        return read_table(arrow.memory_table(source), wanted, column_map, limits)
    if not source:
        raise InputError("empty_input", "There is no catalog file.")
    limits.check("files", len(source))
    with ExitStack() as stack:
        files = unpacked(source, limits, stack)
        for form in CATALOG_FORMATS:
            if (catalog := form.read(files, wanted, column_map, limits)) is not None:
                return catalog
        table = _open(only_file(files), column_map, limits)
        with with_titles(table.titles):
            return read_table(table, wanted, column_map, limits)


def _open(file: InputFile, column_map: ColumnMap, limits: Limits) -> TableReader:
    form = next(form for form in TABLE_FORMATS if form.matches(file))
    return form.open_table(file, column_map, limits)
