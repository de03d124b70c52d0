"""The body of test_ray, which needs a process of its own for its environment."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ray
import yaml
from ray import serve
from ray.cluster_utils import Cluster
from ray.serve.config import RequestRouterConfig
from ray.serve.schema import ServeDeploySchema

from castwell.app.ray_serve import deployment
from tests.support import ADA, ENDLESS, Server, wait_until

config = yaml.safe_load(Path("docker/ray-serve.yaml").read_text())
controller_options = ServeDeploySchema(**config).controller_options
shipped = config["applications"][0]["deployments"][0]
cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(
            num_cpus=1,
            node_ip_address="127.0.0.1",
            include_dashboard=False,
            object_store_memory=100 << 20,
        )
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    http_options = {"host": "127.0.0.1", "port": int(sys.argv[1]), "request_timeout_s": 45}
    serve.start(
        http_options=http_options, proxy_location="HeadOnly", controller_options=controller_options
    )
    scaled_down = deployment.options(
        autoscaling_config=shipped["autoscaling_config"] | {"min_replicas": 2, "max_replicas": 2},
        request_router_config=RequestRouterConfig(**shipped["request_router_config"]),
    )
    serve.run(scaled_down.bind())
    server = Server(None, None, f"http://127.0.0.1:{sys.argv[1]}")

    def replicas():
        actors = ray.util.list_named_actors(all_namespaces=True)
        return [ray.get_actor(**actor) for actor in actors if "SERVE_REPLICA" in actor["name"]]

    def ask(number):
        reply = server.post("/generate/json", json=ADA, headers={"x-session-id": str(number)})
        assert reply.status_code in (408, 500, 503) or reply.json()["value"]["year"] == 1815
        return reply

    assert len(replicas()) == 2
    assert all([ask(0).json()["usage"]["cached_tokens"] for _ in range(6)][1:])
    assert [name for name, _ in server.events(**ADA)][-1] == "done"
    session = {"x-session-id": "leaves"}
    with server.stream(
        "POST", "/generate/regex", json=ENDLESS | {"stream": True}, headers=session
    ) as stream:
        next(lines := stream.iter_lines())
        wait_until(lambda: server.get("/health", headers=session).json()["running"])
    wait_until(lambda: not server.get("/health", headers=session).json()["running"], 10)
    replies = [ThreadPoolExecutor(1).submit(ask, number) for number in range(32)]
    ray.kill(replicas()[0])
    assert 200 in {reply.result().status_code for reply in replies}
    wait_until(lambda: all(ask(number).is_success for number in range(8)), 120)
    print("survived")
finally:
    ray.shutdown()
    cluster.shutdown()
