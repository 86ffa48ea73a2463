"""Writes the history that the report, the page and the counters read. No decision reads it."""

from sqlite3 import Connection
from typing import NamedTuple

from msgspec.structs import astuple

from stalldog_agent.local_fault import excess_silence_s
from stalldog_agent.text import clean

from ..decide.alerts.incidents import Incident, cure_of
from ..decide.healing.heals import Outcome
from ..decide.healing.news import news_of
from ..decide.round import Decision
from ..decide.verdicts.doubts import DOUBTS
from ..decide.verdicts.rules import Diagnosis
from ..decide.verdicts.survey import lateness
from ..decide.verdicts.tracks import FAULTS, WELL, Verdict
from ..status import Status
from .database import LAST_ROUND
from .retention import forget_before

STUCK_AT = "stuck at "
"""Begins the steps that the report groups."""
UNWATCHED = "unwatched"
"""The key and the state of a spell in which no round was recorded."""
_TIDY_EVERY_S = 3600.0


class _Spell(NamedTuple):
    id: int | None
    state: str
    began_at: float
    mark: str | None
    name: str


class History:
    def __init__(self, retention_s: float) -> None:
        self._retention_s = retention_s
        self._tidy_at = 0.0
        self._written_at: float | None = None
        self._spells: dict[str, _Spell] = {}
        self._refusals: dict[str, str] = {}

    def write(self, connection: Connection, decision: Decision, status: Status) -> None:
        """Part of the round's transaction: after its alerts, and before its snapshots."""
        now = status.at
        (last_round_at,) = connection.execute(LAST_ROUND).fetchone()
        if last_round_at != self._written_at:  # We have just taken over, or a write has failed.
            self._resume(connection, last_round_at)
        self._written_at = now
        if last_round_at and lateness(last_round_at, now, status.interval_s):
            connection.execute(
                "INSERT INTO spells (key, name, state, text, began_at, ended_at)"
                " VALUES (?1, '', ?1, '', ?2, ?3)",
                [UNWATCHED, last_round_at, now],
            )
        self._write_alerts(connection, decision, last_round_at)
        self._write_spells(connection, decision, status)
        self._write_steps(connection, decision, now)
        if now >= self._tidy_at and forget_before(connection, now - self._retention_s, now):
            self._tidy_at = now + min(_TIDY_EVERY_S, self._retention_s / 4)

    def _resume(self, connection: Connection, last_round_at: float | None) -> None:
        """A fault or a hold goes on, so that it is not begun and counted twice."""
        lasting = ", ".join(f"'{verdict}'" for verdict in (*FAULTS, Verdict.HELD))
        end = f"UPDATE spells SET ended_at = ? WHERE ended_at IS NULL AND state NOT IN ({lasting})"
        connection.execute(end, [last_round_at])
        query = "SELECT key, id, state, began_at, mark, name FROM spells WHERE ended_at IS NULL"
        self._spells = {key: _Spell(*rest) for key, *rest in connection.execute(query)}

    def _write_alerts(
        self, connection: Connection, decision: Decision, last_round_at: float | None
    ) -> None:
        for alert in decision.alerts:
            incident, (topic, _, key) = alert.incident, alert.incident.key.partition(":")
            diagnosis, which = decision.diagnoses.get(key), (incident.opened_at, incident.key)
            if alert.event == "firing":
                _count(connection, "alerts", incident.service, incident.kind)
                if (line := incident.evidence.get("line")) and _is_news(decision, incident):
                    step = alert.at, incident.service, incident.replica, STUCK_AT + line
                    connection.execute("INSERT INTO steps VALUES (?, ?, ?, ?)", step)
            if incident.reason == "watchdog_late" and alert.event == "firing" and last_round_at:
                update = "UPDATE incidents SET began_at = ?1, lasted_s = opened_at - ?1"
                connection.execute(
                    f"{update} WHERE (opened_at, key) = (?2, ?3)", [last_round_at, *which]
                )
            elif topic == "dependency" and (outage := decision.memory.outages.get(key)):
                lasted_s = None if alert.event == "firing" else outage.last_down_at - outage.since
                update = "UPDATE incidents SET began_at = ?, lasted_s = ?"
                where = "WHERE (opened_at, key) = (?, ?)"
                connection.execute(f"{update} {where}", [outage.since, lasted_s, *which])
            elif topic == "fault" and alert.event == "firing" and diagnosis:
                update = "UPDATE incidents SET began_at = ? WHERE (opened_at, key) = (?, ?)"
                connection.execute(update, [_first_sign(diagnosis), *which])
            elif topic == "fault" and alert.event == "resolved":
                well = diagnosis.track.well if diagnosis else None
                connection.execute(
                    "UPDATE incidents SET outcome = ?, lasted_s = max(?, opened_at)"
                    " - coalesce(began_at, opened_at) WHERE (opened_at, key) = (?, ?)",
                    [_outcome(decision, incident, key), well.since if well else alert.at, *which],
                )

    def _write_spells(self, connection: Connection, decision: Decision, status: Status) -> None:
        now, memory, before, spells = status.at, decision.memory, self._spells, {}

        def enter(key: str, who: tuple[str | None, str], state: str, text: str, at: float) -> bool:
            """Returns whether the state is a new one."""
            if (old := before.get(key)) and old.state == state:
                if old.name != who[1]:
                    connection.execute("UPDATE spells SET name = ? WHERE id = ?", [who[1], old.id])
                spells[key] = old._replace(name=who[1])
                return False
            if old:
                end = max(at, old.began_at)
                connection.execute("UPDATE spells SET ended_at = ? WHERE id = ?", [end, old.id])
                at = at if old.state in DOUBTS else end  # The fault began before it was suspected.
            row = connection.execute(
                "INSERT INTO spells (key, service, name, state, text, began_at)"
                " VALUES (?, ?, ?, ?, ?, ?)",
                [key, *who, state, clean(text, 300), at],
            )
            spells[key] = _Spell(row.lastrowid, state, at, None, who[1])
            return True

        def mark(key: str, mark: str) -> None:
            connection.execute("UPDATE spells SET mark = ? WHERE id = ?", [mark, spells[key].id])
            spells[key] = spells[key]._replace(mark=mark)

        doubts = {(it.service, it.replica): it.doubt for it in status.replicas}
        for key, track in memory.tracks.items():
            diagnosis, old = decision.diagnoses.get(key), before.get(key)
            if not (finding := track.ailment or (diagnosis and diagnosis.finding)):
                continue
            if old and finding.reason == "watchdog_late":  # That time has a spell of its own.
                spells[key] = old
                continue
            state, text = (
                ("well", "") if finding.verdict in WELL else (finding.verdict, finding.text)
            )
            if not track.ailment and (doubt := doubts.get((track.service, track.name))):
                state, text = doubt, finding.text
            at = track.well.since if track.well and old and old.state in FAULTS else now
            if state in FAULTS:
                at = _first_sign(diagnosis) if diagnosis else now
            if enter(key, (track.service, track.name), state, text, at) and state in FAULTS:
                _count(connection, "faults", track.service, state)
                _count(connection, "replica_faults", track.service, track.name)
                if f"fault:{key}" not in memory.incidents:
                    mark(key, "grouped")
            unmarked = state == "held" and not spells[key].mark
            if unmarked and diagnosis and _looks_broken(diagnosis, spells[key].began_at):
                mark(key, "held_back")
                _count(connection, "held_back", track.service, "")

        for name, state, detail in map(astuple, status.dependencies):
            enter(f"dependency:{name}", (None, name), state, detail or "", now)
        gone = [(now, before[key].id) for key in before.keys() - spells.keys()]
        connection.executemany("UPDATE spells SET ended_at = ? WHERE id = ?", gone)
        self._spells = spells

    def _write_steps(self, connection: Connection, decision: Decision, now: float) -> None:
        steps = []
        for heal in decision.changed_heals:
            steps.append((now, heal.service, heal.name, news_of(heal)))
            if heal.outcome:
                _count(connection, "heals", heal.service, f"{heal.method} {heal.outcome}")
        for key, refusal in decision.refusals.items():
            if self._refusals.get(key) != refusal.reason:
                replica = decision.diagnoses[key].replica
                steps.append((now, replica.service, replica.name, f"left alone: {refusal.text}"))
        self._refusals = {key: refusal.reason for key, refusal in decision.refusals.items()}
        connection.executemany("INSERT INTO steps VALUES (?, ?, ?, ?)", steps)


