"""All that the rest of `jobs` knows of an `App`."""

from typing import Unpack

from stalldog_agent.values import ConfigError, Duration, as_count, as_name, as_seconds, setting

from .catalog import Catalog
from .foreground import Foreground
from .task import Keep, Options, TaskOptions

_KEEP_COMPLETED = Keep(age="1d", count=10_000)
_KEEP_FAILED = Keep(age="30d", count=10_000)


class AppConfig:
    def __init__(
        self,
        *,
        concurrency: int = 10,
        prefix: str = "bull",
        foreground: Foreground | None = None,
        keep_completed: Keep = _KEEP_COMPLETED,
        keep_failed: Keep = _KEEP_FAILED,
        max_payload: int = 2**20,
        patience: Duration = "10s",
        **defaults: Unpack[Options],
    ) -> None:
        self.concurrency = setting("concurrency", as_count, concurrency)
        self.prefix = setting("prefix", as_name, prefix)
        if not isinstance(foreground, Foreground | None):
            raise ConfigError(f"foreground: cannot use {foreground!r}: write Foreground(pool=6)")
        self.foreground = foreground
        self.keep = {}
        for state, keep in (("completed", keep_completed), ("failed", keep_failed)):
            if not isinstance(keep, Keep):
                raise ConfigError(f'keep_{state}: cannot use {keep!r}: write Keep("1d", 1000)')
            self.keep[state] = keep.bounds(f"keep_{state}")
        self.max_payload = setting("max_payload", as_count, max_payload)
        self.patience_s = setting("patience", as_seconds, patience)
        self.catalog = Catalog()
        TaskOptions.of(defaults)
        self._defaults = defaults

    def ceiling(self, queue: str, limit: int = 0) -> int:
        """A queue's slots in each process, given the limit that an operator has set, if any."""
        if self.catalog.lanes[queue] == "sequential":
            return 1
        return limit or self.catalog.concurrency.get(queue, self.concurrency)
