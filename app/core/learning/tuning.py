"""`castwell.json`, which `castwell tune` keeps beside an adapter's PEFT files."""

from pathlib import Path
from typing import Any

import msgspec

from castwell.app.core.learning.calibration import Calibration
from castwell.app.core.learning.places import FieldPath, Place
from castwell.models.adapter_folder import check_base_model
from castwell.models.errors import StartError
from castwell.models.protocol import WorkerSettings

TUNING_FILE = "castwell.json"
VERSION = 1


class _Versioned(msgspec.Struct):
    version: int


class Tuning(_Versioned):
    """Stored adapters hold these fields by name. None has any text of the labelled rows."""

    base_model: str
    schema: Any
    instruction: str  # the whole system message that it was trained with
    free_fields: list[FieldPath]
    weights_sha256: str = ""
    calibration: Calibration | None = None

    def fits(self, schema: Any) -> bool:
        """A schema with the same keys is the same task, though a limit or a description differs."""
        keys = _keys(schema)
        return keys == _keys(self.schema) and (bool(keys) or schema == self.schema)


def _keys(schema: Any) -> set[str]:
    root = Place.of(schema)
    return {key for each in root.objects or root.item().objects for key in each["properties"]}


def read_tuning(folder: str | Path) -> Tuning | None:
    """Return None for an adapter that was made elsewhere."""
    path = Path(folder, TUNING_FILE)
    if not path.exists():
        return None
    try:
        stored = path.read_bytes()
        if msgspec.json.decode(stored, type=_Versioned).version > VERSION:
            raise StartError(f"{path} was written by a later Castwell")
        return msgspec.json.decode(stored, type=Tuning)
    except (OSError, msgspec.DecodeError) as error:
        raise StartError(f"cannot read {path}: {error}") from None


def read_tunings(worker: WorkerSettings, served_name: str) -> dict[int, Tuning]:
    """Return them by adapter. This refuses what it can before the model loads."""
    if served_name in worker.lora:
        raise StartError(f"an adapter cannot have the model's own name, {served_name}")
    tunings = {}
    for number, folder in enumerate([worker.merged_lora, *worker.lora.values()]):
        if folder is None:
            continue
        check_base_model(folder, [worker.model, served_name])
        tuning = read_tuning(folder)
        if tuning:
            tunings[number] = tuning
    return tunings
