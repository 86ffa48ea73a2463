"""A state that is damaged, emptied, from a newer release, or full."""

import json
import sqlite3
import time
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from stalldog.decide.policy import Change, Policy, in_force
from stalldog.store import unsaved
from stalldog.store.database import Database
from stalldog.store.policy import StoredPolicy, write_change
from stalldog.store.recorder import Recorder
from stalldog.store.retention import forget_before
from stalldog_agent.values import Mode
from support.night import Night
from support.standins import StubReplica
from support.waiting import eventually


def sql(stack, statement):
    with (
        closing(sqlite3.connect(stack.folder / "state/state.db", timeout=30)) as database,
        database,
    ):
        return database.execute(statement).fetchall()


def damage_alerts(stack, count):
    eventually(lambda: len(stack.inbox.find("firing", "state_damaged")) >= count)
    return stack.inbox.find("firing", "state_damaged")


def test_a_damaged_snapshot_is_set_aside_and_no_alert_is_left_open_for_ever(stack):
    replica = stack.closing(StubReplica("worker-1"))
    replica.stall()
    watchdog = stack.watchdog(watching=[replica], WATCHDOG_REDIS=None)
    [stall] = eventually(lambda: stack.inbox.find("firing", "replica_stalled"))
    watchdog.stop()
    sql(stack, "UPDATE snapshots SET body = substr(body, 1, 40), at = 'zz'")
    sql(stack, "DELETE FROM lease")

    for command in "status", "doctor", "incidents":
        done = stack.cli(command)
        assert done.returncode == 1
        assert "is damaged, or is from a newer release" in done.stdout + done.stderr
        assert "Traceback" not in done.stderr
    assert stack.cli("policy", "set", "restart").returncode == 0

    watchdog = stack.watchdog(watching=[replica], WATCHDOG_REDIS=None)
    [alert] = damage_alerts(stack, 1)
    assert "The snapshot 'memory' in " in alert["text"]
    assert sql(stack, "SELECT length(body) FROM snapshots WHERE name = 'damaged memory'") == [(40,)]
    [ended] = eventually(lambda: stack.inbox.find("resolved", "replica_stalled"))
    assert ended["incident"] == stall["incident"]
    assert "was lost with a damaged state" in ended["text"]
    eventually(lambda: len(stack.inbox.find("firing", "replica_stalled")) == 2)
    assert watchdog.replicas["worker-1"].mode == "restart"

    sql(stack, "UPDATE incidents SET body = '{'")
    assert "Its stored record is damaged" in stack.cli("incidents", stall["incident"]).stdout


def test_a_verdict_of_a_newer_release_costs_the_memory_and_not_the_budget(tmp_path):
    night = Night(tmp_path, "a", ago_s=300, budget="1")
    night.fleet[0].parked = True
    night.run(60)
    with night.database.write() as connection:
        connection.execute("""UPDATE snapshots SET body = replace(body, '"idle"', '"dozing"')""")

    night.recorder = Recorder(night.database, night.lease, 1e9)
    night.memory, night.more["damage"] = night.recorder.recall(), night.recorder.damage
    night.fleet[0].parked = True
    night.run(60)

    assert "'dozing'" in night.fired[1].text
    assert [it.kind for it in night.fired[1:]] == ["state_damaged", "replica_stalled", "gave_up"]


