"""What a hand-written loop can say of its jobs and its queue."""

from support.adapters import script
from support.faulty import task
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually, throughout

POOL = """
    import contextlib, os, threading, time
    from stalldog_agent.loop import watch

    fetched = [1, 2, 3]
    loop = watch("store", fetch_every="1s", timeout="1h", unstarted=lambda: len(fetched))

    with loop.job(1, "caught") as job:
        job.fail(OSError("the disk is full"))
    with contextlib.suppress(KeyError), loop.job(2, "later") as job:
        job.put_off()
        raise KeyError
    with contextlib.suppress(ValueError), loop.job(3, "raises"):
        user = "ADA".lower()
        raise ValueError(f"no user {user}")

    def work_once():
        with loop.job(fetched.pop(), "long", timeout="2h"):
            while not os.path.exists("go"):
                time.sleep(0.05)

    threading.Thread(target=work_once).start()
    while True:
        loop.fetched()
        loop.waiting(7, oldest_age_s=-0.5, late=2, late_s=90)
        if os.path.exists("pause"):
            loop.pause("1s")
        time.sleep(0.1)
"""


def test_fetched_jobs_may_wait_for_a_slot_or_a_pause_and_for_nothing_else(stack):
    worker = stack.worker(command=script(stack, POOL), REDIS_URL=None)
    eventually(
        lambda: worker.consumer()["unstarted"] == 2 and worker.health["shared"]["wait_lists"]
    )
    local, (wait_list,) = worker.health["local"], worker.health["shared"]["wait_lists"]
    assert {it["name"]: (it["finished"], it["error"]) for it in local["tasks"]} == {
        "caught": (0, "OSError: the disk is full"),
        "raises": (0, "ValueError: no user …"),
    }
    assert [(it["name"], it["timeout_s"]) for it in local["jobs"]["listed"]] == [("long", 7200)]
    assert wait_list.items() >= {"waiting": 7, "oldest_age_s": 0, "late": 2, "late_s": 90}.items()

    def waits_with_an_excuse():
        return worker.consumer()["unstarted_s"] is None

    eventually(waits_with_an_excuse)
    throughout(1, waits_with_an_excuse)
    (stack.folder / "pause").touch()
    eventually(lambda: worker.consumer()["paused"])
    (stack.folder / "go").touch()
    eventually(lambda: task(worker, "long")["finished"])
    throughout(LONGER_THAN_A_STALL_S, lambda: worker.health["local"]["ok"], every_s=0.5)
    (stack.folder / "pause").unlink()
    eventually(lambda: worker.health["local"]["reason"] == "job_not_started")
