"""A real two-node Ray cluster on loopback, with the shipped configuration scaled down to CPUs."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import MODEL, ROOT

pytestmark = pytest.mark.model


def test_replicas_stream_keep_sessions_together_and_survive_a_kill(tmp_path):
    # Without this file Ray asks the clouds' metadata services where it runs, even with usage
    # statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # makes every node's address loopback
        "CASTWELL_MODEL": MODEL,
        "CASTWELL_NO_AUTH": "1",
        "CASTWELL_THREADS": "1",
    }
    command = [sys.executable, "-m", "tests.app.ray_cluster", str(port)]
    result = subprocess.run(
        command, cwd=ROOT, env=environment, capture_output=True, text=True, check=False
    )
    assert "survived" in result.stdout, result.stderr[-4000:]
