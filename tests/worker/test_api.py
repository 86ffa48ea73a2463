"""`app.jobs` and the operator's commands, against two workers."""

import asyncio
import json
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from stalldog_worker import App, ConfigError, JobRef
from support.lanes import LANES_APP, command, events, owner, producer, reach
from support.waiting import eventually, throughout

NODE = Path(__file__).parent.parent / "node"


@pytest.fixture
def jobs(stack):
    return producer(stack.redis_server.url).jobs


def test_each_way_to_enqueue(stack):
    app = producer(stack.redis_server.url)
    jobs = app.jobs
    first = jobs.enqueue("save", {"result": "é"}, id="order-1")
    assert jobs.enqueue("save", {"result": "again"}, id="order-1") == first
    late, soon = (jobs.enqueue("save", priority=number) for number in (9, 1))
    bulk = jobs.enqueue_many("save", [{"result": n} for n in range(600)])
    waiting = [job.ref for job in jobs.find("store", "waiting", limit=1000)]
    assert waiting == [first, *bulk, soon, late]
    assert [job.ref for job in jobs.find("store", "waiting", skip=600, limit=2)] == waiting[600:602]

    workers = stack.workers(2, app=LANES_APP)
    done = reach(jobs, "completed", late, soon, first)
    assert (done.result, done.name, done.attempts_made, done.error) == ("é", "save", 1, None)
    assert events(stack, first) == ["start", "end"]
    assert [reach(jobs, "completed", ref).result for ref in bulk] == list(range(600))

    due = datetime.now(UTC) + timedelta(seconds=1.5)
    timed = [jobs.enqueue("save", at=due), jobs.enqueue("save", delay="1.5s")]
    far = jobs.enqueue("save", delay="1h")
    assert all(
        reach(jobs, "completed", ref).finished_at >= due - timedelta(0, 0.002) for ref in timed
    )
    assert [job.ref for job in jobs.find("store", "delayed")] == [far]
    reach(jobs, "completed", jobs.enqueue("save", at=due - timedelta(days=1)))

    slow = jobs.enqueue("save", {"s": 60}, timeout="0.2s", attempts=2, backoff=0)
    assert reach(jobs, "failed", slow).error == "timed out after 0.2s"
    assert events(stack, slow) == ["start", "cancelled"] * 2

    async def from_async_code():
        ref = await app.async_jobs.enqueue("save", {"result": 7})
        await asyncio.to_thread(reach, jobs, "completed", ref)
        return (await app.async_jobs.get(ref)).result

    assert asyncio.run(from_async_code()) == 7
    assert all(worker.health["status"] == "healthy" for worker in workers)


def test_a_job_after_others_waits_for_them_and_fails_with_them(stack, jobs):
    stack.workers(2, app=LANES_APP)
    done = reach(jobs, "completed", jobs.enqueue("save")).ref
    slow = jobs.enqueue("post", {"until": "go"})
    last = jobs.enqueue("save", after=[done, slow], id="last")
    assert jobs.enqueue("save", after=[done, slow], id="last") == last
    throughout(0.5, lambda: jobs.get(last).state == "waiting-children")
    with pytest.raises(ConfigError, match="already waits for"):
        jobs.enqueue("save", after=[slow])
    (stack.folder / "go").touch()
    reach(jobs, "completed", last, jobs.enqueue("save", after=[done]))

    (stack.folder / "broken").touch()
    child = jobs.enqueue("save", {"unless": "broken", "until": "go-on"})
    parent = jobs.enqueue("save", after=[child])
    (stack.folder / "go-on").touch()
    assert reach(jobs, "failed", parent).error == f"child bull:store:{child.id} failed"
    failed_before = reach(jobs, "failed", jobs.enqueue("save", {"unless": "broken"})).ref
    too_late = reach(jobs, "failed", jobs.enqueue("save", after=[failed_before])).ref
    assert events(stack, parent) == events(stack, too_late) == []

    assert not jobs.retry(parent)
    for name in ("broken", "go-on"):
        (stack.folder / name).unlink()
    assert jobs.retry_failed("store") == 4
    assert jobs.get(parent).state == "waiting-children"
    (stack.folder / "go-on").touch()
    reach(jobs, "completed", child, parent, too_late)


