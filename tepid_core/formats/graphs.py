"""Read halo graphs: halos, each with a small table of its subhalos."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from tepid_core.catalog.catalog import Catalog
from tepid_core.catalog.schema import MEMBERSHIP
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.formats.arrow import memory_table
from tepid_core.formats.columns import ColumnMap, normalised
from tepid_core.formats.source import HaloGraphs, InputFile, only_file, quoted
from tepid_core.formats.tables import read_table


def matches(file: InputFile) -> bool:
    return file.start(256).lstrip().startswith((b"{", b"["))


def read(
    files: Sequence[InputFile], wanted: Collection[str], column_map: ColumnMap, limits: Limits
) -> Catalog | None:
    if not matches(files[0]):
        return None
    file = only_file(files)
    limits.check("json_bytes", file.path.stat().st_size)
    graphs = HaloGraphs.parse(file.path.read_bytes(), quoted(file.name))
    return read_graphs(graphs, wanted, column_map, limits)


def read_graphs(
    graphs: HaloGraphs, wanted: Collection[str], column_map: ColumnMap, limits: Limits
) -> Catalog:
    limits.check("halos", len(graphs.halos))
    sizes = np.array([halo.size for halo in graphs.halos])
    rows = int(sizes.sum())
    limits.check("rows", rows)
    table = pa.table(
        {
            title: np.fromiter(chain(*(halo.subhalos[title] for halo in graphs.halos)), float, rows)
            for title in graphs.halos[0].subhalos
            if normalised(title) != normalised("halo_id")
        }
    )
    catalog = read_table(memory_table(table), {*wanted, *MEMBERSHIP}, column_map, limits)
    halo_id = np.repeat(np.array(graphs.ids, np.int64), sizes)
    is_central = np.append(True, halo_id[1:] != halo_id[:-1])
    if "is_central" in catalog and (wrong := catalog["is_central"] != is_central).any():
        raise InputError(
            "invalid_halos",
            f"By its is_central, halo {halo_id[wrong.argmax()]} does not begin with its one "
            "central. Put the central first in every list.",
        )
    membership = {"halo_id": halo_id, "is_central": is_central, "whole_halo": np.ones(rows, bool)}
    header = replace(
        catalog.header,
        partial="Halo graphs are single halos, not a whole box.",
        box_statistics=graphs.box_statistics,
    )
    return replace(catalog, columns={**catalog.columns, **membership}, header=header)
