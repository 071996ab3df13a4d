"""Programs that are not Python packages. The scripts in .ci/tools put them under .tools."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support.runs import ROOT

TOOLS = Path(os.environ.get("LOADGEN_TOOLS") or ROOT / ".tools")


def installed(relative_path):
    """A file under .tools. Without it, the test is skipped."""
    if not (TOOLS / relative_path).exists():
        pytest.skip(f"needs {relative_path}: run `make tools`")
    return TOOLS / relative_path


def program(name):
    """A program on the PATH. Without it, the test is skipped."""
    return shutil.which(name) or pytest.skip(f"needs {name}: run `make tools`")
