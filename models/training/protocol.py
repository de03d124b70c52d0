"""What `castwell tune` and the training process say to each other."""

from pathlib import Path
from typing import NamedTuple

from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import WorkerSettings


class Exchange(NamedTuple):
    prompt: ChatPrompt
    answer: str


class Train(NamedTuple):
    settings: WorkerSettings
    training: list[Exchange]
    held_out: list[Exchange]
    epochs: float | None  # None for as many as suit the number of rows
    checkpoint: Path  # from which it goes on, if it is there
    output: Path  # for peft's files


class Note(NamedTuple):
    """For the user."""

    message: str


class Progress(NamedTuple):
    step: int
    steps: int
    loss: float


class Failure(NamedTuple):
    message: str


class Finished(NamedTuple):
    pass


Report = Note | Progress | Failure | Finished
