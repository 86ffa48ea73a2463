"""A test alert, worded and sent as a real one is, but once and without the outbox."""

import asyncio
import socket
from collections.abc import Sequence

from ..decide.alerts.incidents import Alert, Incident
from ..decide.facts import Contact
from ..store.clock import Clock
from .http import PartlyDelivered, Undelivered, any_error_as_undelivered
from .notice import notice_of
from .receivers import Alertmanager, Receiver


async def try_out(receivers: Sequence[Receiver], cli: str) -> list[str | None]:
    """For each receiver, what went wrong."""
    return await asyncio.gather(*(_try(receiver, cli) for receiver in receivers))


async def _try(receiver: Receiver, cli: str) -> str | None:
    clock = Clock()
    incident = Incident(
        key="test",
        kind="test",
        severity=receiver.least,
        reason="test",
        text=f"This is a test of the watchdog's alerts, from {socket.gethostname()}.",
        all_clear="The test is over.",
        opened_at=clock(),
    )
    alerts = [Alert("firing", clock(), incident.text, incident)]
    # Alertmanager waits before it passes an alert on, and drops one that is resolved by then.
    if not isinstance(receiver, Alertmanager):
        alerts.append(Alert("resolved", clock(), incident.all_clear, incident))
    problem = None
    for alert in alerts:
        try:
            with any_error_as_undelivered():
                await receiver.send(receiver.body(notice_of(alert, clock, Contact(cli=cli))))
        except PartlyDelivered as error:  # The targets that have the alert need its all-clear.
            problem = str(error)
        except Undelivered as error:
            return str(error)
    return problem
