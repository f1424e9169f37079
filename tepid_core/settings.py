"""Every `TEPID_*` setting."""

from pathlib import Path

from pydantic import Field

from tepid_core.limits import Limits


class Settings(Limits):
    home: Path = Field(default_factory=lambda: Path.home() / ".tepid")
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    default_physics: str | None = None
    broker_url: str | None = None
    database_url: str | None = None