def _count(connection: Connection, name: str, service: str | None, label: str) -> None:
    connection.execute(
        "INSERT INTO tallies VALUES (?, ?, ?, 1)"
        " ON CONFLICT (name, service, label) DO UPDATE SET count = count + 1",
        [name, service or "", label],
    )


def _is_news(decision: Decision, incident: Incident) -> bool:
    """Is it a stall of one replica, which no earlier alert that is still open has put there?"""
    return incident.kind not in ("backlog", "fleet_stalled") and not any(
        (other.replica, other.evidence.get("line")) == (incident.replica, incident.evidence["line"])
        and other.kind != "backlog"
        and other.opened_at < incident.opened_at
        for other in decision.memory.incidents.values()
    )


def _first_sign(diagnosis: Diagnosis) -> float:
    """When the fault began, as far back as the watchdog was watching with no excuse in force."""
    case, track = diagnosis.case, diagnosis.track
    signs = [case.now, *(streak.since for streak in (track.faulty, track.silent) if streak)]
    signs += track.down_since.values()
    quiet = filter(excess_silence_s, case.consumers)
    signs += (case.checked_at - (consumer.fetch_silence_s or 0) for consumer in quiet)
    return min(case.now, max(min(signs), case.checked_at - case.clock_s))


def _looks_broken(diagnosis: Diagnosis, held_since: float) -> bool:
    """Would an ordinary health check have failed it by now, and so have had it restarted?"""
    case, timings = diagnosis.case, diagnosis.case.timings
    if case.now - held_since < (timings.failures - 1) * timings.interval_s:
        return False
    if case.track.silent or case.track.down_since or (case.health and not case.health.local.ok):
        return True
    return any(not c.running or excess_silence_s(c) > timings.stall_after_s for c in case.consumers)


