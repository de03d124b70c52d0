"""Log lines, for every process: JSON, unless a person is watching.

They never hold what a caller sent.
"""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        kind, _, trace = record.exc_info or (None, None, None)
        if kind:  # its message is left out, as that may quote a prompt
            frames = traceback.extract_tb(trace)
            fields["error"] = kind.__name__
            fields["at"] = [f"{frame.filename}:{frame.lineno}" for frame in frames]
        if sys.stderr.isatty():
            pairs = [f"{name}={value}" for name, value in fields.items()]
            return " ".join([record.getMessage(), *pairs])
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        return json.dumps({"time": time, "level": level, "message": record.getMessage(), **fields})


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("castwell").setLevel(logging.INFO)
