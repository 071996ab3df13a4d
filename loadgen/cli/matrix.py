"""`loadgen matrix FILE [--mcp-out DIR]`: compare transports as a manifest says."""

from loadgen.engine.launch import launch
from loadgen.engine.matrix import MatrixCommission


def main(argv: list[str]) -> int:
    return launch("matrix", argv, MatrixCommission)
