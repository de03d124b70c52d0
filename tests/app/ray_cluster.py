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

from app.ray_serve import deployment
from tests.support import ADA, Server, wait_until

config = yaml.safe_load(Path("docker/ray-serve.yaml").read_text())
ServeDeploySchema(**config)
shipped = config["applications"][0]["deployments"][0]
cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(
            num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False, object_store_memory=100 << 20
        )
    ray.init(cluster.address, _node_ip_address="127.0.0.1")
    serve.start(http_options={"host": "127.0.0.1", "port": int(sys.argv[1])}, proxy_location="HeadOnly")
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
        assert reply.status_code >= 500 or reply.json()["value"]["year"] == 1815
        return reply

    assert len(replicas()) == 2
    assert all([ask(0).json()["usage"]["cached_tokens"] for _ in range(6)][1:])
    assert [name for name, _ in server.events(**ADA)][-1] == "done"
    replies = [ThreadPoolExecutor(1).submit(ask, number) for number in range(32)]
    ray.kill(replicas()[0])
    assert any(reply.result().is_success for reply in replies)
    wait_until(lambda: all(ask(number).is_success for number in range(8)), 120)
    print("survived")
finally:
    ray.shutdown()
    cluster.shutdown()
