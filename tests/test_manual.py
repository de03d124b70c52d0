"""Runs the manual's examples in order, with the small model and on a free port."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support import MODEL, ROOT, running_server

NOT_HERE = ("make ", "docker ")  # one is this test run, and the other needs an engine


@pytest.mark.parametrize(
    "page", ["README.md", "docs/openai.md", "docs/records.md", "docs/performance.md"]
)
def test_examples(page, server, tmp_path):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    examples = re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S
    )
    assert examples
    with ExitStack() as stack:
        for language, code in examples:
            if code.startswith("castwell serve"):
                server = stack.enter_context(running_server(*shlex.split(code)[2:], cwd=tmp_path))
            elif name := re.match(r"# (\w+\.py)\n", code):
                (tmp_path / name[1]).write_text(code)
            elif not code.startswith(NOT_HERE):
                script = code.replace("http://127.0.0.1:8000", server.url).replace(
                    "curl ", "curl --fail "
                )
                settings = {"PATH": path, "CASTWELL_MODEL": MODEL} | (
                    {"CASTWELL_URL": server.url} if "bench" in code else {}
                )
                command = (
                    ["sh", "-ec", script] if language == "sh" else [sys.executable, "-c", script]
                )
                result = subprocess.run(
                    command,
                    cwd=tmp_path,
                    env=os.environ | settings,
                    capture_output=True,
                    check=False,
                )
                assert result.returncode == 0, (code, result.stderr)
