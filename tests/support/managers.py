"""Drill 41 under any process manager: one worker parks, and it alone is replaced."""

from support.waiting import eventually


def one_is_replaced(app, watchdog, library, workers=2):
    """Returns the name of the replica that was healed."""
    eventually(lambda: watchdog.sees_well(workers))
    before = watchdog.boots
    app.proxy.park_one()
    (heal,) = eventually(lambda: [it for it in watchdog.heals if it["outcome"]])
    assert (heal["method"], heal["outcome"]) == ("self-exit", "cured")
    eventually(lambda: watchdog.sees_well(workers))
    changed = [name for name, boot_id in before.items() if watchdog.boots[name] != boot_id]
    assert changed == [heal["name"]]
    assert app.works(library)
    story = [f"firing replica_stalled {heal['name']}", f"resolved replica_stalled {heal['name']}"]
    eventually(lambda: [it for it in app.stack.inbox.story() if "update" not in it] == story)
    return heal["name"]
