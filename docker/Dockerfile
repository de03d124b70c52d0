# Build from the repository's root: docker build -f docker/Dockerfile --target cpu .
FROM python:3.14-slim-trixie AS base
RUN useradd --uid 10001 --create-home castwell \
    && install -d -o castwell -g castwell /cache

FROM base AS dependencies
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# An index of PyTorch's CPU-only wheels saves several GB in the cpu target. The default wheel also runs on a CPU.
ARG TORCH_INDEX_URL=""
# hadolint ignore=DL3013
RUN python3 -m venv /opt/castwell \
    && python3 -c "import tomllib; print(*tomllib.load(open('pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" > requirements.txt \
    && /opt/castwell/bin/pip install --no-cache-dir -c constraints.txt ${TORCH_INDEX_URL:+--index-url "$TORCH_INDEX_URL"} torch \
    && /opt/castwell/bin/pip install --no-cache-dir -c constraints.txt -r requirements.txt

FROM dependencies AS application
COPY README.md LICENSE ./
COPY app app
COPY castwell castwell
COPY grammars grammars
COPY models models
RUN /opt/castwell/bin/pip install --no-cache-dir --no-deps .
# Models and compiled kernels all go under /cache.
ENV PATH=/opt/castwell/bin:$PATH XDG_CACHE_HOME=/cache TRITON_CACHE_DIR=/cache/triton CASTWELL_HOST=0.0.0.0
WORKDIR /home/castwell
VOLUME /cache
EXPOSE 8000
HEALTHCHECK --interval=15s --start-period=30m \
    CMD ["python3", "-c", "import os, urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:%s/health' % os.environ.get('CASTWELL_PORT', 8000))"]
ENTRYPOINT ["castwell"]
CMD ["serve"]

FROM application AS cuda
# Triton builds its launcher with a C compiler when the server first starts. CUDA itself comes with PyTorch's wheel.
# hadolint ignore=DL3008,DL3013
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/* \
    && pip install --no-cache-dir -c /source/constraints.txt "/source[cuda]"
# GKE mounts the driver's libraries under /usr/local/nvidia, and does not tell the linker.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility LD_LIBRARY_PATH=/usr/local/nvidia/lib64 CASTWELL_DEVICE=cuda
USER 10001

FROM application AS cpu
USER 10001