def test_retrying_a_queue_reaches_a_job_that_failed_before_one_of_its_children(stack, jobs):
    (stack.folder / "broken").touch()
    first = jobs.enqueue("save", {"unless": "broken"})
    second = jobs.enqueue("save", {"unless": "broken"}, delay="1s")
    parent = jobs.enqueue("save", after=[first, second])
    stack.workers(2, app=LANES_APP)
    assert "Traceback" in reach(jobs, "failed", parent, first, second).traceback
    (stack.folder / "broken").unlink()
    assert jobs.retry_failed("store") == 3
    reach(jobs, "completed", first, second, parent)


def test_a_job_whose_child_fails_does_not_sit_out_its_delay_first(stack, jobs):
    (stack.folder / "broken").touch()
    failing, failed, cancelled = jobs.enqueue_many("save", [{"unless": "broken"}] * 3)
    parents = [jobs.enqueue("save", after=[it], delay="1h") for it in (failing, cancelled)]
    assert jobs.cancel(cancelled)
    stack.workers(2, app=LANES_APP)
    parents.append(jobs.enqueue("save", after=[reach(jobs, "failed", failed).ref], delay="1h"))
    reach(jobs, "failed", *parents)

    stack.with_queue(lambda queue: queue.pause())
    (stack.folder / "broken").unlink()
    assert (jobs.retry(failed), jobs.retry(parents[-1])) == (True, True)
    stack.with_queue(lambda queue: queue.resume())
    reach(jobs, "delayed", parents[-1])


def test_an_id_that_another_task_has_in_that_queue_is_refused(jobs):
    posted = jobs.enqueue("post", id="order-42")
    jobs.set_route("save", "ledger")
    with pytest.raises(ConfigError, match="in ledger, a job of another task has the id order-42"):
        jobs.enqueue_many("save", [1, 2], ids=["order-41", "order-42"])
    assert [job.ref for job in jobs.find("ledger", "waiting")] == [posted]


def test_thousands_of_jobs_for_one_moment_keep_their_order(jobs):
    refs = jobs.enqueue_many("post", [{}] * 4200, at=datetime.now(UTC) + timedelta(days=1))
    assert [job.ref for job in jobs.find("ledger", "delayed", limit=5000)] == refs


def test_a_callback_may_be_declared_as_a_task_after_its_first_use():
    def report(job): ...

    app = App(on_failure=report)
    app.task(queue="store")(print)
    app.task(queue="reports")(report)
    app.catalog.check()
    assert app.catalog.find(report).queue == "reports"


def test_cancel_in_every_state_and_callbacks_for_every_end(stack, jobs):
    waiting, urgent = jobs.enqueue("watched"), jobs.enqueue("watched", priority=1)
    delayed = jobs.enqueue("watched", delay="1h")
    blocked = jobs.enqueue("watched", after=[jobs.enqueue("save", delay="1h")])
    unstarted = [waiting, urgent, delayed, blocked]
    for ref in unstarted:
        assert (jobs.cancel(ref), jobs.get(ref).state, jobs.cancel(ref)) == (
            True,
            "cancelled",
            False,
        )
    assert not jobs.cancel(JobRef("store", "meta"))

    workers = stack.workers(2, app=LANES_APP)
    running = [jobs.enqueue("watched", {"s": 60}, attempts=3), jobs.enqueue("poll")]
    for ref in running:
        owner(stack, workers, ref)
        assert jobs.cancel(ref)
        reach(jobs, "cancelled", ref)
        assert events(stack, ref) == ["start", "cancelled"]

    good = jobs.enqueue("watched", {"result": 5})
    bad = jobs.enqueue("watched", {"failures": 9}, attempts=2, backoff=0)
    reach(jobs, "completed", jobs.enqueue("watched", on_success=None))
    own = jobs.enqueue("save", on_success="succeeded")

    def told(event):
        return sorted((it["data"]["id"], it["data"]["result"]) for it in stack.journal(event))

    eventually(lambda: told("on_success") == sorted([(good.id, 5), (own.id, None)]))
    eventually(lambda: told("on_failure") == [(bad.id, None)])
    assert stack.journal("on_failure")[0]["data"]["error"] == "not yet"

    orphan = jobs.enqueue("watched", {"s": 60})
    owner(stack, workers, orphan).kill()
    assert jobs.cancel(orphan)
    assert events(stack, reach(jobs, "cancelled", orphan).ref) == ["start"]
    cancelled = sorted((ref.id, None) for ref in [*unstarted, running[0], orphan])
    eventually(lambda: told("on_cancel") == cancelled)
    assert not any(events(stack, ref) for ref in unstarted)
    assert [job.ref for job in jobs.find("store", "failed")] == [bad]
    assert len(jobs.find("store", "cancelled")) == 7


