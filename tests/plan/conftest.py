import textwrap

import pytest

from loadgen.errors import CannotStart
from loadgen.plan.loading import load_plan
from loadgen.plan.options import Options


@pytest.fixture
def read(tmp_path):
    """Load a plan from its text, with options as keywords."""

    def read(text, **options):
        path = tmp_path / "plan.yaml"
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return load_plan(path, Options(**options))

    return read


@pytest.fixture
def refused(read, tmp_path):
    """The message with which a plan is refused."""

    def refused(text, **options):
        with pytest.raises(CannotStart) as error:
            read(text, **options)
        return str(error.value).replace(f"{tmp_path}/", "")

    return refused
