"""Log lines, for every process: JSON, unless a person is watching. They never hold what a caller sent."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = dict(getattr(record, "fields", {}))
        if record.exc_info and record.exc_info[0]:  # an exception's message may quote a prompt
            frames = traceback.extract_tb(record.exc_info[2])
            fields |= {
                "error": record.exc_info[0].__name__,
                "at": [f"{f.filename}:{f.lineno}" for f in frames],
            }
        if sys.stderr.isatty():
            return " ".join(
                [record.getMessage(), *(f"{name}={value}" for name, value in fields.items())]
            )
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps(
            {
                "time": time,
                "level": record.levelname.lower(),
                "message": record.getMessage(),
                **fields,
            }
        )


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("castwell").setLevel(logging.INFO)
