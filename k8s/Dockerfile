# From the repository's root: docker build -f k8s/Dockerfile -t mcp-loadgen:0.2.0 .
ARG BASE=python:3.15-slim-trixie

FROM ${BASE} AS build
# pyjson5 has no wheel for Python 3.15, so it is compiled here.
RUN apt-get update && apt-get install --yes --no-install-recommends g++
COPY . /src
RUN python3 -m venv /opt/venv \
    && /opt/venv/bin/pip install --quiet --no-cache-dir -c /src/constraints.txt /src

FROM ${BASE}
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home locust
COPY --from=build /opt/venv /opt/venv
# Locust's operator mounts a ConfigMap over the home folder, so nothing of ours is kept there.
COPY locustfiles/mcp.py /opt/loadgen/locustfiles/mcp.py
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1
USER 10001
WORKDIR /home/locust
EXPOSE 5557 8089 9646
# As PID 1, Locust would never reap what a stdio server orphans, and would ignore SIGTERM while it waits for its peers.
ENTRYPOINT ["tini", "-s", "--", "locust"]
