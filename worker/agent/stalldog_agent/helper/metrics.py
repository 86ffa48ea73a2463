"""A health document as Prometheus text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Optional

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Row = Mapping[str, Any]
Sample = tuple[Mapping[str, str], Optional[float]]
"""The labels that are its own, and its value."""

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_CONSUMER_METRICS = (
    ("running", "consumer_running", "1 while the fetch loop exists."),
    ("paused", "consumer_paused", "1 while it does not fetch on purpose."),
    ("concurrency", "concurrency", "Slots now allowed."),
    ("in_flight", "jobs_in_flight", "Handlers running."),
    ("overdue", "jobs_overdue", "Jobs still running long past their timeout."),
    ("last_job_taken_age_s", "last_job_taken_age_seconds", "Since this process took a job."),
    ("fetch_silence_s", "fetch_silence_seconds", "With a free slot and no reply from the queue."),
    ("fetch_every_s", "fetch_every_seconds", "The longest silence that is normal."),
    ("jobs_taken", "jobs_taken_total", "By this process."),
)
_WAIT_LIST_METRICS = (
    ("waiting", "jobs_waiting", "Jobs in the shared wait list."),
    ("oldest_age_s", "oldest_waiting_age_seconds", "How long the oldest of them has waited."),
)


def render(document: Row) -> str:
    identity = {"service": document["replica"]["service"], "replica": document["replica"]["id"]}
    lines = []
    for suffix, help, samples in _families(document):
        name = f"stalldog_worker_{suffix}"
        lines.append(f"# HELP {name} {help}\n")
        lines.append(f"# TYPE {name} {'counter' if name.endswith('_total') else 'gauge'}\n")
        for own, value in samples:
            labels = sorted({**identity, **own}.items())
            text = ",".join(f'{label}="{word.translate(_ESCAPES)}"' for label, word in labels)
            if value is not None:
                lines.append(f"{name}{{{text}}} {float(value)}\n")
    return "".join(lines)


def _families(document: Row) -> Iterator[tuple[str, str, list[Sample]]]:
    replica, local, shared = document["replica"], document["local"], document["shared"]
    state = {"phase": replica["phase"], "mode": replica.get("mode") or ""}
    yield "info", "The phase and the mode in force.", [(state, 1)]
    yield "healthy", "1 unless the process has a fault of its own.", [({}, local["ok"])]
    yield "uptime_seconds", "Since the process started.", [({}, replica["uptime_s"])]
    yield (
        "dependency_up",
        "1 while this process reaches the dependency.",
        [({"dependency": name}, word["ok"]) for name, word in shared["dependencies"].items()],
    )
    for metrics, rows in (
        (_CONSUMER_METRICS, local["consumers"]),
        (_WAIT_LIST_METRICS, shared["wait_lists"]),
    ):
        for field, name, help in metrics:
            yield name, help, [({"queue": queue}, row.get(field)) for queue, row in _labelled(rows)]


def _labelled(rows: Iterable[Row]) -> Iterator[tuple[str, Row]]:
    """Prometheus refuses two series with the same labels, so a second loop is `QUEUE#2`."""
    taken = set()
    for row in rows:
        label, number = row["queue"], 1
        while label in taken:
            number += 1
            label = f"{row['queue']}#{number}"
        taken.add(label)
        yield label, row
