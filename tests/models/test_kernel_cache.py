"""The folder in which compiled kernels are kept."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

from castwell.models.jit import KERNEL_SOURCES

ROOT = Path(__file__).parents[2]
SAMPLE = """
import numpy
from castwell.models.sampling import noise

scores = noise.noisy(numpy.ones(1, "float32"), numpy.ones(1, "int64"), 0, 0, 0)
print(scores, noise._add_noise.stats.cache_path)
"""


def imports(path):
    """Return the files of ours that a file imports from."""
    modules = []
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            modules.append(node.module)
            modules += [f"{node.module}.{alias.name}" for alias in node.names]
    stems = [module.removeprefix("castwell.").replace(".", "/") for module in modules]
    return {ROOT / f"{stem}.py" for stem in stems if (ROOT / f"{stem}.py").exists()}


def test_the_key_covers_every_file_that_a_kernel_can_use():
    used = set()
    for path in ROOT.glob("models/**/*.py"):
        if re.search(r"@(kernel|subroutine|inlined|method|intrinsic)", path.read_text()):
            used |= {path, *imports(path)}
    assert ROOT / "models/runners/protocol.py" in used
    assert used <= {path.resolve() for path in KERNEL_SOURCES}


def run_with(**variables):
    inherited = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    command = [sys.executable, "-c", SAMPLE]
    return subprocess.check_output(command, env=inherited | variables, text=True)


def test_kernels_run_with_no_folder_to_keep_them_in(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder in that
    assert run_with(XDG_CACHE_HOME=str(tmp_path / "file")) == "[1.] None\n"


def test_a_folder_that_the_operator_names_is_keyed_too(tmp_path):
    assert run_with(NUMBA_CACHE_DIR=str(tmp_path)).startswith(f"[1.] {tmp_path}/castwell/")
