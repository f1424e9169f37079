"""One file of a SUBFIND catalog: what its header says, and which fields it holds."""

from collections.abc import Iterable
from dataclasses import dataclass

import h5py

from tepid_core.catalog.catalog import Array
from tepid_core.catalog.schema import LENGTH, MASS, PROPERTIES, SPEED, SPIN
from tepid_core.contract.errors import InputError
from tepid_core.formats.columns import HOST_FIELDS
from tepid_core.formats.hdf5 import Dataset, Group, matches, open_file, reading
from tepid_core.formats.source import InputFile, quoted

SUBHALO_FIELDS = (
    *dict.fromkeys(p.dataset for p in PROPERTIES.values() if p.dataset),
    *HOST_FIELDS,
    "SubhaloLen",
    "SubhaloRankInGr",
)
GROUP_FIELDS = ("GroupFirstSub", "GroupNsubs", "GroupPos")
MOCK_MARK = "TepidMock"
_OF_THE_RUN = (
    *("Nsubgroups_Total", "Nsubhalos_Total", "Ngroups_Total", "Nids_Total", MOCK_MARK),
    *("Redshift", "BoxSize", "Omega0", "OmegaBaryon", "HubbleParam", "Hubble"),
    *("UnitLength_in_cm", "UnitMass_in_g", "UnitVelocity_in_cm_per_s"),
)
"""What all files of one run share. Producers differ on which are in Header or Parameters."""
_OF_THE_FILE = ("Nsubgroups_ThisFile", "Nsubhalos_ThisFile", "NumFiles")

_TREE_FIELDS = ("ProgSubhaloNr", "DescSubhaloNr", "TreeID")


@dataclass(frozen=True)
class Run:
    """The attributes of a simulation at one snapshot."""

    attributes: dict[str, float]

    @property
    def subhalos(self) -> int | None:
        total = self.attributes.get("Nsubgroups_Total", self.attributes.get("Nsubhalos_Total"))
        return None if total is None else int(total)

    @property
    def h(self) -> float | None:
        return self.attributes.get("HubbleParam", 0) * self.factor("h") or None

    def factor(self, unit: str) -> float:
        """From the file's units to Tepid's. A file that states none has those of Illustris."""
        length = self.attributes.get("UnitLength_in_cm", 3.085678e21) / 3.085678e21
        mass = self.attributes.get("UnitMass_in_g", 1.989e43) / 1.989e33
        speed = self.attributes.get("UnitVelocity_in_cm_per_s", 1e5) / 1e5
        if not min(length, mass, speed) > 0:
            raise InputError(
                "wrong_units",
                "The catalog states a unit of length, mass or velocity that is not positive. "
                "Correct the Unit* attributes of its Parameters group.",
            )
        # Gadget-4 can leave h out of its units, and then its `Hubble` is not 100 km/s/Mpc.
        h = self.attributes["Hubble"] * speed / length * 10 if "Hubble" in self.attributes else 1
        factors = {
            MASS: mass * h,
            LENGTH: length * h,
            SPEED: speed,
            SPIN: length * h * speed,
            "h": h,
        }
        return float(f"{factors.get(unit, 1):.6g}")


class Chunk:
    """After `close` the file opens again on demand, so hundreds need few descriptors."""

    def __init__(self, file: InputFile) -> None:
        self.file = file
        self.name = quoted(file.name)
        self._root: h5py.File | None = None
        self._groups: dict[str, Group] = {}
        self._datasets: dict[str, Dataset | None] = {}

    def survey(self, extra_fields: Iterable[str] = ()) -> None:
        candidates = dict.fromkeys((*SUBHALO_FIELDS, *extra_fields))
        with reading(self.file):
            self.attributes = self._numbers(_OF_THE_RUN, "Header", "Parameters")
            self.own_attributes = self._numbers(_OF_THE_FILE, "Header")
            self.fields = tuple(name for name in candidates if name in self._group("Subhalo"))
            self.dm_particle_mass = self._group("Header").number("MassTable", 1)
            if not self.fields and any(name in self._group("Subhalo") for name in _TREE_FIELDS):
                raise InputError(
                    "not_a_catalog",
                    f"{self.name} is a merger tree. Send the SUBFIND catalog "
                    "(fof_subhalo_tab_*.hdf5 or groups_*.hdf5), or a table of subhalos.",
                )
        first = self.dataset(self.fields[0]) if self.fields else None
        self.rows = first.shape[0] if first else 0

    @property
    def stated_rows(self) -> float | None:
        return self.own_attributes.get(_OF_THE_FILE[0], self.own_attributes.get(_OF_THE_FILE[1]))

    def _numbers(self, names: tuple[str, ...], *groups: str) -> dict[str, float]:
        found: dict[str, float] = {}
        for group in map(self._group, groups):
            for name in names:
                if name not in found and (value := group.number(name)) is not None:
                    found[name] = value
        return found

    def is_subfind(self) -> bool:
        counts = ("Nsubgroups_Total", "Nsubhalos_Total", "Ngroups_Total", *_OF_THE_FILE[:2])
        if not matches(self.file):
            return False
        with reading(self.file):
            return any(name in self._group("Subhalo") for name in SUBHALO_FIELDS) or any(
                self._group("Header").number(name) is not None for name in counts
            )

    def _group(self, name: str) -> Group:
        if self._root is None:
            self._root = open_file(self.file)
        if name not in self._groups:
            self._groups[name] = Group(self._root.id, name, self.file)
        return self._groups[name]

    def dataset(self, field: str) -> Dataset | None:
        if field not in self._datasets:
            with reading(self.file):
                group = self._group("Group" if field in GROUP_FIELDS else "Subhalo")
                self._datasets[field] = group.dataset(field)
        return self._datasets[field]

    def all_fields(self) -> list[str]:
        with reading(self.file):
            return self._group("Subhalo").names()

    def read(self, field: str, rows: slice | None = None) -> Array:
        dataset = self.dataset(field)
        assert dataset is not None
        with reading(self.file):
            return dataset.read(rows)

    def close(self) -> None:
        self._groups.clear()
        self._datasets.clear()
        if self._root is not None:
            self._root.close()
            self._root = None
