"""Put the files of a SUBFIND catalog together: chunks as rows, or one file a field as columns."""

import zlib
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from tepid_core.catalog.catalog import Array
from tepid_core.contract.errors import InputError
from tepid_core.contract.limits import Limits
from tepid_core.formats.columns import HOST_FIELDS
from tepid_core.formats.source import natural_order
from tepid_core.formats.subfind.chunk import GROUP_FIELDS, SUBHALO_FIELDS, Chunk, Run

_OPEN_FILES = 16
_IDENTIFYING = (*HOST_FIELDS, "SubhaloLen", "SubhaloMass")
_VECTORS = ("SubhaloPos", "SubhaloVel", "SubhaloSpin", "GroupPos")


class _Place(NamedTuple):
    """Subhalos are sorted by host and then by falling size, which tells where a chunk belongs."""

    hosts: tuple[float, ...]
    sizes: tuple[float, ...]
    checksum: int


class Joined:
    """The chunks of one catalog, checked and in order. No column has been read yet."""

    def __init__(self, chunks: Sequence[Chunk], fields: Collection[str], limits: Limits) -> None:
        self.chunks = sorted(chunks, key=lambda chunk: natural_order(chunk.file.name))
        self._widths: dict[str, tuple[int, ...]] = {}
        self._survey(fields, limits)
        self.run = _one_run(self.chunks)
        filled = [chunk for chunk in self.chunks if chunk.rows]
        if not filled:
            raise self._no_subhalos()
        self.fields = {field for chunk in filled for field in chunk.fields}
        if len({chunk.fields for chunk in filled}) > 1:
            _check_columns(filled)
            self.spans = [(chunk, slice(0, chunk.rows)) for chunk in filled]
        else:
            limits.check("rows", sum(chunk.rows for chunk in filled))
            self.spans = []
            for chunk in self._in_order(filled):
                start = self.spans[-1][1].stop if self.spans else 0
                self.spans.append((chunk, slice(start, start + chunk.rows)))
        self.rows: int = self.spans[-1][1].stop
        if self.run.subhalos is not None and self.rows > self.run.subhalos:
            raise InputError(
                "repeated_chunks",
                f"The files hold {self.rows:,} subhalos, but their header counts "
                f"{self.run.subhalos:,} in all. Send each chunk of one catalog once.",
            )

    def visit(self) -> Iterator[tuple[Chunk, slice]]:
        """Each file that holds subhalos, and its rows in the whole."""
        for chunk, rows in self.spans:
            yield chunk, rows
            self._release(chunk)

    def groups(self, *fields: str) -> Iterator[list[Array]]:
        """These columns of the Group table, from each file that has them all."""
        for chunk in self.chunks:
            if all(chunk.dataset(field) for field in fields):
                columns = [chunk.read(field) for field in fields]
                if len({len(column) for column in columns}) == 1:
                    yield columns
            self._release(chunk)

    def width(self, field: str) -> int:
        return self._widths[field][0] if self._widths.get(field) else 0

    def _release(self, chunk: Chunk) -> None:
        if len(self.chunks) > _OPEN_FILES:
            chunk.close()

    def _survey(self, fields: Collection[str], limits: Limits) -> None:
        """Check the shape and decoded size of all that may be read, before any of it is."""
        decoded = 0
        for chunk in self.chunks:
            chunk.survey(field for field in fields if field not in GROUP_FIELDS)
            limits.check("rows", chunk.rows)
            identifying = (*_IDENTIFYING, *chunk.fields[:1]) if len(self.chunks) > 1 else ()
            for field in dict.fromkeys((*fields, *identifying)):
                dataset = chunk.dataset(field)
                if dataset is None or (not dataset.shape[0] and field not in chunk.fields):
                    continue
                decoded += dataset.decoded_bytes
                limits.check("decoded_bytes", decoded)
                rows, width = dataset.shape[0], dataset.shape[1:]
                if (field not in GROUP_FIELDS and rows != chunk.rows) or (
                    rows and not self._fits(field, width)
                ):
                    raise InputError(
                        "not_a_catalog",
                        f"{dataset.label} has the shape {dataset.shape}, which does not fit that "
                        f"field for {chunk.rows:,} subhalos. Send the file as SUBFIND wrote it.",
                    )
            self._release(chunk)

    def _fits(self, field: str, width: tuple[int, ...]) -> bool:
        if field.endswith(("Type", "Photometrics")) or field not in (
            *SUBHALO_FIELDS,
            *GROUP_FIELDS,
        ):
            fixed = self._widths.setdefault(field, width) == width
            return fixed and (width > (0,) if field in SUBHALO_FIELDS else width != (0,))
        return (
            (self._widths.setdefault(field, width)) == width == ((3,) if field in _VECTORS else ())
        )

    def _in_order(self, chunks: list[Chunk]) -> list[Chunk]:
        if len(chunks) == 1:
            return chunks
        places: dict[_Place, Chunk] = {}
        for chunk in chunks:
            twin = places.setdefault(_place(chunk), chunk)
            self._release(chunk)
            if twin is not chunk:
                raise _repeated(twin, chunk)
        # The sort is stable, so names decide only where the content cannot.
        order = sorted(places, key=lambda place: (place.hosts, place.sizes))
        for before, after in pairwise(order):
            if before.hosts and before.hosts[1] > after.hosts[0]:
                raise _repeated(places[before], places[after])
        return [places[place] for place in order]

    def _no_subhalos(self) -> InputError:
        first = self.chunks[0]
        if self.run.subhalos and not any(chunk.stated_rows for chunk in self.chunks):
            code, why = "empty_input", "is an empty chunk. Send all the catalog's chunks together"
        elif first.dataset("GroupPos") and not self.run.subhalos:
            code = "not_a_catalog"
            why = "holds FoF groups only, and no subhalos. Send fof_subhalo_tab_*, not fof_tab_*"
        elif self.run.subhalos == 0:
            code, why = "empty_input", "holds no subhalos. Send the catalog of a later snapshot"
        else:
            code = "not_a_catalog"
            why = (
                "has no Subhalo group with fields such as SubhaloMass. Send a SUBFIND catalog "
                "(fof_subhalo_tab_*.hdf5 or groups_*.hdf5), or a CSV or Parquet table"
            )
        return InputError(code, f"{first.name} {why}.")


