import ast
import os
import re
import subprocess
import sys
from pathlib import Path

from castwell.models.jit import KERNEL_SOURCES

ROOT = Path(__file__).parents[2]
SAMPLE = (
    "import numpy; from castwell.models.sampling import noise;"
    "print(noise.noisy(numpy.ones(1, 'float32'), numpy.ones(1, 'int64'), 0, 0, 0), noise._add_noise.stats.cache_path)"
)


def imports(path):
    """Return the files of ours that a file imports from."""
    found = set()
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            for module in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names)):
                found.add(ROOT / f"{module.removeprefix('castwell.').replace('.', '/')}.py")
    return set(filter(Path.exists, found))


def test_the_key_covers_every_file_that_a_kernel_can_use():
    compiled = {
        path
        for path in ROOT.glob("models/**/*.py")
        if re.search(r"@(kernel|subroutine)", path.read_text())
    }
    used = compiled.union(*map(imports, compiled))
    assert ROOT / "models/runners/protocol.py" in used
    assert used <= {path.resolve() for path in KERNEL_SOURCES}


def run_with(**variables):
    environment = {
        name: value for name, value in os.environ.items() if "CACHE" not in name
    } | variables
    return subprocess.run(
        [sys.executable, "-c", SAMPLE], env=environment, capture_output=True, text=True, check=True
    )


def test_kernels_run_with_no_folder_to_keep_them_in(tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder in that
    assert run_with(XDG_CACHE_HOME=str(tmp_path / "file")).stdout == "[1.] None\n"


def test_a_folder_that_the_operator_names_is_keyed_too(tmp_path):
    assert run_with(NUMBA_CACHE_DIR=str(tmp_path)).stdout.startswith(f"[1.] {tmp_path}/castwell/")
