"""An adapter's folder. Work goes on in a folder inside it, so an earlier adapter stays whole."""

import fcntl
import os
import shutil
from pathlib import Path

import click
import msgspec

from castwell.app.core.learning.tuning import TUNING_FILE, Tuning, read_tuning
from castwell.app.records.journal import MOVE_IT, digest_of, reporting_errors
from castwell.models.adapter_folder import CONFIG_FILE, WEIGHTS_FILE

_WORK = ".castwell-tuning"


class AdapterFolder:
    def __init__(self, path: Path, job: str) -> None:
        """`job` is a digest of all that the training depends on."""
        self.path = path
        self._work = path / _WORK
        self.checkpoint = self._work / f"{job}.checkpoint"
        self.fresh = self._work / "adapter"
        with reporting_errors(path):
            path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(path, os.O_RDONLY)
            try:
                self._claim()
            except BaseException:
                os.close(self._lock)
                raise

    def _claim(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another job is writing {self.path}") from None
        if not self._is_ours():
            raise click.ClickException(
                f"{self.path} has files that tuning did not write; {MOVE_IT}"
            )
        self.fresh.mkdir(parents=True, exist_ok=True)

    def _is_ours(self) -> bool:
        weights = self.path / WEIGHTS_FILE
        if not weights.is_file():
            return self._work.is_dir() or not any(self.path.iterdir())
        # A kill may have come between the moves of the weights and of their description.
        tunings = filter(None, map(read_tuning, [self.path, self.fresh]))
        return digest_of(weights) in [tuning.weights_sha256 for tuning in tunings]

    def describe_fresh(self, tuning: Tuning) -> None:
        with reporting_errors(self.path):
            digest = digest_of(self.fresh / WEIGHTS_FILE)
            data = msgspec.json.encode(msgspec.structs.replace(tuning, weights_sha256=digest))
            (self.fresh / TUNING_FILE).write_bytes(msgspec.json.format(data))

    def publish(self) -> None:
        """The checkpoint goes last, so the same command can finish this after a kill."""
        with reporting_errors(self.path):
            for name in (WEIGHTS_FILE, CONFIG_FILE, TUNING_FILE):
                (self.fresh / name).replace(self.path / name)
            shutil.rmtree(self._work)

    def close(self) -> None:
        os.close(self._lock)
