"""The running watchdog's state, as a command sees it."""

from stalldog_worker.text import span

from ..config import Config
from ..decide.policy import Policy
from ..store import records
from ..store.database import Database

_PATIENCE_S = 5.0


class State:
    """Reading creates nothing, so a mistyped folder is not mistaken for an empty one later."""

    def __init__(self, config: Config) -> None:
        self.database = database = Database(config.state, patience_s=_PATIENCE_S)
        exists = database.path.exists()
        self.status = records.read_status(database) if exists else None
        self.services = records.read_services(database) if exists else []
        self.policy = Policy(
            configured=self.status.configured_mode if self.status else config.mode,
            configured_for=(self.status or config).service_modes,
            changes=records.read_policy_changes(database) if exists else (),
        )
        self.now = database.clock()
        self.running = (
            self.status is not None
            and self.now - self.status.at < 3 * self.status.interval_s + 5
            and database.read("SELECT holder FROM lease") != [(None,)]
        )

    @property
    def absence(self) -> str | None:
        """If no watchdog is running on this state, a sentence that says so."""
        folder = self.database.path.parent
        if self.status is None:
            return f"no watchdog has run with its state in {folder}; is WATCHDOG_STATE the same?"
        if not self.running:
            ago = span(self.now - self.status.at)
            return f"no watchdog is running on {folder}; the last round was {ago} ago"
        return None
