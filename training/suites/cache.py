"""A suite's catalogs, read once into flat files that later runs map into memory."""

import hashlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from tepid_core.catalog.catalog import Array, Catalog, Header
from tepid_core.catalog.schema import ERROR, MEMBERSHIP, PROPERTIES
from tepid_core.contract.errors import InputError
from tepid_core.contract.options import Options
from tepid_core.formats.arrow import memory_table
from tepid_core.formats.columns import ColumnMap
from tepid_core.formats.layout import UNLIMITED, Simulations
from tepid_core.formats.read import extra_properties, open_table, read_catalog
from tepid_core.formats.source import Source
from tepid_training.in_parallel import in_parallel

# fmt: off
FINGERPRINTED = (
    "Mg", "MBH", "Mstar", "Mt", "Vmax", "sigma_v", "Zg", "Zstar", "SFR", "J", "V", "Rstar", "Rt",
    "Rmax", "U", "K", "g", "pos_x", "pos_y", "pos_z", "vel_x", "vel_y", "vel_z", "dm_particles",
    "halo_id", "is_central",
)
# fmt: on
"""The columns in a suite's fingerprint. Stored studies are named by it, so never change these."""
_COLUMNS = (*PROPERTIES, *MEMBERSHIP)
_FORMAT = [2, _COLUMNS, [f.name for f in fields(Header)]]
"""Raise the number when the readers come to give other values for the same files."""
_SHARDS = 64
"""Each mapped file holds a descriptor, so simulations share files."""


@dataclass(frozen=True)
class Cached:
    """Where one simulation's columns are."""

    shard: Path
    rows: int
    columns: Mapping[str, tuple[str, int]]
    """The type and the offset in bytes."""
    header: Header
    checksum: int
    withheld: tuple[str, ...] = field(default=(), kw_only=True)
    """Columns whose values mean nothing, which the catalog leaves out."""

    def catalog(self) -> Catalog:
        columns = {
            name: np.frombuffer(_mapped(self.shard), kind, self.rows, offset)
            for name, (kind, offset) in self.columns.items()
            if name not in self.withheld
        }
        return Catalog(columns, np.arange(self.rows), self.header)


class _Index(BaseModel):
    sizes: dict[str, int]
    """Of the shards, in bytes."""
    simulations: dict[str, Cached | str]


_in_use: WeakValueDictionary[Path, Array] = WeakValueDictionary()


@lru_cache(maxsize=1)
def _mapped(shard: Path) -> Array:
    """It is unmapped once no catalog needs it, or one pass would keep a whole suite resident."""
    if (mapped := _in_use.get(shard)) is None:
        mapped = _in_use[shard] = np.memmap(shard, mode="r")
    return mapped


def checksum(catalog: Catalog) -> int:
    """The CRC-32 of the catalog's fingerprinted columns."""
    total = 0
    for name in filter(catalog.__contains__, FINGERPRINTED):
        total = zlib.crc32(catalog[name].tobytes(), total)
    return total


def cached(
    label: str, found: Simulations, cache: Path, processes: int | None
) -> dict[str, Cached | str]:
    """Each simulation, or why it could not be read. A new cache replaces those of its `label`."""
    family = _digest(label)
    folder = cache.resolve() / f"suite-{family}-{_digest([_FORMAT, _state(found)])}"
    if (entries := _load(folder)) is None:
        # First, so that a disk with room for one copy is enough.
        for stale in folder.parent.glob(f"suite-{family}-*"):
            shutil.rmtree(stale, ignore_errors=True)
        _build(found, folder, processes)
        entries = _load(folder)
        assert entries is not None
    return entries


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _state(found: Simulations) -> list[Any]:
    """What changes when a catalog is added, removed or rewritten."""
    # The change time also moves when a file is replaced by a copy that keeps its old date.
    state: list[Any] = [*found]
    for path in dict.fromkeys(path for name in found for path in found.files[name]):
        with suppress(OSError):
            status = path.stat()
            state.append([path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns])
    return state


def _load(folder: Path) -> dict[str, Cached | str] | None:
    """The entries of a cache, or `None` if it is absent or damaged."""
    try:
        index = _Index.model_validate_json((folder / "index.json").read_bytes())
        if any((folder / name).stat().st_size != size for name, size in index.sizes.items()):
            return None
    except (OSError, ValueError):
        return None
    return {
        name: entry if isinstance(entry, str) else replace(entry, shard=folder / entry.shard)
        for name, entry in index.simulations.items()
    }


def _build(found: Simulations, folder: Path, processes: int | None) -> None:
    """Read every simulation into `folder`, which appears under its name only when it is whole."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    # A table is loaded whole, so its simulations stay together, and Arrow needs no more processes.
    names = sorted(found, key=lambda name: found.files[name])
    size = -(-len(names) // _SHARDS)
    groups = [names[start : start + size] for start in range(0, len(names), size)]
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix="unfinished-") as scratch:
        draft = Path(scratch, "draft")
        draft.mkdir()
        tasks = [
            (f"{i}.bin", group, found if found.split_by else found.only(group))
            for i, group in enumerate(groups)
        ]
        title = f"Reading {len(names):,} simulations"
        shards = in_parallel(
            partial(_write, draft), tasks, title, 1 if found.split_by else processes
        )
        index = _Index(
            sizes={shard.name: shard.stat().st_size for shard in draft.iterdir()},
            simulations={name: entry for shard in shards for name, entry in shard.items()},
        )
        (draft / "index.json").write_bytes(index.model_dump_json().encode())
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another run has just written the same.
                raise


def _write(folder: Path, task: tuple[str, list[str], Simulations]) -> dict[str, Cached | str]:
    shard, names, found = task
    entries: dict[str, Cached | str] = {}
    with open(folder / shard, "wb") as stream:
        for name in names:
            source = found[name]
            try:
                catalog = _read(source, found.tabular)
            except InputError as error:
                entries[name] = error.message
            else:
                entries[name] = catalog.header.partial or _append(catalog, stream, shard)
    return entries


def _read(source: Source, tabular: bool) -> Catalog:
    """Tepid's columns, and a table's other numeric columns under their own titles."""
    # A word far down a column that no model may use must not cost the whole simulation.
    with suppress(InputError):
        if tabular:
            column_map = ColumnMap(Options())
            if isinstance(source, pa.Table):
                table = memory_table(source)
            else:
                table = open_table(source[0], column_map, UNLIMITED)  # type: ignore[index]
            extra = extra_properties(table, column_map)
            wanted = (*_COLUMNS, *extra, *(name + ERROR for name in PROPERTIES))
            catalog = read_catalog(source, wanted, Options(), UNLIMITED, extra)
            units = {name: p.unit for name, p in extra.items() if p.unit}
            return replace(catalog, header=replace(catalog.header, units=units))
    return read_catalog(source, _COLUMNS, Options(), UNLIMITED)


def _append(catalog: Catalog, stream: BinaryIO, shard: str) -> Cached:
    columns = {}
    for name, values in catalog.columns.items():
        stream.write(bytes(-stream.tell() % 64))
        columns[name] = (values.dtype.str, stream.tell())
        stream.write(values.data)
    return Cached(Path(shard), len(catalog), columns, catalog.header, checksum(catalog))
