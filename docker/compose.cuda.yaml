name: castwell

services:
  castwell:
    extends:
      file: compose.yaml
      service: castwell
    build:
      target: cuda
      args:
        TORCH_INDEX_URL: ""
    environment:
      CASTWELL_DEVICE: cuda # so that a card that cannot be used stops the start
      CASTWELL_MODEL: ${CASTWELL_MODEL:-Qwen/Qwen3-1.7B}
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]

volumes:
  cache:
