"""A locustfile called mcp.py hides the SDK, and the official client must work all the same."""

from tests.sdk.plans import by_sdk, sdk_plan
from tests.servers.scripted import scripted
from tests.support.loading import free_port
from tests.support.runs import LOCUST, LOCUSTFILE, ROOT, run, started, write_plan
from tests.transport.plans import assert_all_ok

SDK_FIRST = "import locust.main, mcp; locust.main.main()"


def assert_the_sdk_made_every_call(ended, server):
    assert_all_ok(ended)
    assert sum(seen.method == "tools/call" for seen in by_sdk(server)) == ended.summary["totals"]["ok"]


def options(tmp_path, server):
    return ["--headless", "--mcp-plan", write_plan(tmp_path, sdk_plan({"url": server.url}, duration="500ms"))]


def test_from_inside_the_locustfiles_folder_with_forked_workers(tmp_path):
    inside = ["sh", "-c", 'cd "$0" && exec "$@"', ROOT / "locustfiles"]
    with scripted() as server:
        ended = run([*inside, *LOCUST, "-f", "mcp.py", "--processes", 2, *options(tmp_path, server)], tmp_path)
    assert_the_sdk_made_every_call(ended, server)
    assert len(ended.summary["workers"]) == 2


def test_with_the_sdk_imported_before_the_locustfile(tmp_path):
    with scripted() as server:
        ended = run([LOCUST[0], "-c", SDK_FIRST, "-f", LOCUSTFILE, *options(tmp_path, server)], tmp_path)
    assert_the_sdk_made_every_call(ended, server)


def test_on_a_worker_that_is_sent_the_locustfile(tmp_path):
    port = free_port()
    master = [*LOCUST, "-f", LOCUSTFILE, "--master", "--master-bind-host", "127.0.0.1", "--master-bind-port", port]
    worker = [*LOCUST, "-f", "-", "--worker", "--master-port", port]
    with (
        scripted() as server,
        started([*master, *options(tmp_path, server)], tmp_path) as running,
        started(worker, tmp_path, name="worker", env={"TMPDIR": str(tmp_path)}) as working,
    ):
        ended = running.wait()
        working.wait()
    assert_the_sdk_made_every_call(ended, server)
