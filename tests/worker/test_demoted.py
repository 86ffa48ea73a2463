"""A failover with no Sentinels: the address moves, and open connections stay on the old master."""

import asyncio
from types import SimpleNamespace

import pytest

from stalldog.cli.demo.servers import RedisServer
from stalldog_agent.settings import Settings
from stalldog_worker.connect import async_client, job_script
from stalldog_worker.jobs.bull import BullQueue
from stalldog_worker.jobs.scripts import Scripts
from stalldog_worker.rescue.claims import Claims
from support.lanes import LANES_APP, producer, reach
from support.net import reserve_port
from support.waiting import eventually


@pytest.fixture
def pair(stack):
    old, new = stack.redis_server, RedisServer(stack.folder / "new", reserve_port())
    stack.callback(new.stop)
    new.start()
    address, url = stack.proxy(old.url, old.port)

    def fail_over(catch_up=False):
        address._to_port = new.port  # As a change in DNS does, this leaves open connections alone.
        stack.redis.replicaof("127.0.0.1", new.port if catch_up else reserve_port())

    return SimpleNamespace(url=url, new_url=new.url, fail_over=fail_over)


@pytest.mark.parametrize("catch_up", [True, False], ids=["following", "cut off"])
def test_workers_and_a_producer_leave_it_for_the_server_that_has_its_address(stack, pair, catch_up):
    jobs = producer(pair.url).jobs
    workers = stack.workers(2, app=LANES_APP, REDIS_URL=pair.url)
    reach(jobs, "completed", jobs.enqueue("save"))

    pair.fail_over(catch_up)
    reach(jobs, "completed", *jobs.enqueue_many("save", [{}] * 5))
    eventually(lambda: all(worker.ready for worker in workers))
    assert len(stack.journal("start")) == 6


def queue_of(app, client):
    claims = Claims(Settings.from_environment({}))
    return BullQueue("store", app, Scripts(app, "stalldog"), client, claims)


class InTurns(list):
    """A pool's idle connections, handed out in turns, as they may be when many tasks share them."""

    def pop(self):
        return super().pop(0)


@pytest.mark.parametrize(
    ("end", "state"),
    [
        (lambda queue, taken: queue.complete(taken, None, fetch=False), "completed"),
        (lambda queue, taken: queue.fail(taken, ValueError()), "failed"),
        (lambda queue, taken: queue.retry_later(taken, ValueError(), 600), "delayed"),
    ],
    ids=["complete", "fail", "retry_later"],
)
def test_a_jobs_end_is_recorded_although_the_old_master_knows_no_such_job(stack, pair, end, state):
    app = producer(pair.new_url)
    ref = app.jobs.enqueue("save")
    for name in ("finish", "back_off"):
        stack.redis.script_load(job_script(name))

    async def work():
        async with async_client(pair.url, 30) as client:
            queue, pool = queue_of(app, client), client.connection_pool
            stale = await pool.get_connection()
            pair.fail_over()
            taken = await queue.fetch("token")
            await pool.release(stale)
            pool._available_connections = InTurns(reversed(pool._available_connections))
            await end(queue, taken)

    asyncio.run(work())
    assert stack.redis.info("commandstats")["cmdstat_evalsha"]["calls"] > 0
    assert app.jobs.get(ref).state == state


def test_a_producer_does_not_take_the_old_masters_word_that_there_is_nothing_to_do(pair):
    cancelling, retrying, retrying_all = stale = [producer(pair.url).jobs for _ in range(3)]
    for jobs in stale:
        jobs.limits()  # It now has a connection.
    pair.fail_over()
    app = producer(pair.url)
    ref = app.jobs.enqueue("save")

    async def fail_it():
        async with async_client(pair.url, 30) as client:
            queue = queue_of(app, client)
            await queue.fail(await queue.fetch("token"), ValueError())

    assert cancelling.cancel(ref)
    assert retrying.retry(ref)
    asyncio.run(fail_it())
    assert retrying_all.retry_failed(ref.queue) == 1
