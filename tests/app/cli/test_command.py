"""Installing, starting and stopping."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support import ADA, ENDLESS, MODEL, ROOT, error_of, running_server, wait_until

pytestmark = pytest.mark.model

CASTWELL = [sys.executable, "-m", "castwell"]
START_REPLICA = """
import asyncio
from castwell.app.ray_serve import Replica

asyncio.run(Replica.__init__(Replica))
"""
USERS_SCRIPT = f"""
import app, castwell
from models.people import Person

with castwell.Client(model={MODEL!r}, max_model_len=256) as client:
    print(app.NAME, repr(client.generate({ADA["prompt"]!r}, Person).value))
"""


def run(command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Return an environment with the wheel, which is built from a copy that has no links."""
    source = tmp_path_factory.mktemp("checkout") / "source"
    venv = tmp_path_factory.mktemp("venv")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=ignored)
    for path in (source / "castwell").iterdir():
        if path.is_symlink():
            path.unlink()
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-deps", source], check=True)
    shutil.rmtree(source)

    (packages,) = venv.glob("lib/*/site-packages")
    assert [path.name for path in packages.iterdir() if path.suffix != ".dist-info"] == ["castwell"]
    assert (packages / "castwell/py.typed").exists()
    # A plain path lends the dependencies, but not the editable install of this checkout.
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    return venv


def test_the_wheel_serves_from_a_folder_with_its_own_app_and_models(installed, tmp_path):
    (tmp_path / "models").mkdir()
    for name in ("app.py", "models/__init__.py", "grammars.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    (tmp_path / "chat.jinja").write_text("{{ messages[-1].content }}")
    settings = {"CASTWELL_SERVED_MODEL_NAME": "mine", "CASTWELL_MAX_MODEL_LEN": "256"}
    options = {"command": [installed / "bin/castwell"], "cwd": tmp_path, "env": settings}
    with running_server("--chat-template", "chat.jinja", **options) as server:
        assert (server.health()["model"], server.health()["max_model_len"]) == ("mine", 256)
        assert server.ok(prompt="x", choices=["y"])["usage"]["prompt_tokens"] == 1
        assert "root" in server.get("/grammars").json()["json"]
        (printed,) = [line for line in server.log.read_text().splitlines() if line[:4] == "curl"]
        assert '"value"' in run(printed, shell=True).stdout


def test_the_wheel_s_client_works_beside_the_user_s_own_app_and_models(installed, tmp_path):
    (tmp_path / "app.py").write_text("NAME = 'mine'")
    (tmp_path / "models").mkdir()  # with no __init__.py, any installed `models` would hide it
    (tmp_path / "models/people.py").write_text(
        "import pydantic\nclass Person(pydantic.BaseModel):\n name: str\n year: int"
    )
    (tmp_path / "main.py").write_text(USERS_SCRIPT)
    result = run([installed / "bin/python", "main.py"], cwd=tmp_path)
    assert result.stdout == "mine Person(name='Ada Lovelace', year=1815)\n", result.stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--model", "/no/such/folder"], "cannot load /no/such/folder"),
        (["--device", "cuda:99"], "'cuda:99'"),
        (["--endpoint", "paint=nowhere:Paint"], "No module named 'nowhere'"),
    ],
)
def test_a_start_that_fails_ends_with_one_sentence(options, words):
    result = run([*CASTWELL, "serve", "--port", "0", *options], timeout=120)
    assert result.returncode == 1
    assert words in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    ["serve --port 0", "batch in.csv --schema schema.json --prompt {text} --output out.csv"],
    ids=["serve", "batch"],
)
def test_ctrl_c_during_start_prints_no_traceback(arguments, tmp_path):
    (tmp_path / "in.csv").write_text("text\na\n")
    (tmp_path / "schema.json").write_text("true")
    command = [*CASTWELL, *arguments.split(), "--model", MODEL]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or a child may inherit SIG_IGN
    process = subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0
    )
    (worker,) = wait_until(psutil.Process(process.pid).children)
    time.sleep(0.5)  # the worker is now importing torch
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert not worker.is_running()


@pytest.mark.parametrize(
    "command",
    [[*CASTWELL, "serve", "--port", "0"], [sys.executable, "-c", START_REPLICA]],
    ids=["serve", "ray"],
)
def test_an_endpoint_that_cannot_be_enforced_stops_the_start(command, tmp_path):
    (tmp_path / "never.json").write_text('{"type": "integer", "minimum": 2, "maximum": 1}')
    settings = {
        "CASTWELL_MODEL": MODEL,
        "CASTWELL_NO_AUTH": "1",
        "CASTWELL_ENDPOINT": "never=never.json",
    }
    result = run(command, cwd=tmp_path, env=os.environ | settings)
    assert result.returncode == 1
    assert "--endpoint never: no text meets the schema" in result.stderr


def test_a_key_guards_all_but_health_and_sigterm_lets_requests_finish():
    with running_server(env={"CASTWELL_API_KEY": "key-one key-two"}) as server:
        assert server.get("/health").is_success
        assert error_of(server.generate(**ADA), 401)["code"] == "invalid_api_key"
        server.headers["authorization"] = "Bearer key-on"
        assert server.get("/v1/models").status_code == 401
        server.headers["authorization"] = "Bearer key-two"
        pending = ThreadPoolExecutor(1).submit(server.ok, **ENDLESS | {"regex": "[a-z ]{900}"})
        wait_until(lambda: server.health()["running"])
        server.process.terminate()
        assert len(pending.result()["text"]) == 900
        server.process.wait(10)
        assert "key-" not in server.log.read_text()


@pytest.mark.parametrize(
    "headers", [{"host": "example.com"}, {"origin": "https://example.com"}, {"origin": "null"}]
)
def test_a_server_without_a_key_refuses_other_sites(server, headers):
    assert error_of(server.get("/v1/models", headers=headers), 403)["code"] == "host_not_allowed"
    assert server.get("/health", headers=headers).is_success


def test_listening_beyond_loopback_needs_a_key():
    assert "--api-key or --no-auth" in run([*CASTWELL, "serve", "--host", "0.0.0.0"]).stderr


@pytest.mark.parametrize("streaming", ["--stream", "--no-stream"])
def test_bench(server, streaming):
    result = run([*CASTWELL, "bench", "--url", server.url, "--requests", "6", streaming])
    assert result.returncode == 0, result.stderr
    report = json.loads(result.stdout)
    assert (report["requests"], report["valid"], report["errors"]) == (6, 6, 0)
    assert report["tokens_per_s"] > report["valid_per_s"] > 0
    assert (report["first_token_s"] is None) == (streaming == "--no-stream")
