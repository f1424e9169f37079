"""Copy only what Tepid reads of a SUBFIND file, so that particle ids are never uploaded."""

from contextlib import closing
from pathlib import Path

import h5py

from tepid_core.errors import InputError
from tepid_core.readers.chunk import GROUP_FIELDS, Chunk
from tepid_core.readers.source import InputFile


def slim_copy(source: Path, target: Path) -> bool:
    """False, with nothing written, for any other file: the server should see that as it is."""
    source, target = Path(source), Path(target)
    with closing(Chunk(InputFile(source, source.name))) as chunk:
        try:
            chunk.survey()
            datasets = {field: chunk.dataset(field) for field in (*chunk.fields, *GROUP_FIELDS)}
        except InputError:
            return False
        empty_chunk = chunk.stated_rows == 0
        if not (chunk.fields or empty_chunk) or (target.exists() and target.samefile(source)):
            return False
        try:
            with h5py.File(target, "w") as copy:
                copy.create_group("Header").attrs.update(chunk.attributes | chunk.own_attributes)
                for field, dataset in datasets.items():
                    if dataset is not None:
                        group = copy.require_group("Group" if field in GROUP_FIELDS else "Subhalo")
                        # Stored blocks are copied as they are, compressed or not.
                        group.copy(h5py.Dataset(dataset.handle), field, without_attrs=True)
        except (OSError, RuntimeError):
            target.unlink(missing_ok=True)
            return False
    return True
