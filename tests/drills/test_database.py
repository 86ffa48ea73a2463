"""Drill 34: Postgres takes no new connection, or somebody holds a lock that replicas wait for."""

import signal
import sys

import psycopg
import pytest

from support import javascript
from support.database import execute, pgbouncer, role_url, transaction
from support.stack import APPS, LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

ONE_LOCK = ["firing lock_wait", "resolved lock_wait"]
HOG = "BEGIN; LOCK TABLE inbox"


@pytest.fixture(autouse=True)
def _tables(stack):
    execute(
        stack, "CREATE TABLE inbox (id int, park bool); CREATE TABLE edits (revision int UNIQUE)"
    )


def pollers(stack, count=2, **variables):
    """Loops that only the watchdog can find a lock for, unless they are given a DATABASE_URL."""
    command = [sys.executable, APPS / "database_app.py"]
    return stack.workers(count, command=command, **variables)


def order(stack, statement):
    """worker-1 runs it, and then hangs."""
    (stack.folder / "draft").write_text(statement)
    (stack.folder / "draft").rename(stack.folder / "order-worker-1")


def role_of(url):
    return psycopg.conninfo.conninfo_to_dict(url)["user"]


def limit_connections(stack, url, most):
    execute(stack, f"ALTER ROLE {role_of(url)} CONNECTION LIMIT {most}")


def test_drill_34_a_full_server_costs_no_attempt_and_no_heal_and_kept_connections_work_on(stack):
    url = role_url(stack)
    # The watchdog's own role still gets in, so this must not pass for isolation.
    watchdog = stack.fleet("auto", app="database_app:app", replicas=1, DATABASE_URL=url)
    first = stack.enqueue("on_a_kept_connection")
    eventually(lambda: stack.state(first) == "completed")
    limit_connections(stack, url, 1)

    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert alert["kind"] == "dependency_down"
    assert "too many connections" in alert["text"]
    kept = stack.enqueue("on_a_kept_connection")
    eventually(lambda: stack.state(kept) == "completed")

    jobs = [stack.enqueue("insert") for _ in range(5)]
    eventually(lambda: "no attempt is used" in watchdog.log)
    throughout(LONGER_THAN_A_STALL_S, lambda: not stack.redis.zcard("bull:store:failed"))
    assert watchdog.log.count("no attempt is used") <= 3 * len(jobs), "it rests between tries"
    limit_connections(stack, url, -1)
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})
    eventually(lambda: stack.inbox.find("resolved", "dependency_down"))
    assert watchdog.heals == []


def test_a_job_that_is_refused_before_the_probe_has_noticed_costs_no_attempt(stack):
    url = role_url(stack)
    worker = stack.worker(app="database_app:app", DATABASE_URL=url)
    limit_connections(stack, url, 1)
    job = stack.enqueue("insert")
    eventually(lambda: "no attempt is used" in worker.log)
    assert "atm" not in stack.job(job)


def test_a_full_server_costs_a_javascript_job_no_attempt(stack):
    url = role_url(stack)
    worker = javascript.replica(stack, DATABASE_URL=url)
    limit_connections(stack, url, 0)
    eventually(lambda: worker.health["shared"]["dependencies"]["postgres"]["refusing"])
    fine, (refused,) = stack.enqueue("wait"), stack.enqueue_edits(1)
    eventually(lambda: stack.state(fine) == "completed" and "no attempt is used" in worker.log)
    limit_connections(stack, url, -1)
    eventually(lambda: stack.state(refused) == "completed")


def test_no_probe_holds_up_the_shutdown_of_postgres(stack):
    stack.fleet("auto", app="database_app:app")
    server = stack.postgres_server
    server.process.send_signal(signal.SIGTERM)  # It now waits for every session to end.
    jobs = [stack.enqueue("insert") for _ in range(3)]
    try:
        eventually(lambda: server.process.poll() is not None)
    finally:
        server.stop()
    server.start()
    eventually(lambda: {stack.state(job) for job in jobs} == {"completed"})


@pytest.mark.parametrize("seen_by", ["the replicas", "the watchdog", "a pooler", "node"])
def test_drill_34_replicas_behind_a_migrations_lock_are_held_and_the_lock_is_named(stack, seen_by):
    url, flags = stack.database_url, ["--postgres", stack.database_url]
    if seen_by == "node":
        workers = [javascript.replica(stack, FLAGS="loop", DATABASE_URL=url)]
    elif seen_by == "the watchdog":
        workers = pollers(stack, APP_DATABASE_URL=url)
    else:
        workers = pollers(stack, DATABASE_URL=pgbouncer(stack) if seen_by == "a pooler" else url)
        flags = []
    watchdog = stack.watchdog("--mode", "auto", *flags, watching=workers)
    eventually(lambda: watchdog.sees_well(len(workers)))
    migration = transaction(stack, "ALTER TABLE inbox ADD note text")

    (alert,) = eventually(lambda: stack.inbox.alerts)
    holder = (
        f"Postgres process {migration.info.backend_pid} (migrate, postgres, idle in transaction)"
    )
    assert f"a lock on the table inbox, held up by {holder}" in alert["text"]
    assert ("may be waiting" in alert["text"]) == (seen_by == "a pooler")
    eventually(lambda: {it.reason for it in watchdog.replicas.values()} == {"lock_wait"})
    throughout(LONGER_THAN_A_STALL_S, lambda: set(watchdog.verdicts.values()) == {"held"})
    migration.commit()
    eventually(lambda: stack.inbox.story() == ONE_LOCK and watchdog.sees_well(len(workers)))
    assert watchdog.heals == []