def test_the_policy_outlasts_an_emptied_state_and_an_unknown_mode_heals_nothing(stack):
    replica = stack.closing(StubReplica("worker-1"))
    path, options = stack.folder / "state/state.db", {"watching": [replica], "WATCHDOG_REDIS": None}
    watchdog = stack.watchdog("--mode", "restart", **options)
    eventually(lambda: watchdog.sees_well(1) and (stack.folder / "state/policy.json").exists())
    stack.cli("policy", "set", "alert-only", "--reason", "a migration")
    watchdog.database.close()

    def the_policy_stands():
        default = json.loads(stack.cli("policy", "show", "--json").stdout)["default"]
        return (default["mode"], default["reason"]) == ("alert-only", "a migration")

    path.write_bytes(b"")
    [alert] = damage_alerts(stack, 1)
    assert "The policy has been put back: alert-only for all services." in alert["text"]
    assert the_policy_stands()

    stack.cli("policy", "set", "auto")
    eventually(lambda: watchdog.replicas["worker-1"].mode == "auto")
    watchdog.stop()
    watchdog.database.close()
    stack.cli("policy", "set", "alert-only", "--reason", "a migration")
    path.write_bytes(b"")
    assert "has been emptied" in stack.cli("status").stderr
    watchdog = stack.watchdog("--mode", "restart", **options)
    assert "has been emptied or deleted" in damage_alerts(stack, 2)[1]["text"]
    assert the_policy_stands()

    stack.cli("policy", "set", "restart")
    eventually(lambda: watchdog.replicas["worker-1"].mode == "restart")
    newer = "INSERT INTO policy_changes (verb, mode, at, who, why) SELECT {}, max(at), '', ''"
    for words in "'set', 'gentle'", "'snooze', NULL":
        sql(stack, newer.format(words) + " FROM policy_changes")
    texts = [it["text"] for it in damage_alerts(stack, 4)[2:]]
    assert '("set gentle") is damaged, or is from a newer release' in texts[0]
    assert '("snooze")' in texts[1]
    assert watchdog.replicas["worker-1"].mode == "alert-only"
    stack.cli("policy", "clear")
    stack.cli("policy", "reset")
    eventually(lambda: len(stack.inbox.find("resolved", "state_damaged")) == 2)


SERVICES = (None, "a", "b")
COMMANDS = st.tuples(
    st.sampled_from(["set", "set", "clear", "reset"]),
    st.sampled_from(SERVICES),
    st.sampled_from(Mode),
    st.sampled_from([None, 1, 5, 20]),
)


@given(st.lists(COMMANDS, max_size=12))
def test_the_changes_that_are_kept_give_the_same_modes_as_all_of_them(commands):
    changes = [
        Change(verb=verb, service=service, at=at, mode=mode, until=for_s and at + for_s)
        if verb == "set"
        else Change(verb=verb, service=service, at=at)
        for at, (verb, service, mode, for_s) in enumerate(commands)
    ]
    whole = Policy(changes=tuple(changes))
    kept = replace(whole, changes=in_force(changes, len(changes)))
    for service in SERVICES:
        assert kept.reset_at(service) == whole.reset_at(service)
        for now in range(len(changes), 35):
            assert kept.layers(now, service)[0] == whole.layers(now, service)[0]


def test_old_changes_of_policy_are_forgotten_and_none_is_read_twice(tmp_path, monkeypatch):
    database, now = Database(tmp_path, patience_s=1), time.time()
    lasting = Change(verb="set", service="a", mode=Mode.AUTO, at=now - 9000)
    with database.write() as connection:
        write_change(connection, lasting)
        for at in (now - ago_s for ago_s in range(8000, 0, -100)):
            write_change(connection, Change(verb="set", service=None, mode=Mode.AUTO, at=at))
            write_change(connection, Change(verb="clear", service=None, at=at))
        assert forget_before(connection, now - 250, now)
    assert database.read("SELECT count(*) FROM policy_changes") == [(5,)]

    policy = StoredPolicy(database)
    policy.refresh()
    assert policy.changes == (lasting,)
    rows, read = [], database.read
    monkeypatch.setattr(database, "read", lambda *query: rows.extend(read(*query)) or read(*query))
    policy.refresh()
    assert len(rows) == 1


def test_what_waits_for_a_full_disk_is_bounded_and_the_loss_is_told(tmp_path, monkeypatch):
    monkeypatch.setattr(unsaved, "MOST_KEPT", 3)
    night = Night(tmp_path, "a", ago_s=1000)
    night.down = {"postgres"}
    night.run(30)
    with pytest.MonkeyPatch.context() as full:
        full.setattr(night, "record", night.recorder.keep_unsaved)
        for down in [set(), {"redis"}] * 11:
            night.down = down
            night.run(30)
    night.run(2)

    stored = night.database.read(
        "SELECT key, resolved_at IS NULL FROM incidents ORDER BY opened_at"
    )
    ended, still_open = ("dependency:redis", 0), ("dependency:redis", 1)
    assert stored == [("dependency:postgres", 0), ended, ended, ended, still_open]
    assert "The history lacks the oldest 7 " in night.recorder.damage["unsaved"]
