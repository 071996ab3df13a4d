"""Locust imports a locustfile under its own name, so one called mcp.py hides the official SDK. This restores it."""

import sys
from importlib import import_module
from pathlib import Path


def restore_sdk_import() -> None:
    sys.path.sort(key=lambda folder: Path(folder, "mcp.py").is_file())
    locustfile = sys.modules.get("mcp")
    if locustfile is None or hasattr(locustfile, "__path__"):
        return
    sys.modules["mcp_locustfile"] = sys.modules.pop("mcp")
    # If the SDK was imported first, its submodules are still loaded, and Python will not attach them a second time.
    for name, module in list(sys.modules.items()):
        package, _, child = name.rpartition(".")
        if package == "mcp":
            setattr(import_module("mcp"), child, module)
