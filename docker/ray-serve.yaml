controller_options:
  runtime_env:
    env_vars:
      # Over Ray's object streams, some requests wait forever if their replica dies. Proxies inherit this.
      RAY_SERVE_PROXY_USE_GRPC: "1"
      RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH: "1073741824" # a reply with logprobs can pass the default 4 MB
http_options:
  request_timeout_s: 630 # just past Castwell's own deadline, for a request that Ray loses all the same
applications:
  - name: castwell
    import_path: castwell.app.ray_serve:application
    route_prefix: /
    runtime_env:
      env_vars:
        CASTWELL_DEVICE: cuda # so that a card that cannot be used stops the start
        CASTWELL_MODEL: Qwen/Qwen3-1.7B
    deployments:
      - name: castwell
        ray_actor_options:
          num_gpus: 1
        max_queued_requests: 1024
        graceful_shutdown_timeout_s: 30
        autoscaling_config:
          min_replicas: 1
          max_replicas: 8
          target_ongoing_requests: 96
        request_router_config:
          request_router_class: ray.serve.experimental.consistent_hash_router.ConsistentHashRouter
