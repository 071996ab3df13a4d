import pytest

from loadgen.summary.folder import read_summary
from tests.report.stored import FORMAT_1
from tests.support.browser import chromium


# Playwright keeps an event loop running, which must be gone before another module's tests start their own.
@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def knee():
    """A real search of the demo server."""
    return read_summary(FORMAT_1)
