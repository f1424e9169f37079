"""What the routes share."""

from typing import Annotated

from fastapi import Depends, Request

from models_store import ModelStore
from service.metrics import Metrics
from service.tokens import Tokens
from service.turns import Turns
from service.waiting import Waiting
from tepid_core.settings import Settings
from worker.broker import Broker
from worker.database import Database
from worker.files import JobFiles
from worker.heartbeats import Heartbeats
from worker.records import Records


class State:
    def __init__(self, settings: Settings, require_tokens: bool) -> None:
        self.settings, self.require_tokens = settings, require_tokens
        self.database = Database(settings)
        self.records = Records(self.database)
        self.heartbeats = Heartbeats(self.database)
        self.tokens = Tokens(self.database)
        self.files = JobFiles(settings.home)
        self.models = ModelStore(settings.home)
        self.broker = Broker(settings)
        self.waiting = Waiting(self.database, self.records, self.broker.job_ended)
        self.upload_turns = Turns()
        self.metrics = Metrics(self.records)


async def _state(request: Request) -> State:
    return request.app.state.tepid


Shared = Annotated[State, Depends(_state)]
