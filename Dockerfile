FROM rust:1-slim-bookworm AS build
RUN apt-get update && apt-get install --yes --no-install-recommends python3-venv
WORKDIR /source
COPY . .
RUN python3 -m venv /tools && /tools/bin/pip wheel --no-deps --wheel-dir /wheels .

FROM python:3.13-slim-bookworm
# As in --build-arg EXTRAS='[s3,hf]'.
ARG EXTRAS=""
RUN --mount=from=build,source=/wheels,target=/wheels \
    pip install --no-cache-dir "$(echo /wheels/*.whl)$EXTRAS"
# Any --user can write here.
ENV SHARDFLOW_CACHE_DIR=/tmp/shardflow-cache
WORKDIR /data
ENTRYPOINT ["shardflow"]
