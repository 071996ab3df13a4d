"""Builds and runs sink.c."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trustme

HERE = Path(__file__).parent
LOADGEN = str(Path(sys.executable).with_name("loadgen"))


@dataclass
class Sink:
    target: dict[str, Any]
    """As a plan writes it."""
    count_file: Path
    process: subprocess.Popen[str] | None

    def calls(self) -> int:
        return int.from_bytes(self.count_file.read_bytes(), sys.byteorder)


@contextmanager
def sink(
    folder: Path, mode: str, size: int = 16, era: str = "handshake", *, tls: bool = False, core: int | None = None
) -> Iterator[Sink]:
    program, count_file = folder / "sink", folder / f"{mode}.count"
    if not program.exists():
        subprocess.run(["cc", "-O2", "-o", program, HERE / "sink.c", "-lssl", "-lcrypto"], check=True)
    count_file.write_bytes(bytes(8))
    command = [str(program), str(count_file), mode, str(size), era]
    if core is not None:
        command = ["taskset", "-c", str(core), *command]
    if mode == "stdio":
        yield Sink({"command": command}, count_file, None)
        return
    trust = {}
    if tls:
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        command.append(str(folder / "server.pem"))
        trust = {"ca_file": str(folder / "ca.pem")}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            yield Sink({"url": process.stdout.readline().strip(), **trust}, count_file, process)
        finally:
            process.kill()