def test_finished_jobs_expire_by_count_and_by_age_and_leave_no_key(stack, jobs):
    jobs.enqueue_many("save", [{}] * 1100 + [{"failures": 1}] * 5)
    stack.workers(2, app="lanes_app:forgetful")
    eventually(lambda: len(stack.journal("start")) == 1105)
    newest = [reach(jobs, "completed", jobs.enqueue("save")).id for _ in range(3)]
    eventually(
        lambda: (
            sorted(stack.redis.keys("bull:store:j*")) == sorted(f"bull:store:{id}" for id in newest)
        )
    )
    assert (len(jobs.find("store", "completed")), jobs.find("store", "failed")) == (3, [])


def test_a_tasks_options_win_over_the_apps_and_a_jobs_over_both(stack, jobs):
    worker, _ = stack.workers(2, app="lanes_app:with_defaults")
    limited = {it["queue"]: it["limits_every_job"] for it in worker.health["local"]["consumers"]}
    # The callbacks run in store, and take none of the app's options.
    assert limited == {"store": False, "ledger": True, "default": True, "sequential": True}
    hopeless = {"failures": 9}
    refs = [jobs.enqueue(name, hopeless) for name in ("save", "post")]
    refs.append(jobs.enqueue("post", hopeless, attempts=3))
    assert [reach(jobs, "failed", ref).attempts_made for ref in refs] == [2, 5, 3]
    refs.append(jobs.enqueue("save", {"s": 60}, attempts=1))
    assert reach(jobs, "failed", refs[-1]).error == "timed out after 1s"
    reach(jobs, "completed", jobs.enqueue("save", {"s": 1.2}, timeout=None))
    told = eventually(lambda: len(found := stack.journal("on_failure")) >= 4 and found)
    assert sorted(it["data"]["id"] for it in told) == sorted(ref.id for ref in refs)
    eventually(lambda: len(stack.journal("on_success")) == 1)
    throughout(0.3, lambda: len(stack.journal("on_success")) == 1)


def test_an_operator_lists_retries_and_cancels(stack, jobs):
    stack.workers(2, app=LANES_APP)
    (stack.folder / "broken").touch()
    queue, first = command(stack, "enqueue", "save", '{"unless": "broken"}').stdout.split()
    refs = [JobRef(queue, first), *jobs.enqueue_many("save", [{"unless": "broken"}] * 2)]
    reach(jobs, "failed", *refs)

    header, *rows = command(stack, "list", "failed").stdout.splitlines()
    assert header.split() == ["QUEUE", "ID", "TASK", "ATTEMPTS", "SINCE", "ERROR"]
    assert sorted(row.split()[1] for row in rows) == sorted(ref.id for ref in refs)
    assert all(row.endswith("not yet") for row in rows)
    assert all(row.split()[4].endswith("Z") for row in rows)

    (stack.folder / "broken").unlink()
    partly = command(stack, "retry", "store", first, "nothing")
    assert (partly.returncode, partly.stdout) == (1, f"retried {first}\n")
    assert partly.stderr == "stalldog-worker: not retried: store has no job nothing\n"
    assert command(stack, "retry", "store", "--all").stdout == "retried 2 of store\n"
    assert reach(jobs, "completed", *refs).attempts_made == 1

    delayed = jobs.enqueue("save", {"n": 1}, delay="1h")
    assert command(stack, "cancel", "store", delayed.id).returncode == 0
    (listed,) = json.loads(command(stack, "list", "cancelled", "--json").stdout)["jobs"]
    assert (listed["id"], listed["state"], listed["data"]) == (delayed.id, "cancelled", {"n": 1})
    assert json.loads(command(stack, "show", "store", delayed.id).stdout) == listed


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["list", "broken"], 2, "invalid choice"),
        (["retry", "stor", "--all"], 2, "no queue 'stor'; it has store, ledger"),
        (["retry", "store"], 2, "or --all"),
        (["limit", "store", "0"], 2, "limit: cannot use '0'"),
        (["list", "failed"], 1, "cannot use Redis"),
    ],
)
def test_a_command_that_cannot_work_gets_one_line(stack, words, code, message):
    stack.redis_server.stop()
    result = command(stack, *words)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (code, "", 1)
    assert message in result.stderr


