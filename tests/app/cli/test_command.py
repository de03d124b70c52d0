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


def test_the_wheel_serves_from_a_folder_with_its_own_app_and_models(tmp_path):
    source, venv, work = tmp_path / "source", tmp_path / "venv", tmp_path / "work"
    shutil.copytree(
        ROOT, source, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__")
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    install = [
        sys.executable,
        "-m",
        "pip",
        "--python",
        venv / "bin/python",
        "install",
        "-q",
        "--no-deps",
        source,
    ]
    subprocess.run(install, check=True)
    # A plain path lends the dependencies, but not the editable install of this checkout.
    next(venv.glob("lib/*/site-packages")).joinpath("lent.pth").write_text(
        sysconfig.get_path("purelib")
    )
    shutil.rmtree(source)
    (work / "models").mkdir(parents=True)
    for name in ("app.py", "models/__init__.py", "grammars.py"):
        (work / name).write_text("raise SystemExit('the wrong module')")
    (work / "chat.jinja").write_text("{{ messages[-1].content }}")
    settings = {"CASTWELL_SERVED_MODEL_NAME": "mine", "CASTWELL_MAX_MODEL_LEN": "256"}
    with running_server(
        "--chat-template", "chat.jinja", command=[venv / "bin/castwell"], cwd=work, env=settings
    ) as server:
        assert (server.health()["model"], server.health()["max_model_len"]) == ("mine", 256)
        assert server.ok(prompt="x", choices=["y"])["usage"]["prompt_tokens"] == 1
        printed = next(
            line for line in server.log.read_text().splitlines() if line.startswith("curl")
        )
        assert (
            b'"value"'
            in subprocess.run(printed, shell=True, capture_output=True, check=True).stdout
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--model", "/no/such/folder"], "cannot load /no/such/folder"),
        (["--device", "cuda:99"], "'cuda:99'"),
    ],
)
def test_a_start_that_fails_ends_with_one_sentence(options, words):
    command = [sys.executable, "-m", "castwell", "serve", "--port", "0", *options]
    result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=120)
    assert result.returncode == 1
    assert words in result.stderr.splitlines()[-1]
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize("name", ["serve", "batch"])
def test_ctrl_c_during_start_prints_no_traceback(name, tmp_path):
    (tmp_path / "in.csv").write_text("text\na\n")
    (tmp_path / "schema.json").write_text("true")
    options = {
        "serve": "--port 0",
        "batch": "in.csv --schema schema.json --prompt {text} --output out.csv",
    }[name]
    command = [sys.executable, "-m", "castwell", name, "--model", MODEL, *options.split()]
    process = subprocess.Popen(
        command, cwd=tmp_path, stderr=subprocess.PIPE, text=True, process_group=0
    )
    (worker,) = wait_until(psutil.Process(process.pid).children)
    time.sleep(0.5)  # the worker is now importing torch
    os.killpg(process.pid, signal.SIGINT)
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert not worker.is_running()


@pytest.mark.parametrize(
    "arguments",
    [
        ["-m", "castwell", "serve", "--port", "0"],
        [
            "-c",
            "import asyncio, castwell.app.ray_serve as m; asyncio.run(m.Replica.__init__(m.Replica))",
        ],
    ],
    ids=["serve", "ray"],
)
def test_an_endpoint_that_cannot_be_enforced_stops_the_start(arguments, tmp_path):
    (tmp_path / "never.json").write_text('{"type": "integer", "minimum": 2, "maximum": 1}')
    settings = {
        "CASTWELL_MODEL": MODEL,
        "CASTWELL_NO_AUTH": "1",
        "CASTWELL_ENDPOINT": "never=never.json",
    }
    command = [sys.executable, *arguments]
    result = subprocess.run(
        command, cwd=tmp_path, env=os.environ | settings, capture_output=True, check=False
    )
    assert result.returncode == 1
    assert b"--endpoint never: no text meets the schema" in result.stderr


def test_a_key_guards_all_but_health_and_sigterm_lets_requests_finish():
    with running_server(env={"CASTWELL_API_KEY": "key-one key-two"}) as server:
        assert server.get("/health").is_success
        assert error_of(server.generate(**ADA), 401)["code"] == "invalid_api_key"
        assert (
            server.get("/v1/models", headers={"authorization": "Bearer key-on"}).status_code == 401
        )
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
    command = [sys.executable, "-m", "castwell", "serve", "--host", "0.0.0.0"]
    assert (
        "--api-key or --no-auth"
        in subprocess.run(command, capture_output=True, text=True, check=False).stderr
    )


@pytest.mark.parametrize("streaming", ["--stream", "--no-stream"])
def test_bench(server, streaming):
    command = [
        sys.executable,
        "-m",
        "castwell",
        "bench",
        "--url",
        server.url,
        "--requests",
        "6",
        streaming,
    ]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (report["requests"], report["valid"], report["errors"]) == (6, 6, 0)
    assert report["tokens_per_s"] > report["valid_per_s"] > 0
    assert (report["first_token_s"] is None) == (streaming == "--no-stream")
