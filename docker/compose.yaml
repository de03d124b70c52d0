name: castwell

services:
  castwell:
    build:
      context: ..
      dockerfile: docker/Dockerfile
      target: cpu
      args:
        TORCH_INDEX_URL: ${TORCH_INDEX_URL:-}
    # Only this machine and sibling containers can call it. Set CASTWELL_API_KEY before publishing it more widely.
    ports:
      - 127.0.0.1:8000:8000
    environment:
      CASTWELL_NO_AUTH: "true"
      CASTWELL_ALLOWED_HOST: castwell
      CASTWELL_API_KEY:
      CASTWELL_MODEL:
      HF_TOKEN:
    volumes:
      - cache:/cache
    init: true
    stop_grace_period: 40s
    restart: on-failure:3

volumes:
  cache:
