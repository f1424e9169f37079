"""A named pipe, through which one process tells others on its machine to have a look."""

import os
from contextlib import suppress
from pathlib import Path


class Bell:
    """It never blocks. A ring says nothing but that, so one that is lost only costs time."""

    def __init__(self, path: Path) -> None:
        if path.is_file():  # As restored from a backup that knows no pipes.
            path.unlink(missing_ok=True)
        with suppress(FileExistsError):
            os.mkfifo(path)
        self._pipe = os.fdopen(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0)

    def fileno(self) -> int:
        """Readable while a ring has not been taken."""
        return self._pipe.fileno()

    def ring(self) -> None:
        self._pipe.write(b"!")

    def take(self, rings: int = 2**16) -> None:
        self._pipe.read(rings)
