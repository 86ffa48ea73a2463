"""What the command line asks of every section."""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, TypeVar

from .common import docker_engine

T = TypeVar("T")


class Plan(ExitStack):
    def __init__(self, runs: int, smoke: bool, peer_image: str | None) -> None:
        super().__init__()
        self.runs = runs
        self.smoke = smoke
        self.scale = 1 / 6 if smoke else 1
        """Shortens the faults and the baseline's timings. A smoke run takes ours from the tests."""
        self.peer_image = peer_image
        self.baseline = peer_image or "stand-in healer"
        self.unfinished: list[str] = []

    @contextmanager
    def carrying_on(self, what: str) -> Iterator[None]:
        """A part that fails will fail the command, but the others are still worth their time."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.unfinished.append(what)

    @cached_property
    def engine(self) -> Any:
        """Built for the first section that needs it, and kept for the rest."""
        engine = self.enter_context(docker_engine())
        if self.peer_image and not engine.client.images.list(self.peer_image):
            engine.run("docker", "pull", self.peer_image)
        return engine

    def in_turn(self, contenders: Mapping[str, Callable[[], T]]) -> dict[str, list[T]]:
        """A, B, A, B: whatever else the machine does falls on all of them alike."""
        values: dict[str, list[T]] = {name: [] for name in contenders}
        for _ in range(self.runs):
            for name, measure in contenders.items():
                values[name].append(measure())
        return values