def _outcome(decision: Decision, incident: Incident, key: str) -> str:
    diagnosis = decision.diagnoses.get(key)
    if incident.lost:
        return "unrecorded"
    if cure := cure_of(incident, decision.memory.heals):
        return "restarted_by_hand" if cure.asked_by else f"healed_by_{cure.method.name.lower()}"
    if key in decision.memory.tracks and decision.memory.tracks[key].ailment:
        return "grouped"
    if diagnosis is None:
        return "gone"
    if diagnosis.replica.ignored:
        return "stopped"
    answered = (incident.evidence.get("health") or {}).get(
        "replica", {}
    )  # Older ones have only this.
    boot_id = incident.evidence.get("boot_id") or answered.get("boot_id")
    health = diagnosis.case.health
    born_at = diagnosis.case.checked_at - (health.replica.uptime_s if health else 0)
    of_a_heal = any(  # It was not well in time for that heal to count as its cure.
        heal.key == key and heal.started_at <= born_at <= (heal.ended_at or 0)
        for heal in decision.memory.heals
        if heal.outcome is Outcome.FAILED
    )
    same = of_a_heal or boot_id in (None, diagnosis.track.boot_id)
    if same:
        return "recovered"
    replica = diagnosis.replica  # A restart by hand sets Docker's count of restarts back to zero.
    by_engine = replica.manager or (replica.restarts and not replica.pid)
    return "restarted_by_engine" if by_engine else "restarted_by_hand"
