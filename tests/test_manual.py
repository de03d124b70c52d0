"""Runs the manual's examples in order, with the small model and on a free port.

What an example prints must match the `text` block below it, in which `...` stands for anything.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.app.documents.files import pdf
from tests.support import MODEL, ROOT, record, running_server

pytestmark = pytest.mark.model

PAGES = [
    "README.md",
    "benchmarks/README.md",
    "docs/openai.md",
    "docs/anthropic.md",
    "docs/python.md",
    "docs/records.md",
    "docs/extraction.md",
]
EXAMPLE = re.compile(r"```(sh|python)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.S)
NOT_HERE = ("make ", "docker ")  # one is this test run, and the other needs an engine


def output_of(language, code, url, folder):
    script = code.replace("http://127.0.0.1:8000", url).replace("curl ", "curl --fail ")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "CASTWELL_MODEL": MODEL}
    if re.search("castwell (bench|extract)", code):
        environment["CASTWELL_URL"] = url
    command = ["sh", "-ec", script] if language == "sh" else [sys.executable, "-c", script]
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=False)
    assert result.returncode == 0, (code, result.stderr)
    return result.stdout.decode("utf-8-sig")


def matches(shown, printed):
    """White space is ignored, as the manual wraps long lines."""
    pieces = "".join(shown.split()).split("...")
    return re.fullmatch(".*".join(map(re.escape, pieces)), "".join(printed.split()))


@pytest.mark.parametrize("page", PAGES)
def test_examples(page, server, tmp_path):
    (tmp_path / "benchmarks").symlink_to(ROOT / "benchmarks")
    (tmp_path / "invoices").mkdir()
    (tmp_path / "invoices/1.pdf").write_bytes(pdf("Total due: 120.50"))
    (tmp_path / "invoice.json").write_text(json.dumps(record(total={"type": "number"})))
    examples = EXAMPLE.findall((ROOT / page).read_text(encoding="utf-8"))
    assert any(shown for _, _, shown in examples)
    with ExitStack() as stack:
        for language, code, shown in examples:
            module = re.match(r"# (\w+\.py)\n", code)
            if module:
                (tmp_path / module[1]).write_text(code)
            elif code.startswith("castwell serve"):
                server = stack.enter_context(running_server(*shlex.split(code)[2:], cwd=tmp_path))
            elif not code.startswith(NOT_HERE):
                printed = output_of(language, code, server.url, tmp_path)
                assert matches(shown, printed), (code, printed)
