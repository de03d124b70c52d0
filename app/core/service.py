"""The core's front: takes a request, and yields the events of its answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple

from castwell.app.core.events import Events
from castwell.app.core.learning.tuning import Tuning, read_tunings
from castwell.app.core.metrics import Metrics
from castwell.app.core.model import Model
from castwell.app.core.preparation import Prepared, prepare, shown_prompt
from castwell.app.core.queue import Group, RequestQueue
from castwell.app.core.requests import Caller, Request
from castwell.app.core.scoring import Priors
from castwell.app.core.settings import Settings
from castwell.app.core.writer import AnswerWriter
from castwell.app.documents.pool import DocumentPool
from castwell.models.chat.format import ChatFormat
from castwell.models.chat.prompt import Prompt

_USUAL_MODEL_LEN = 8192  # while no worker is ready


class Submission(NamedTuple):
    group: Group  # close it once the answers have been delivered, or to abort them
    answers: list[Events]  # the samples of the first prompt, then those of the next


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.queue = RequestQueue(settings, self.metrics)
        self._priors = Priors()
        self._documents = DocumentPool()
        self._tunings: dict[int, Tuning] = {}  # by adapter

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.Task[None]]:
        """Start the workers, or raise StartError. Give the task that keeps them running."""
        self._tunings = read_tunings(self.settings.worker, self.settings.model_name)
        supervisor = asyncio.create_task(self.queue.run())
        started = asyncio.create_task(self.queue.started.wait())
        try:
            await asyncio.wait([supervisor, started], return_when=asyncio.FIRST_COMPLETED)
            if supervisor.done():
                supervisor.result()
            yield supervisor
        finally:
            self._documents.close()
            started.cancel()
            supervisor.cancel()
            await asyncio.wait([supervisor])

    @property
    def chat_format(self) -> ChatFormat:
        ready = self.queue.ready
        return ready.chat_format if ready else ChatFormat()

    def prepare(self, request: Request) -> Prepared:
        """This work grows with the request, and may run on another thread."""
        return prepare(request, self._model(request))

    def shown_prompt(self, request: Request) -> Prompt:
        """Return the first prompt as the model would read it. It is work of the same kind."""
        return shown_prompt(request, self._model(request))

    def _model(self, request: Request) -> Model:
        ready = self.queue.ready
        max_model_len = ready.max_model_len if ready else _USUAL_MODEL_LEN
        takes_images = ready is None or ready.takes_images  # until then, the queue refuses all
        tuning = self._tunings.get(request.adapter)
        return Model(
            chat_format=self.chat_format,
            max_model_len=max_model_len,
            priors=self._priors,
            documents=self._documents,
            tuning=tuning,
            takes_images=takes_images,
            name=self.settings.model_name,
        )

    def submit(self, caller: Caller, prepared: Prepared) -> Submission:
        """Take a place in the queue for each answer, or refuse. An answer runs once it is read."""
        request = prepared.request
        needed = len(prepared.prompts) * request.samples
        group = self.queue.admit(caller, needed, prepared.useful_places, request.adapter)
        answers = [
            prepared.write(AnswerWriter(group, request, prompt, sample, self.chat_format))
            for prompt in prepared.prompts
            for sample in range(request.samples)
        ]
        return Submission(group, answers)
