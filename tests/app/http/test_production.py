"""Dying workers, overload, tenants, and what an operator can see."""

import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from kubernetes_validate import validate_file

from benchmarks.isolation import growth
from tests.support import ADA, ENDLESS, ROOT, error_of, running_server, wait_until

pytestmark = pytest.mark.model

SHORTER = ENDLESS | {"regex": "[a-z ]{1500}"}


def test_overload_dead_and_hung_workers_and_a_killed_server():
    with running_server("--max-num-seqs", 2, "--max-queue", 0, "--hang-seconds", 4) as server:
        main, pool = psutil.Process(server.process.pid), ThreadPoolExecutor(2)

        def wait_for_running(count):
            wait_until(lambda: server.health().get("running") == count)

        whole, streamed = pool.submit(server.ok, **SHORTER), pool.submit(server.events, **ENDLESS)
        wait_for_running(2)
        refused = server.generate(**ADA)
        assert error_of(refused, 429)["code"] == "overloaded"
        assert refused.headers["retry-after"] == "1"
        main.children()[0].suspend()
        assert streamed.result()[-1][1]["error"]["code"] == "worker_died"
        assert server.get("/health").status_code == 503
        assert server.get("/health/live").status_code == 200
        assert len(whole.result()["text"]) == 1500

        doomed = pool.submit(server.generate, **ENDLESS)
        for _ in range(2):
            wait_for_running(1)
            main.children()[0].kill()
            wait_until(lambda: server.get("/health").status_code == 503)
        assert error_of(doomed.result(), 500)["code"] == "worker_died_twice"
        assert "castwell_worker_restarts_total 3.0" in server.get("/metrics").text

        family = wait_until(lambda: main.children(recursive=True))
        main.kill()
        wait_until(
            lambda: not any(p.is_running() and p.status() != "zombie" for p in family), seconds=30
        )


def test_tenants_share_no_cache_and_cannot_starve_each_other(tmp_path):
    (tmp_path / "keys").write_text("first\nsecond\n")
    options = ["--max-num-seqs", 2, "--max-queue", 2, "--request-timeout", 6, "--drain-seconds", 0]
    with running_server("--api-key-file", tmp_path / "keys", *options) as server:

        def post(key, route, body):
            headers = {"authorization": f"Bearer {key}"}
            return server.post(f"/generate/{route}", json=body, headers=headers)

        cached = [
            post(key, "json", ADA).json()["usage"]["cached_tokens"]
            for key in ("first", "second", "second")
        ]
        assert cached[:2] == [0, 0] < cached[2:]
        endless = ENDLESS | {"regex": "[0-9]{7000}"}
        flood = [ThreadPoolExecutor(1).submit(post, "first", "regex", endless) for _ in range(4)]
        wait_until(lambda: server.health()["running"] == server.health()["waiting"] == 2)
        assert post("first", "json", ADA).status_code == 429
        assert post("second", "json", ADA).status_code == 200
        assert {error_of(reply.result(), 504)["code"] for reply in flood} == {"deadline_exceeded"}

        wait_until(lambda: not server.health()["running"])
        unfinished = ThreadPoolExecutor(1).submit(post, "first", "regex", endless)
        wait_until(lambda: server.health()["running"])
        server.process.terminate()
        assert error_of(unfinished.result(), 503)["code"] == "shutting_down"


def test_two_workers_keep_a_schema_together_and_survive_each_other():
    with running_server("--device", "cpu,cpu") as server:
        assert all([server.ok(**ADA)["usage"]["cached_tokens"] for _ in range(4)][1:])
        replies = [
            ThreadPoolExecutor(1).submit(server.ok, **ENDLESS | {"regex": "[0-9]{150}"})
            for _ in range(12)
        ]
        wait_until(lambda: server.health()["running"] == 12)
        psutil.Process(server.process.pid).children()[0].kill()
        assert server.get("/health").is_success
        assert all(len(reply.result()["text"]) == 150 for reply in replies)


def test_logs_and_metrics(server):
    reply = server.generate(**ADA | {"prompt": "Zebulon was born in 1779."})
    server.get("/no/such/Zebulon")
    assert reply.json()["id"] == reply.headers["x-request-id"]
    line = wait_until(
        lambda: [line for line in server.log.read_text().splitlines() if reply.json()["id"] in line]
    )[0]
    assert (json.loads(line)["route"], json.loads(line)["status"]) == ("/generate/json", 200)
    metrics = server.get("/metrics").text
    assert "Zebulon" not in metrics + server.log.read_text()
    assert float(re.search(r'castwell_tokens_total\{kind="accepted"\} (\S+)', metrics)[1]) > 0
    graphed = set(re.findall(r"castwell_\w+", (ROOT / "docker/grafana-dashboard.json").read_text()))
    assert graphed <= set(re.findall(r"^castwell_\w+", metrics, re.M))


def test_a_cache_salt_keeps_prefixes_apart(server):
    def cached_tokens(salt):
        return server.ok(**ADA, cache_salt=salt)["usage"]["cached_tokens"]

    server.ok(**ADA)
    assert cached_tokens("first") == cached_tokens("second") == 0
    assert cached_tokens("first") > 0


def test_every_list_of_every_route_has_a_limit_and_every_route_is_grown(server):
    paths = server.get("/openapi.json").json()["paths"]
    grown = {case.route for case in growth.cases(seed=0)}  # this raises for a list with no limit
    assert {path for path, methods in paths.items() if "post" in methods} <= grown


def test_the_kubernetes_manifests_meet_their_schemas():
    path = str(ROOT / "docker/kubernetes.yaml")
    assert validate_file(path, "1.33", strict=True, quiet=False, no_warn=False) == 0


def test_a_short_soak():
    command = [sys.executable, "-m", "benchmarks.soak", "400", "1"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
