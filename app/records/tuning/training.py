"""Runs the training process, and shows its progress."""

import sys
import time
from multiprocessing.connection import Connection

import click

from castwell.grammars.processes import receive, spawn
from castwell.models.training.protocol import Failure, Finished, Note, Progress, Train

_LOGGED_SECONDS = 15  # between lines, where there is no terminal
# By default glibc gives large blocks back at once, and each step would fault them in again.
_KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(1 << 32)}


def train(job: Train) -> None:
    process, socket = spawn("castwell.models.training.main", _KEEP_MEMORY)
    display = _Display()
    try:
        with Connection(socket.detach()) as trainer:
            trainer.send(job)
            while True:
                match receive(trainer):
                    case Progress() as progress:
                        display.show(progress)
                    case Note(message):
                        display.say(message)
                    case Failure(message):
                        raise click.ClickException(message)
                    case Finished():
                        return
    except EOFError, ConnectionError:
        cause = "the training process died, perhaps for lack of memory"
        raise click.ClickException(f"{cause}; run the same command again to resume") from None
    finally:
        display.clear()
        process.kill()
        process.wait()


class _Display:
    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._first: tuple[int, float] | None = None  # a step, and when it ended
        self._logged_at = 0.0

    def show(self, progress: Progress) -> None:
        step, steps, loss = progress
        now = time.monotonic()
        self._first = self._first or (step, now)
        first_step, started = self._first
        line = f"Step {step} of at most {steps}, loss {loss:.2f}"
        if step > first_step:
            minutes, seconds = divmod(
                round((now - started) / (step - first_step) * (steps - step)), 60
            )
            line += f", {minutes}:{seconds:02} left"
        if self._is_terminal:
            self.clear()
            click.echo(line, err=True, nl=False)
        elif now - self._logged_at > _LOGGED_SECONDS:
            self._logged_at = now
            click.echo(line, err=True)

    def say(self, message: str) -> None:
        self.clear()
        click.echo(message, err=True)

    def clear(self) -> None:
        if self._is_terminal:
            click.echo("\r\x1b[K", err=True, nl=False)