@pytest.mark.parametrize("app_connects", [pgbouncer, role_url])
def test_a_probe_that_cannot_see_the_apps_sessions_does_not_vouch_for_them(stack, app_connects):
    urls = {"APP_DATABASE_URL": app_connects(stack), "DATABASE_URL": role_url(stack)}
    (worker,) = pollers(stack, 1, WATCHDOG_MODE="self-exit", **urls)
    transaction(stack, "LOCK TABLE inbox")
    throughout(LONGER_THAN_A_STALL_S + 1, lambda: worker.health["status"] == "healthy")
    assert not worker.health["shared"]["dependencies"]["postgres"]["lock"]["certain"]


def test_busy_jobs_that_may_be_waiting_for_a_table_are_not_passed_over_in_silence(stack):
    stack.fleet("auto", app="database_app:app", replicas=1, DATABASE_URL=pgbouncer(stack))
    transaction(stack, "LOCK TABLE inbox")
    stack.enqueue("take_turns")
    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert alert["text"].startswith("Work may be waiting for a lock on the table inbox")


def test_a_login_refused_to_a_javascript_check_isolates_nobody_and_stops_no_new_process(stack):
    url = role_url(stack)
    worker = javascript.replica(stack, DATABASE_URL=url)
    watchdog = stack.watchdog("--mode", "auto", "--postgres", stack.database_url, watching=[worker])
    eventually(lambda: watchdog.sees_well(1))
    execute(stack, f"ALTER ROLE {role_of(url)} NOLOGIN")
    (alert,) = eventually(lambda: stack.inbox.alerts)
    assert alert["text"].startswith("postgres is down (it refuses a replica: ")

    worker.kill()
    worker = javascript.replica(stack, DATABASE_URL=url)
    job = stack.enqueue("fail")
    eventually(lambda: stack.state(job) == "failed")
    assert [it["task"] for it in worker.health["local"]["problems"]] == ["the probe of postgres"]


def test_with_no_watchdog_a_replica_does_not_leave_over_a_row_that_somebody_has_locked(stack):
    (worker,) = pollers(stack, 1, DATABASE_URL=stack.database_url, WATCHDOG_MODE="self-exit")
    execute(stack, "INSERT INTO edits VALUES (1)")
    migration = transaction(stack, "UPDATE edits SET revision = 2")
    order(stack, "UPDATE edits SET revision = 3")

    lock = eventually(lambda: worker.health["shared"]["dependencies"]["postgres"]["lock"])
    assert lock["text"].startswith("a lock on a row of edits")
    throughout(LONGER_THAN_A_STALL_S + 1, lambda: worker.health["status"] == "healthy")
    migration.commit()
    assert worker.wait() == 75, "it hangs by itself from then on"


@pytest.mark.parametrize("variable", ["DATABASE_URL", "APP_DATABASE_URL"])
@pytest.mark.parametrize("how", ["locks the table", "holds up a migration"])
def test_a_replica_that_holds_the_lock_itself_is_healed_and_no_other(stack, variable, how):
    holder, waiter = pollers(stack, **{variable: stack.database_url})
    flags = ["--mode", "self-exit", "--postgres", stack.database_url]
    watchdog = stack.watchdog(*flags, watching=[holder, waiter])
    eventually(lambda: watchdog.sees_well(2))
    order(stack, HOG if how == "locks the table" else "BEGIN; SELECT FROM inbox")
    if how == "holds up a migration":
        eventually(lambda: holder.consumer("inbox")["fetch_silence_s"] > 0.6)
        migration = stack.closing(psycopg.connect(stack.database_url))
        migration.pgconn.send_query(b"ALTER TABLE inbox ADD note text")

    assert holder.wait() == 75
    eventually(lambda: watchdog.verdicts["worker-2"] == "idle")
    assert [heal["name"] for heal in watchdog.heals] == ["worker-1"]
    assert waiter.alive


def test_a_lock_that_a_parked_replica_does_not_wait_for_is_no_excuse(stack):
    (worker,) = pollers(stack, 1, DATABASE_URL=stack.database_url, WATCHDOG_MODE="self-exit")
    transaction(stack, "LOCK TABLE edits")
    stranger = stack.closing(psycopg.connect(stack.database_url))
    stranger.pgconn.send_query(b"SELECT FROM edits")
    order(stack, "SELECT")
    assert worker.wait() == 75


@pytest.mark.parametrize("task", ["insert", "insert_in_a_thread"])
def test_drill_34_a_job_that_times_out_behind_a_table_lock_uses_no_attempt(stack, task):
    watchdog = stack.fleet("auto", app="database_app:app", replicas=1)
    migration = transaction(stack, "LOCK TABLE inbox")
    job = stack.enqueue(task)
    eventually(lambda: stack.inbox.story() == ONE_LOCK[:1])
    throughout(LONGER_THAN_A_STALL_S, lambda: stack.state(job) != "failed")
    migration.commit()
    eventually(lambda: stack.state(job) == "completed")
    assert (stack.job(job)["atm"], watchdog.heals) == ("1", [])


def test_jobs_that_take_turns_at_a_row_raise_no_alert_and_use_their_attempts(stack):
    execute(stack, "INSERT INTO inbox VALUES (1)")
    stack.fleet("auto", app="database_app:app")
    migration = transaction(stack, "UPDATE inbox SET id = id")
    jobs = [stack.enqueue("take_turns") for _ in range(2)]
    throughout(LONGER_THAN_A_STALL_S, lambda: not stack.inbox.story())
    migration.commit()
    eventually(lambda: {stack.state(job) for job in jobs} == {"failed"})
    assert ([stack.job(job)["ats"] for job in jobs], stack.inbox.story()) == (["1", "1"], [])
