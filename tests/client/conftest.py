import json
import sys
import uuid
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

from tests.support.process import url_server
from tests.support.runs import ROOT

COMMAND = [sys.executable, str(ROOT / "tests" / "servers" / "features.py")]


@dataclass
class Featured:
    target: dict
    journal_file: Path

    def received(self, method=None):
        if "url" in self.target:
            messages = httpx.get(self.target["url"].replace("/mcp", "/journal"), trust_env=False).json()
        else:
            messages = map(json.loads, self.journal_file.read_text().splitlines())
        return [message for message in messages if method in (None, message.get("method"))]


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    """Makes a fresh server (tests/servers/features.py) with the given habits."""

    def make(habits, transport="http"):
        name = uuid.uuid4().hex[:8]
        journal = folder / name
        targets = {
            "http": {"url": f"{url}/{habits},{name}/mcp"},
            "stdio": {"command": [*COMMAND, habits, str(journal)]},
        }
        return Featured(targets[transport], journal)

    folder = tmp_path_factory.mktemp("journals")
    with url_server(COMMAND) as (_, url):
        yield make
