# docker build -t mcp-loadgen-stdio:0.2.0 k8s/overlays/stdio
ARG LOADGEN=mcp-loadgen:0.2.0
FROM ${LOADGEN}
USER 0
COPY server /opt/server
# Installed now, so that no run times a download, and apart, so that its dependencies cannot change the generator's.
RUN python3 -m venv /opt/server-venv \
    && /opt/server-venv/bin/pip install --quiet --no-cache-dir -r /opt/server/requirements.txt
USER 10001