def _one_run(chunks: Sequence[Chunk]) -> Run:
    stated: dict[str, tuple[float, Chunk]] = {}
    for chunk in chunks:
        for name, value in chunk.attributes.items():
            other, witness = stated.setdefault(name, (value, chunk))
            if other != value:
                raise InputError(
                    "mixed_catalogs",
                    f"{witness.name} and {chunk.name} are from different runs or snapshots: "
                    f"{name} is {other:.10g} in one and {value:.10g} in the other. Send one "
                    "catalog at a time.",
                )
    return Run({name: value for name, (value, _) in stated.items()})


def _check_columns(chunks: Sequence[Chunk]) -> None:
    holders: dict[str, Chunk] = {}
    for chunk in chunks:
        for field in chunk.fields:
            other = holders.setdefault(field, chunk)
            if other is not chunk and other.fields == chunk.fields:
                raise _repeated(other, chunk)
            if other is not chunk or chunk.rows != chunks[0].rows:
                raise InputError(
                    "mixed_catalogs",
                    f"{(chunks[0] if other is chunk else other).name} and {chunk.name} are neither "
                    "chunks with the same fields nor different fields of the same subhalos. Send "
                    "the chunks of one catalog, or one file for each of its fields.",
                )


def _place(chunk: Chunk) -> _Place:
    present = [field for field in _IDENTIFYING if field in chunk.fields] or [chunk.fields[0]]
    columns = [chunk.read(field) for field in present]
    checksum = zlib.crc32(b"".join(column.astype("f4").tobytes() for column in columns))
    if present[0] not in HOST_FIELDS:
        return _Place((), (), checksum)
    hosts, *sizes = (column[[0, -1]].astype(float) for column in columns[:2])
    return _Place(tuple(hosts), tuple(-sizes[0]) if sizes else (), checksum)


def _repeated(one: Chunk, other: Chunk) -> InputError:
    return InputError(
        "repeated_chunks",
        f"{one.name} and {other.name} repeat the same subhalos or halos. Send each file of the "
        "catalog once.",
    )
