import pytest

from tests.support.reference import reference_server


@pytest.fixture(scope="session")
def guarded_server():
    flags = ["--tls", "--extras", "--resumable", "--slots", 2, "--token-env", "TOKENS"]
    allowed = ["--allow-host", "mcp.test", "--allow-origin", "https://app.test/"]
    with reference_server(*flags, *allowed, env={"TOKENS": "first, second"}) as server:
        yield server
