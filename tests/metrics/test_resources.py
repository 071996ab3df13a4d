import os
import subprocess

from loadgen.metrics.resources import ProcessWatch
from tests.support.outside import installed


def test_node_is_known_to_collect_late_even_below_a_launcher():
    with subprocess.Popen(["sleep", "60"]) as plain:
        assert not ProcessWatch().sample([plain.pid]).collects_late
        plain.kill()
    with subprocess.Popen([installed("node/bin/node")], stdin=subprocess.PIPE):
        assert ProcessWatch().sample([os.getpid()]).collects_late
