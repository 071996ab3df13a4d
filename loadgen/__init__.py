"""A load tester for MCP servers.

Importing this package loads nothing heavy and patches nothing. Asking it for one of the names below imports Locust.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from loadgen.engine.api import Failure, Mcp, McpUser, PlanUser

__all__ = ["Failure", "Mcp", "McpUser", "PlanUser"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("loadgen.engine.api"), name)