def test_bad_input_is_refused_and_nothing_is_enqueued(stack, jobs):
    attempts = {
        "no task 'sav'; it has": lambda: jobs.enqueue("sav"),
        "1048578 bytes, over the limit of 1048576": lambda: jobs.enqueue("save", "é" * 2**19),
        "not JSON": lambda: jobs.enqueue_many("save", [{}] * 600 + [{1, 2}]),
        "ledger is a sequential lane": lambda: jobs.enqueue("post", priority=1),
        "id: cannot use '42'": lambda: jobs.enqueue("save", id="42"),
        "id: cannot use 'wait'": lambda: jobs.enqueue("save", id="wait"),
        "id: cannot use 'a:b'": lambda: jobs.enqueue("save", id="a:b"),
        "ids: 1 were given": lambda: jobs.enqueue_many("save", [1, 2], ids=["a"]),
        "with a time zone": lambda: jobs.enqueue("save", at=datetime(2030, 1, 1)),
        "delay: cannot use -1": lambda: jobs.enqueue("save", delay=-1),
        "no option named atempts": lambda: jobs.enqueue("save", atempts=2),
        "no task 'nobody'": lambda: jobs.enqueue("save", on_failure="nobody"),
        "does not exist": lambda: jobs.enqueue("save", after=[JobRef("store", "gone")]),
        "cannot use 'order-1': give what enqueue returned": lambda: jobs.get("order-1"),
        "after: give a list": lambda: jobs.enqueue("save", after=7),
        r"write @app.task\(\)": lambda: App().task(print),
        "ledger is sequential": lambda: jobs.set_limit("ledger", 2),
        "no queue 'nowhere'": lambda: jobs.set_route("save", "nowhere"),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ConfigError, match=message):
            attempt()
    assert stack.redis.keys() == []


def test_bullmq_for_node_enqueues_here_and_reads_the_results_back(stack, jobs):
    stack.workers(2, app=LANES_APP)
    ours = reach(jobs, "completed", jobs.enqueue("save", {"result": "from Python"}, attempts=2))
    program = """
        const { Queue, QueueEvents, FlowProducer } = require(process.argv[1]);
        const options = { connection: { host: "127.0.0.1", port: +process.argv[2] } };
        (async () => {
          const [store, ledger] = ["store", "ledger"].map((it) => new Queue(it, options));
          const [stored, posted] = ["store", "ledger"].map((it) => new QueueEvents(it, options));
          await Promise.all([stored.waitUntilReady(), posted.waitUntilReady()]);
          const plain = await store.add("save", { result: { text: "é😀" } }, { delay: 100 });
          const urgent = await ledger.add("post", {}, { priority: 1 });
          const { job: parent } = await new FlowProducer(options).add({
            name: "save", queueName: "store", data: {},
            children: [{ name: "post", queueName: "ledger", data: { result: 3, failures: 1 } }],
          });
          await parent.waitUntilFinished(stored);
          console.log(JSON.stringify([
            await plain.waitUntilFinished(stored),
            await urgent.waitUntilFinished(posted).catch((error) => error.message),
            Object.values(await parent.getChildrenValues()),
            (await store.getJob(process.argv[3])).returnvalue,
          ]));
          process.exit(0);
        })();
    """
    for package in ("bullmq5", "bullmq6"):
        node = ["node", "-e", program, package, str(stack.redis_server.port), ours.id]
        assert json.loads(subprocess.check_output(node, cwd=NODE, timeout=60)) == [
            {"text": "é😀"},
            "it has a priority, and a sequential lane runs jobs in the order enqueued",
            [3],
            "from Python",
        ]


def test_a_cancellation_frees_a_child_and_does_not_end_a_bullmq_scheduler(stack, jobs):
    child = jobs.enqueue("save")
    assert jobs.cancel(jobs.enqueue("save", after=[child]))
    parent = jobs.enqueue("save", after=[child])
    first = stack.with_queue(lambda it: it.upsertJobScheduler("tick", {"every": 300}, "save", {}))
    assert jobs.cancel(JobRef("store", first.id))

    stack.worker(app=LANES_APP)
    reach(jobs, "completed", parent)
    reach(jobs, "cancelled", JobRef("store", first.id))
    eventually(lambda: any(it["job"].startswith("repeat:") for it in stack.journal("end")))
