"""Several questions for Redis, sent as one script when the first answer is wanted.

A question that fails there is asked again by itself. It then raises Redis's own error, and a user
with no right to scripts still gets its answers. So ask only what is safe to repeat.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from redis import Redis

from .connect import lua, run_script, run_source
from .outages import is_error_reply

_SCRIPTS = ("read_orders", "wait_lists")

Answer = Callable[[], Any]


class Batch:
    def __init__(self, client: Redis) -> None:
        self.client = client
        self._unsent: list[list[object]] = []
        self._replies: list[object] = []

    def ask(self, *words: object) -> Answer:
        place = self._add("", (), words)
        return lambda: self._answers([place], lambda: [self._alone(words)])[0]

    def ask_all(self, commands: Sequence[Sequence[object]]) -> Answer:
        """Its answer is a list."""
        places = [self._add("", (), words) for words in commands]
        return partial(self._answers, places, partial(self._pipelined, commands))

    def ask_script(self, name: str, keys: Sequence[str], *arguments: object) -> Answer:
        place, run = self._add(name, keys, arguments), partial(run_script, self.client, name, keys)
        return lambda: self._answers([place], lambda: [run(*arguments)])[0]

    def _add(self, script: str, keys: Sequence[str], arguments: Sequence[object]) -> int:
        self._unsent.append([script, len(keys), len(keys) + len(arguments), *keys, *arguments])
        return len(self._replies) + len(self._unsent) - 1

    def _answers(self, places: list[int], ask_again: Callable[[], list[Any]]) -> list[Any]:
        if places and places[-1] >= len(self._replies):
            self._send()
        replies = [self._replies[place] for place in places]
        return ask_again() if any(isinstance(it, Exception) for it in replies) else replies

    def _send(self) -> None:
        words = [word for question in self._unsent for word in question]
        try:
            self._replies += run_source(self.client, _source(), [], *words)
        except Exception as error:
            if not is_error_reply(error):
                raise
            self._replies += [error] * len(self._unsent)
        self._unsent.clear()

    def _alone(self, words: Sequence[object]) -> object:
        """Not in a pipeline, which would keep its connection to a server that is a replica now."""
        return self.client.execute_command(*words)  # type: ignore[no-untyped-call]

    def _pipelined(self, commands: Sequence[Sequence[object]]) -> list[Any]:
        pipeline = self.client.pipeline(transaction=False)
        for words in commands:
            pipeline.execute_command(*words)  # type: ignore[no-untyped-call]
        return pipeline.execute()


@cache
def _source() -> str:
    scripts = (f"{name} = function(KEYS, ARGV)\n{lua(name)}end,\n" for name in _SCRIPTS)
    return f"{lua('common')}local scripts = {{\n{''.join(scripts)}}}\n{lua('batch')}"
