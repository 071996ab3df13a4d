"""The commits that the `commit` tool has made. With a file they outlive the process, and several may share them."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import msgspec

from loadgen.errors import CannotStart

MAX_COMMITS = 100_000
_MAX_LINE_BYTES = 8192


class Commit(msgspec.Struct, forbid_unknown_fields=True):
    sequence: int
    value: str
    idempotency_key: str | None


class Journal:
    def __init__(self, path: Path | None) -> None:
        self._shared = path is not None
        self._commits: list[Commit] = []
        self._by_key: dict[str, Commit] = {}
        self._read_bytes = 0
        try:
            self._file: BinaryIO = path.open("a+b") if path else BytesIO()
            self.commits()
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise CannotStart(f"cannot use {path} as a journal: {error}") from error

    def commits(self) -> list[Commit]:
        with self._up_to_date():
            return self._commits

    def commit(self, value: str, key: str | None) -> tuple[Commit, bool]:
        """The commit, and whether its key had made it already."""
        with self._up_to_date():
            if key is not None and (earlier := self._by_key.get(key)):
                if earlier.value != value:
                    raise ValueError("this idempotency_key has committed another value")
                return earlier, True
            if len(self._commits) >= MAX_COMMITS:
                raise ValueError(f"the journal is full at {MAX_COMMITS} commits")
            commit = Commit(len(self._commits) + 1, value, key)
            self._file.write(msgspec.json.encode(commit) + b"\n")
            self._file.flush()
            return commit, False

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        self._lock(fcntl.LOCK_EX)
        try:
            self._file.seek(self._read_bytes)
            while line := self._file.readline(_MAX_LINE_BYTES):
                commit = msgspec.json.decode(line, type=Commit)
                self._commits.append(commit)
                if commit.idempotency_key is not None:
                    self._by_key[commit.idempotency_key] = commit
                self._read_bytes += len(line)
            yield
        finally:
            self._lock(fcntl.LOCK_UN)

    def _lock(self, operation: int) -> None:
        if self._shared:
            fcntl.flock(self._file, operation)
