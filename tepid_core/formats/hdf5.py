"""Open an HDF5 file that nobody vouches for.

Such a file can read others on the server through links, external storage and virtual datasets,
and a few kB can declare terabytes. Everything here is checked before any data is read. The
low-level API of h5py is used because it opens a small dataset several times faster.
"""

import math
from contextlib import AbstractContextManager
from functools import cache

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc and other filters)
import numpy as np
from h5py import h5a, h5d, h5g, h5l, h5s, h5t

from tepid_core.catalog.catalog import Array
from tepid_core.contract.errors import InputError
from tepid_core.formats import source
from tepid_core.formats.source import InputFile, quoted

_NUMBERS = (h5t.FLOAT, h5t.INTEGER, h5t.ENUM)


def matches(file: InputFile) -> bool:
    return file.start(4) == b"\x89HDF" or h5py.is_hdf5(file.path)


def reading(file: InputFile) -> AbstractContextManager[None]:
    return source.reading(file, "an HDF5 file")


def open_file(file: InputFile) -> h5py.File:
    try:
        # Locks fail on many network file systems, and a reader needs none.
        return h5py.File(file.path, "r", locking=False)
    except OSError:
        # If the caller has the file open too, HDF5 insists on the caller's way of locking it.
        return h5py.File(file.path, "r")


def check_storage(handle: h5d.DatasetID, label: str) -> int:
    """Refuse data that lies in other files. Gives the bytes of a block, which is decoded whole."""
    layout = handle.get_create_plist()
    storage = layout.get_layout()
    if storage == h5d.VIRTUAL:
        raise _unsafe(label, "a virtual dataset")
    if layout.get_external_count():
        raise _unsafe(label, "kept in external storage")
    return (
        math.prod(layout.get_chunk()) * handle.get_type().get_size()
        if storage == h5d.CHUNKED
        else 0
    )


class Dataset:
    def __init__(self, handle: h5d.DatasetID, label: str) -> None:
        block_bytes = check_storage(handle, label)
        self.handle, self.label = handle, label
        self.shape: tuple[int, ...] = handle.shape or ()
        self.dtype: np.dtype = handle.dtype
        if self.dtype.kind not in "fiu" or len(self.shape) not in (1, 2):
            raise InputError(
                "not_a_catalog",
                f"{label} is not a list or table of numbers. Send the file as SUBFIND wrote it.",
            )
        self.decoded_bytes = max(math.prod(self.shape) * self.dtype.itemsize, block_bytes)

    def read(self, rows: slice | None = None) -> Array:
        shape, memory, stored = self.shape, h5s.ALL, h5s.ALL
        if rows is not None:
            start, stop, _ = rows.indices(shape[0])
            shape = (stop - start, *shape[1:])
            memory, stored = h5s.create_simple(shape), self.handle.get_space()
            stored.select_hyperslab((start, 0)[: len(shape)], shape)
        values = np.zeros(shape, self.dtype.newbyteorder("="))
        self.handle.read(memory, stored, values, _memory_type(values.dtype.str))
        return values


class Group:
    """A top-level group. One that the file lacks is empty."""

    def __init__(self, root: h5g.GroupID, name: str, file: InputFile) -> None:
        self._name, self._place = name, quoted(file.name)
        self._handle = h5g.open(root, name.encode()) if self._holds(root, name, name) else None
        self._held: dict[str, bool] = {}

    def _holds(self, parent: h5g.GroupID, name: str, path: str) -> bool:
        if not parent.links.exists(name.encode()):
            return False
        # A soft link can lead through an external one.
        if parent.links.get_info(name.encode()).type != h5l.TYPE_HARD:
            raise _unsafe(f"{path} in {self._place}", "an external or soft link")
        return True

    def __contains__(self, name: str) -> bool:
        if self._handle is not None and name not in self._held:
            self._held[name] = self._holds(self._handle, name, f"{self._name}/{name}")
        return self._held.get(name, False)

    def dataset(self, name: str) -> Dataset | None:
        if name not in self:
            return None
        label = f"{self._name}/{name} in {self._place}"
        return Dataset(h5d.open(self._handle, name.encode()), label)

    def names(self) -> list[str]:
        return [name.decode(errors="replace") for name in self._handle or ()]

    def number(self, name: str, index: int = 0) -> float | None:
        """An attribute, if it is one finite number. With `index`, that entry of a short list."""
        if self._handle is None or not h5a.exists(self._handle, name.encode()):
            return None
        attribute = h5a.open(self._handle, name.encode())
        size = 0 if (shape := attribute.shape) is None else math.prod(shape)
        if not index < size <= (64 if index else 1):
            return None
        if attribute.get_type().get_class() not in _NUMBERS:
            return None
        values = np.zeros(shape)
        attribute.read(values, h5t.NATIVE_DOUBLE)
        return values.item(index) if math.isfinite(values.item(index)) else None


@cache
def _memory_type(dtype: str) -> h5t.TypeID:
    return h5t.py_create(np.dtype(dtype))


def _unsafe(label: str, what: str) -> InputError:
    return InputError(
        "unsafe_file",
        f"{label} is {what}, which could read other files on this machine. Send a file that "
        "holds its own data, such as the original chunks.",
    )
