"""What every benchmark needs: a world to run in, and a way to state a figure."""

import math
import os
import statistics
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from stalldog.cli.demo.servers import PostgresServer
from support.engine import PrivateEngine, find_engine
from support.net import reserve_port
from support.stack import Stack

ROOT = Path(__file__).parent.parent
IMAGE = "stalldog-bench:local"


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="stalldog-") as folder:
        os.chmod(folder, 0o711)
        yield Path(folder)


@contextmanager
def local_stack(timings: dict[str, str] | None = None) -> Iterator[Any]:
    """Private servers on loopback. The timings are the defaults unless others are given."""
    with scratch() as folder, ExitStack() as cleanup:

        @cache
        def get_postgres() -> PostgresServer:
            server = PostgresServer(folder / "postgres", reserve_port())
            cleanup.callback(server.stop)
            server.start()
            return server

        with Stack(folder, get_postgres, timings or {}) as stack:
            yield stack


@contextmanager
def docker_engine() -> Iterator[Any]:
    """An engine that has `IMAGE`, freshly built."""
    kept = os.environ.get("STALLDOG_TEST_ENGINE")
    with scratch() as folder:
        engine = find_engine(kept or folder / "engine")
        try:
            engine.add_base_images()
            engine.build_image(IMAGE)
            yield engine
        finally:
            if isinstance(engine, PrivateEngine) and not kept:
                engine.remove()


def summary(values: Sequence[float], unit: str = "s", digits: int = 1) -> str:
    """The median, and the range."""
    low, middle, high = min(values), statistics.median(values), max(values)
    return f"{middle:,.{digits}f} {unit} ({low:,.{digits}f} to {high:,.{digits}f})"


def p99(values: Sequence[float]) -> float:
    """By nearest rank, so of fewer than 100 values it is the worst."""
    return sorted(values)[math.ceil(0.99 * len(values)) - 1]


def cpu_used_s(pid: int) -> float:
    """User and system time so far, with that of the children which have ended."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return sum(map(int, fields[11:15])) / os.sysconf("SC_CLK_TCK")


def resident_mib(pid: int) -> float:
    pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20
