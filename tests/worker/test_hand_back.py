"""Thousands of jobs go back to their queue, at a cost that grows only as their number does."""

import pytest

from support.javascript import replica
from support.waiting import eventually

MANY = 1500


def fill(stack, name, data):
    stack.with_queue(lambda queue: queue.addBulk([{"name": name, "data": data}] * MANY))
    eventually(lambda: len(stack.journal("start")) == MANY, every_s=0.3)


def calls(stack, command):
    return stack.redis.info("commandstats").get(f"cmdstat_{command}", {}).get("calls", 0)


@pytest.mark.parametrize("kind", ["threads", "node"])
def test_a_clean_stop_hands_them_all_back_with_no_interruption_counted(stack, kind):
    variables = {"CONCURRENCY": MANY, "WATCHDOG_STOP_GRACE": "4s"}
    worker = replica(stack, **variables) if kind == "node" else stack.worker(**variables)
    fill(stack, "wait" if kind == "node" else "sleep", {"s": 600})

    assert worker.stop() == 0
    assert (stack.redis.llen("bull:store:wait"), stack.redis.llen("bull:store:active")) == (MANY, 0)
    assert not any(stack.job(n + 1).get("stc") for n in range(MANY))


def test_jobs_that_fail_together_in_an_outage_cost_a_few_calls_each_and_no_connection(stack):
    stack.worker(CONCURRENCY=MANY, DATABASE_URL=stack.database_url)
    fill(stack, "wait_with_all", {"fail": True})
    stack.postgres_server.stop()
    stack.redis.config_resetstat()
    (stack.folder / "go").touch()

    eventually(lambda: stack.redis.llen("bull:store:wait") == MANY)
    assert calls(stack, "lrange") < 10
    assert stack.redis.info("stats")["total_connections_received"] < 10


def test_results_that_waited_out_a_redis_outage_cost_no_more(stack):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker(CONCURRENCY=MANY, REDIS_URL=url, WATCHDOG_HEARTBEAT_LEASE="1h")
    fill(stack, "wait_with_all", {})
    proxy.swallowing = True
    (stack.folder / "go").touch()
    eventually(lambda: "recording results of store fails" in worker.log)
    stack.redis.config_resetstat()
    proxy.restore()

    eventually(lambda: stack.redis.zcard("bull:store:completed") == MANY)
    assert len(stack.journal("start")) == MANY
    assert calls(stack, "lrange") < MANY / 20
    assert stack.redis.info("stats")["total_connections_received"] < 20
