"""Drill 39 on our own job library: a replica fails every job at once."""

import json

from support.faulty import CARD, alert, send, start, task, watch
from support.stack import LONGER_THAN_A_STALL_S
from support.waiting import eventually

ERROR = "ConnectionError: the pool is closed to …"


def test_drill_39_one_heal_beside_a_sound_sibling_and_otherwise_only_an_alert(stack):
    names = ("pair-1", "pair-2", "solo-1", "both-1", "both-2")
    workers = {name: start(stack, name) for name in names}
    for name in set(names) - {"pair-2"}:
        (stack.folder / f"broken-{name}").touch()
    watchdog = watch(stack, workers.values())
    eventually(lambda: watchdog.sees_well(len(names)))

    def under_load(condition):
        def send_and_look():
            for queue in ("pair", "solo", "both"):
                send(stack, queue, "save", 4, s=0.05)
            return condition()

        eventually(send_and_look, every_s=0.4)

    def alerted():
        return {it["replica"] for it in stack.inbox.find("firing", "replica_failing")}

    under_load(lambda: not workers["pair-1"].alive)
    assert workers["pair-1"].exit_code == 75
    # An alert may have gone out before the proof was complete.
    text = alert(stack, "replica_failing", saying="Letting it exit", replica="pair-1")["text"]
    assert f"while pair-2 finishes them; the last error was {ERROR}" in text

    # The restart does not help, and no second one follows. The sibling's slots are filled, so
    # that jobs wait for the new process. One that gets none would count as cured.
    exports = send(stack, "pair", "export", 2, until="go")
    eventually(lambda: all(stack.state(it, "pair") == "active" for it in exports))
    send(stack, "pair", "save", 4)
    again = workers["pair-1"] = start(stack, "pair-1", HEALTH_PORT=workers["pair-1"].port)
    eventually(lambda: task(again, "save")["failed"])
    (stack.folder / "go").touch()
    under_load(lambda: task(again, "save").get("failing_s", 0) > 2 * LONGER_THAN_A_STALL_S)
    under_load(lambda: alerted() == set(names) - {"pair-2"})
    for name in ("solo-1", "both-1", "both-2"):
        text = alert(stack, "replica_failing", replica=name)["text"]
        assert ERROR in text
        assert "It is left alone" in text
    under_load(lambda: stack.inbox.find("firing", "heal_failed"))
    assert [(it["name"], it["outcome"]) for it in watchdog.heals] == [("pair-1", "failed")]
    assert all(it.alive for it in workers.values())
    assert CARD not in json.dumps([stack.inbox.alerts, again.health])

    (stack.folder / "broken-solo-1").unlink()
    send(stack, "solo", "save")
    resolved = lambda: stack.inbox.find("resolved", "replica_failing")  # noqa: E731
    eventually(lambda: any(it["replica"] == "solo-1" for it in resolved()))
