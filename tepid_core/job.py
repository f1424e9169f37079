"""A job as the API reports it and the client reads it."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from tepid_core.options import Options, Task
from tepid_core.result import Result

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class Error(BaseModel):
    code: str
    message: str


class Job(BaseModel):
    id: str
    task: Task
    status: Status
    options: Options
    files: list[str]
    attempts: int
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    error: Error | None = None
    result: Result | None = None
