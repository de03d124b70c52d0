import json
from pathlib import Path

import pytest

from castwell.app.client import connection
from tests.app.records.stand_in import running_stand_in, table
from tests.support import PERSON


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(connection, "_RETRY_SECONDS", (0.01,) * 6)
    Path("schema.json").write_text(json.dumps(PERSON))
    Path("in.csv").write_text(table(3))
    with running_stand_in() as running:
        monkeypatch.setenv("CASTWELL_URL", running.url)
        yield running
