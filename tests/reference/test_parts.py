import asyncio
import re
import socket
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen import cli
from loadgen.errors import CannotStart
from loadgen.reference import events, tls
from loadgen.reference.http import bind
from loadgen.reference.journal import Journal
from loadgen.reference.slots import Slots


def test_a_slot_passes_on_in_order_at_its_scheduled_time():
    async def starts():
        slots, starts_s = Slots(1), {}

        async def hold(number):
            async with slots.lease() as lease:
                starts_s[number] = lease.start_s
                await lease.end_at(2)

        async with slots.lease():
            calls = [asyncio.create_task(hold(number)) for number in range(30)]
            await asyncio.sleep(0)
        await asyncio.gather(*calls)
        return starts_s

    starts_s = asyncio.run(starts())
    assert list(starts_s) == list(range(30))
    assert starts_s[29] - starts_s[0] == pytest.approx(29 * 0.002, abs=1e-6)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.integers(0, 7), max_size=12))
def test_cancelling_at_any_moment_neither_loses_nor_adds_a_slot(victims):
    async def free_slots():
        slots, inside = Slots(2), []

        async def brief():
            async with slots.lease():
                await asyncio.sleep(0)

        async def stay():
            async with slots.lease():
                inside.append(1)
                await asyncio.Event().wait()

        calls = [asyncio.create_task(brief()) for _ in range(8)]
        for victim in victims:
            await asyncio.sleep(0)
            calls[victim].cancel()
        await asyncio.wait(calls, timeout=10)
        calls = [asyncio.create_task(stay()) for _ in range(3)]
        await asyncio.sleep(0)
        return len(inside)

    assert asyncio.run(free_slots()) == 2


def test_accepted_sockets_have_no_delay():
    async def option():
        accepted = asyncio.Queue()
        listening = bind("127.0.0.1", 0)
        async with await asyncio.start_server(lambda _, writer: accepted.put_nowait(writer), sock=listening):
            with socket.create_connection(listening.getsockname()):
                writer = await accepted.get()
                value = writer.get_extra_info("socket").getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
                writer.close()
                return value

    assert asyncio.run(option())


def test_a_busy_port_is_named():
    with bind("127.0.0.1", 0) as taken, pytest.raises(CannotStart, match=f"port {taken.getsockname()[1]}"):
        bind(*taken.getsockname())


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--slots 0", "at least 1"),
        ("--port 70000", "0 to 65535"),
        ("--port x", "invalid int"),
        ("--cert a.pem", "go together"),
        ("--transport stdio --tls", "does not apply"),
        ("--resumable --json", "needs sessions"),
        ("--allow-origin app.test", "not an origin"),
        ("--allow-host https://mcp.test", "not a host"),
        ("--token-env NO_SUCH_VARIABLE", "unset or empty"),
    ],
)
def test_a_bad_option_is_refused_with_its_cause(flags, cause, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["loadgen", "serve", "--port", "0", *flags.split()])
    with pytest.raises(SystemExit, match="2"):
        sys.exit(cli.main())
    assert re.search(cause, capsys.readouterr().err)


def test_a_file_of_the_users_is_never_written_over(tmp_path):
    notes = tmp_path / "notes"
    notes.write_text("mine\n")
    with pytest.raises(CannotStart, match="journal"):
        Journal(notes)
    with pytest.raises(CannotStart, match="another name"):
        tls.throwaway_certificate(["localhost"], notes)
    assert notes.read_text() == "mine\n"


def test_an_earlier_throwaway_ca_is_replaced_and_holds_no_key(tmp_path):
    written = set()
    for _ in range(2):
        tls.throwaway_certificate(["localhost"], tmp_path / "ca.pem")
        written.add((tmp_path / "ca.pem").read_text())
    assert len(written) == 2
    assert "PRIVATE" not in "".join(written)


def test_the_event_log_forgets_its_oldest_events():
    log = events.EventLog()
    session = events.SessionEvents(log)
    ids = [log.add(session, events.GET_STREAM_KEY, None) for _ in range(events.MAX_EVENTS + 1)]
    assert asyncio.run(session.replay_events_after(ids[0], None)) is None
    assert asyncio.run(session.replay_events_after(ids[1], None)) == events.GET_STREAM_KEY
