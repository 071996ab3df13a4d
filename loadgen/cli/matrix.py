"""`loadgen matrix FILE [--mcp-out DIR]`: compare transports as a manifest says."""

from loadgen.locust_plugin.launch import launch
from loadgen.matrix.job import MatrixJob


def main(argv: list[str]) -> int:
    return launch("matrix", argv, MatrixJob)
