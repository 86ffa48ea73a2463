"""Jobs that end together are recorded together, and each still ends by itself, once."""

import asyncio
from collections import Counter

from stalldog_worker.jobs.batch import Batcher
from support.waiting import eventually


def add_all(stack, jobs):
    return [job.id for job in stack.with_queue(lambda queue: queue.addBulk(jobs))]


def test_only_a_full_batch_goes_beside_another_and_each_fails_alone():
    async def main():
        sent = asyncio.Queue()

        async def send(requests):
            answer = asyncio.Future()
            sent.put_nowait((requests, answer))
            return await answer

        def submit(*requests):
            replies.extend(map(batcher.submit, requests))

        async def goes(*requests):
            batch, answer = await sent.get()
            assert batch == [*requests]
            await nothing_goes()
            return answer

        async def nothing_goes():
            await asyncio.sleep(0)
            assert sent.empty()

        batcher, replies = Batcher(send, size=lambda: 2), []
        submit(0, 1, 2, 3)
        first = await goes(0, 1)
        replies[1].cancel()
        first.set_result("ab")
        second = await goes(2, 3)

        submit(4, 5)
        beside_it = await goes(4, 5)
        submit(6, 7, 8)
        await nothing_goes()
        second.set_exception(OSError())
        (await goes(6, 7)).set_result("gh")
        await nothing_goes()
        beside_it.set_result("ef")
        (await goes(8)).set_result("i")

        ends = await asyncio.gather(*replies, return_exceptions=True)
        assert [ends[0], *ends[4:]] == [*"aefghi"]
        assert [type(end) for end in ends[2:4]] == [OSError] * 2

    asyncio.run(asyncio.wait_for(main(), 30))


def test_each_job_of_a_backlog_runs_once_in_a_slot_and_keeps_its_own_result(stack):
    jobs = [
        {"name": "wait", "data": {"result": number}, "opts": {"removeOnComplete": number % 3 == 0}}
        for number in range(300)
    ]
    ids = add_all(stack, jobs)
    stack.worker(CONCURRENCY=7)
    eventually(lambda: stack.redis.zcard("bull:store:completed") == 200)

    assert Counter(entry["job"] for entry in stack.journal("start")) == Counter(ids)
    results = [stack.job(job_id).get("returnvalue") for job_id in ids]
    assert results == [str(number) if number % 3 else None for number in range(300)]
    active = 0
    for _, entry in stack.redis.xrange("bull:store:events"):
        active += {"active": 1, "completed": -1}.get(entry["event"], 0)
        assert active <= 7


def test_the_jobs_in_the_lost_replies_to_two_batches_are_handed_back_at_no_cost(stack):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    stack.worker(REDIS_URL=url, CONCURRENCY=4)
    ids = add_all(stack, [{"name": "wait", "data": {}}] * 40)  # Now it has its connections.
    eventually(lambda: stack.redis.zcard("bull:store:completed") == 40)
    ids += add_all(stack, [{"name": "wait_with_all", "data": {}}] * 12)
    eventually(lambda: len(stack.journal("start")) == 44)

    proxy.swallow_replies = True
    (stack.folder / "go").touch()
    eventually(lambda: stack.redis.zcard("bull:store:completed") > 40)
    proxy.restore()

    eventually(lambda: stack.redis.zcard("bull:store:completed") == 52)
    assert Counter(entry["job"] for entry in stack.journal("start")) == Counter(ids)
    assert {(job["atm"], job.get("stc")) for job in map(stack.job, ids)} == {("1", None)}


def test_all_that_end_together_are_recorded_before_a_next_job_can_block_the_loop(stack):
    add_all(stack, [{"name": "wait_with_all", "data": {}}] * 7)
    stack.enqueue("block_the_loop_in_time")
    stack.worker(CONCURRENCY=7)
    eventually(lambda: len(stack.journal("start")) == 7)
    (stack.folder / "go").touch()
    eventually(lambda: len(stack.journal("start")) == 8)
    eventually(lambda: stack.redis.zcard("bull:store:completed") == 7)
