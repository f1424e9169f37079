"""Read a SUBFIND catalog of Arepo or Gadget-4, in one file or many."""

import re
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np

from tepid_core.catalog.catalog import Array, Catalog, Header
from tepid_core.catalog.schema import LENGTH, MASS, MEMBERSHIP, Property, Schema, norm
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.formats import hdf5
from tepid_core.formats.columns import HOST_FIELDS, ColumnMap, listed
from tepid_core.formats.derived import BARYONS, check_baryons, ingredients
from tepid_core.formats.source import InputFile, not_joinable, quoted
from tepid_core.formats.subfind.chunk import GROUP_FIELDS, MOCK_MARK, Chunk
from tepid_core.formats.subfind.joining import Joined
from tepid_core.formats.subfind.membership import membership
from tepid_core.formats.subfind.zoom import COARSE_MASS, mark_contamination
from tepid_core.formats.tables import with_options

_PATH = re.compile(r"(\|)?(?:/?Subhalo/)?(\w+)(?:\[[:,\s]*(\d{1,3})\])?\|?")
_DM_FIELDS = ("SubhaloMassType", "SubhaloLenType")


def matches(file: InputFile) -> bool:
    with closing(Chunk(file)) as chunk:
        return chunk.is_subfind()


def read(
    files: Sequence[InputFile], wanted: Collection[str], column_map: ColumnMap, limits: Limits
) -> Catalog | None:
    with ExitStack() as stack:
        chunks = [stack.enter_context(closing(Chunk(file))) for file in files]
        return _read(chunks, wanted, column_map, limits) if chunks[0].is_subfind() else None


def _read(
    chunks: list[Chunk], wanted: Collection[str], column_map: ColumnMap, limits: Limits
) -> Catalog:
    if odd := next((chunk.file for chunk in chunks[1:] if not hdf5.matches(chunk.file)), None):
        raise not_joinable(odd)
    schema = _schema(column_map)
    stored = [name for name, p in schema.items() if p.dataset and p.dataset != name]
    wanted = {*wanted, *ingredients(wanted, stored, schema), *BARYONS, *column_map.own}
    properties = [p for name, p in schema.items() if name in wanted and p.dataset]
    fields = [*(p.dataset for p in properties), *_DM_FIELDS]
    with_hosts = any(name in wanted for name in MEMBERSHIP)
    if with_hosts:
        fields += [*HOST_FIELDS, *GROUP_FIELDS, "SubhaloRankInGr", "SubhaloPos"]
        properties.append(COARSE_MASS)
    joined = Joined(chunks, fields, limits)
    with_options({"h": joined.run.h}, column_map.options)
    # A column from another dataset no longer has the definition that the model learned.
    header = replace(_header(joined), exact=not column_map.own)
    columns = _properties(joined, [p for p in properties if _has(joined, p)])
    if absent := sorted(column_map.own.keys() - columns.keys()):
        fields = joined.spans[0][0].all_fields()
        raise InputError(
            "missing_column",
            f"columns= names {quoted(column_map.own[absent[0]])} for {absent[0]}, which is not "
            f"one value for each subhalo of this file. It has {listed(fields)}.",
            ["columns"],
        )
    if with_hosts:
        columns |= membership(joined, complete=header.partial is None)
    catalog = Catalog(columns, np.arange(joined.rows), header)
    if "Mg" in catalog and "Mstar" not in catalog:  # Gadget-4 omits the types that a run lacks.
        check_baryons(catalog)
    return mark_contamination(catalog) if COARSE_MASS.name in catalog else catalog


def _schema(column_map: ColumnMap) -> Schema:
    """Each property with its dataset: the usual one, that in `columns`, or that of its own name."""
    if column_map.units:
        raise InputError(
            "invalid_option",
            "units= is for tables. A SUBFIND file states its own: leave it out.",
            ["units"],
        )
    schema = {}
    for name, p in column_map.schema.items():
        if name in column_map.own or not p.dataset:
            path = _PATH.fullmatch(column_map.own.get(name, name))
            index = int(path[3]) if path and path[3] else None
            component = "norm" if path and path[1] else index
            p = replace(p, dataset=path[2] if path else "", component=component)  # type: ignore[arg-type]
        schema[name] = p
    return schema


def _has(joined: Joined, p: Property) -> bool:
    """Gadget-4 writes only as many particle types as the run has."""
    width = joined.width(p.dataset)
    if isinstance(p.component, int):
        return p.component < width
    return p.dataset in joined.fields and width == (3 if p.component else 0)


def _properties(joined: Joined, properties: list[Property]) -> dict[str, Array]:
    """Each dataset is read once, and its values go straight to their place in the whole."""
    columns = {p.name: np.empty(joined.rows, np.float32) for p in properties}
    factors = {unit: joined.run.factor(unit) for unit in {p.unit for p in properties}}
    for chunk, rows in joined.visit():
        for field in {p.dataset for p in properties}.intersection(chunk.fields):
            stored = chunk.read(field).astype(np.float32, copy=False)
            for p in (p for p in properties if p.dataset == field):
                if p.component == "norm":
                    values = norm(*stored.T)
                else:
                    values = stored if p.component is None else stored[:, p.component]
                np.multiply(values, factors[p.unit], out=columns[p.name][rows])
    return columns


def _header(joined: Joined) -> Header:
    stated = joined.run.attributes
    redshift, box = stated.get("Redshift"), stated.get("BoxSize")
    return Header(
        redshift=None if redshift is None else round(redshift, 8) + 0.0,
        box_mpc_h=box * joined.run.factor(LENGTH) / 1000 if box else None,
        omega_m=stated.get("Omega0") or None,
        omega_b=stated.get("OmegaBaryon") or None,
        dm_particle_mass=_dm_particle_mass(joined),
        mock=bool(stated.get(MOCK_MARK)),
        partial=_missing(joined),
    )


def _dm_particle_mass(joined: Joined) -> float | None:
    """From the header's MassTable, else from the first subhalos' mass and count of dark matter."""
    mass = joined.chunks[0].dm_particle_mass
    if not mass and all(joined.width(field) > 1 for field in _DM_FIELDS):
        masses, counts = (
            next(c for c, _ in joined.spans if field in c.fields).read(field, slice(1000))[:, 1]
            for field in _DM_FIELDS
        )
        ratios = np.sort((masses / counts)[(counts > 0) & np.isfinite(masses)])
        mass = ratios[len(ratios) // 2] if len(ratios) else None
    return float(f"{float(mass) * joined.run.factor(MASS):.5g}") if mass and mass > 0 else None


def _missing(joined: Joined) -> str | None:
    """Rows decide whether a catalog is whole: a merged file can keep `NumFiles` above 1."""
    total, files = joined.run.subhalos, int(joined.chunks[0].own_attributes.get("NumFiles", 1))
    if total is None or joined.rows == total:
        return None
    sentence = f"The input holds {joined.rows:,} of the catalog's {total:,} subhalos"
    if files <= len(joined.chunks):
        return f"{sentence}."
    sentence += f", in {len(joined.chunks)} of its {files} chunks"
    named = [re.search(r"\.(\d{1,6})\.hdf5$", chunk.file.name) for chunk in joined.chunks]
    if not all(named):
        return f"{sentence}."
    numbers = {int(match[1]) for match in named if match}
    absent = [str(n) for n in range(min(files, len(numbers) + 9)) if n not in numbers]
    return f"{sentence} (missing: {', '.join(absent[:8])}{', ...' if absent[8:] else ''})."
