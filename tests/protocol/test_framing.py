"""Our parsers give the same result wherever a read ends, and raise nothing but Failure whatever they are fed."""

import gzip
import random
import zlib
from compression import zstd
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loadgen.protocol.failure import Failure
from loadgen.protocol.lines import LineSplitter
from loadgen.protocol.sse import SseParser
from loadgen.transport.http.compression import MAX_PIECE_BYTES
from loadgen.transport.http.parser import ReplyParser

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)

EVENTS = (
    '\ufeffdata: first\r\n\r\n: comment\nid: 7\nretry: 250\ndata:\n\nevent: endpoint\rdata:/a\r\rdata: {"a":\r\n'
    'data\r\ndata:  "\u2028é"}\r\nunknown: x\r\n\r\nid: 8\ndata: unfinished\n'
).encode()
BODY = b'{"text": "' + "é\r\n0\r\n\r\n".encode() * 5 + b'"}'
HEAD = b"HTTP/1.1 200 OK\r\nSet-Cookie: a=1\r\nSET-COOKIE: b=2\r\n"


def with_length(body, headers=b""):
    return b"%b%bContent-Length: %d\r\n\r\n%b" % (HEAD, headers, len(body), body)


def in_chunks(body, headers=b""):
    chunks = b"".join(b"%x;a=b\r\n%b\r\n" % (len(part), part) for part in (body[:9], body[9:]))
    return b"%b%bTransfer-Encoding: chunked\r\n\r\n%b0\r\nSet-Cookie: trailer\r\n\r\n" % (HEAD, headers, chunks)


GZIP, DEFLATE = b"Content-Encoding: gzip\r\n", b"Content-Encoding: deflate\r\n"
ZSTD = b"Content-Encoding: zstd\r\n"
REPLIES = {
    "length": with_length(BODY),
    "chunked": in_chunks(BODY),
    "interim": b"HTTP/1.1 100 Continue\r\nSet-Cookie: early\r\n\r\n" + with_length(BODY),
    "gzip": in_chunks(gzip.compress(BODY), GZIP),
    "gzip members": with_length(gzip.compress(BODY[:5]) + gzip.compress(BODY[5:]), GZIP),
    "zstd": in_chunks(zstd.compress(BODY), ZSTD),
    "zstd frames": with_length(zstd.compress(BODY[:5]) + zstd.compress(b"") + zstd.compress(BODY[5:]), ZSTD),
    "deflate": with_length(zlib.compress(BODY), DEFLATE),
    "bare deflate": with_length(zlib.compress(BODY, wbits=-15), DEFLATE),
}


def every_cut(wire):
    yield from ((wire[:cut], wire[cut:]) for cut in range(len(wire) + 1))
    yield [bytes([byte]) for byte in wire]


def fed(parser, reads):
    return [each for read in reads for each in parser.feed(read)]


def pieces_of(parser, reads):
    for read in reads:
        yield parser.feed(read)
        while parser.backlog:
            assert not parser.complete
            yield parser.feed(b"")


def test_events_do_not_depend_on_where_a_read_ends():
    expected = [(b"message", b"first"), (b"endpoint", b"/a"), (b"message", '{"a":\n\n "\u2028é"}'.encode())]
    for reads in every_cut(EVENTS):
        parser = SseParser(100)
        assert (fed(parser, reads), parser.last_id, parser.retry_s) == (expected, b"7", 0.25)


@seeded
@given(
    st.lists(st.lists(st.text("a :é\u2028", min_size=1, max_size=4), min_size=1, max_size=3), max_size=3),
    st.sampled_from(["\n", "\r", "\r\n"]),
)
def test_any_events_survive_any_line_ending_and_any_cut(events, end):
    wire = "".join("".join(f"data: {line}{end}" for line in lines) + end for lines in events).encode()
    for reads in every_cut(wire):
        assert fed(SseParser(100), reads) == [(b"message", "\n".join(lines).encode()) for lines in events]


@seeded
@given(st.lists(st.sampled_from([b"\n", b"\r", b"a", b"bcd"]), max_size=20).map(b"".join), st.integers(1, 12))
def test_lines_and_their_limit_do_not_depend_on_where_a_read_ends(wire, limit):
    lines = wire.split(b"\n")
    for reads in every_cut(wire):
        if max(map(len, lines)) > limit:
            with pytest.raises(Failure, match="too_large"):
                fed(LineSplitter(limit), reads)
        else:
            assert fed(LineSplitter(limit), reads) == lines[:-1]


def test_an_event_may_be_as_large_as_the_limit_and_no_larger():
    for reads in every_cut(b"data: 1234\ndata: 6789\n\n"):
        assert fed(SseParser(9), reads) == [(b"message", b"1234\n6789")]
        with pytest.raises(Failure, match="too_large"):
            fed(SseParser(8), reads)


@pytest.mark.parametrize("wire", REPLIES.values(), ids=REPLIES)
def test_replies_on_one_connection_do_not_depend_on_where_a_read_ends(wire):
    parser = ReplyParser()
    for reads in every_cut(wire):
        parser.expect_reply()
        assert b"".join(pieces_of(parser, reads)) == BODY
        assert (parser.status, parser.complete, parser.keep_alive) == (200, True, True)
        assert parser.headers[b"set-cookie"] == b"a=1\nb=2"


@pytest.mark.parametrize("size", [MAX_PIECE_BYTES, MAX_PIECE_BYTES + 1, 3 * MAX_PIECE_BYTES])
@pytest.mark.parametrize(("compress", "header"), [(gzip.compress, GZIP), (zstd.compress, ZSTD)], ids=["gzip", "zstd"])
def test_a_highly_compressed_body_comes_whole_in_bounded_pieces(size, compress, header):
    for reads in every_cut(with_length(compress(bytes(size)), header)):
        parser = ReplyParser()
        sizes = list(map(len, pieces_of(parser, reads)))
        assert (sum(sizes), parser.complete) == (size, True)
        assert max(sizes) <= MAX_PIECE_BYTES


def test_zstd_may_not_ask_for_a_larger_window_than_http_allows():
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 27})
    with pytest.raises(Failure, match="cannot decode Content-Encoding zstd"):
        ReplyParser().feed(with_length(packer.compress(BODY) + packer.flush(), ZSTD))


def test_bytes_after_a_reply_cost_the_connection_but_not_the_reply():
    parser = ReplyParser()
    assert parser.feed(with_length(BODY) + with_length(b"more")) == BODY
    assert (parser.complete, parser.keep_alive) == (True, False)


def mutated(wire, chance):
    wire = bytearray(wire)
    for _ in range(chance.randint(1, 4)):
        start, source = chance.randrange(len(wire) + 1), chance.randrange(len(wire) + 1)
        new = (b"", chance.randbytes(2), wire[source : source + 30], b"\r\n", b"9" * 30, b"\0", b"-1")
        wire[start : start + chance.choice((0, 1, 1, 8))] = chance.choice(new)
    return bytes(wire)


def test_no_damage_to_the_input_raises_anything_but_failure():
    chance, wires, read_to_the_end = random.Random(0), [*REPLIES.values(), in_chunks(EVENTS)], 0
    for _ in range(10_000):
        wire, events = mutated(chance.choice(wires), chance), mutated(EVENTS, chance)
        cut = chance.randrange(len(wire) + 1)
        with suppress(Failure):
            fed(SseParser(200), pieces_of(ReplyParser(), (wire[:cut], wire[cut:])))
            read_to_the_end += 1
        with suppress(Failure):
            fed(SseParser(20), (events[:cut], events[cut:]))
    assert 1000 < read_to_the_end < 9000
