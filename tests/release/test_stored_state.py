"""What the release left in its state folder."""

import shutil

from release import story
from release.compare import changed_values, lost_fields
from release.polling import eventually

WORDING_AND_CLOCK = {"text", "facts", "rules", "since", "left_s", "running"}


def test_the_commands_read_the_same_from_the_releases_state(stack, release, today, released_story):
    said, state = released_story
    ids = [it["id"] for it in said["incidents --since 1d --json"]["incidents"]]
    lines = [*story.READINGS, *(f"incidents {id} --json" for id in [*ids, "last"])]

    def read(version):
        copy = shutil.copytree(state, stack.folder / version.name)
        return version.documents(stack, "watchdog", lines, WATCHDOG_STATE=copy)

    old, new = read(release), read(today)

    assert lost_fields(old, new) == []
    assert changed_values(old, new, but=WORDING_AND_CLOCK) == []


def test_a_new_watchdog_goes_on_from_the_releases_state(stack, today, released_story):
    said, state = released_story
    shutil.copytree(state, stack.folder / "state")
    inbox, replica = stack.inbox, story.Spawned(stack)

    watchdog = story.watch(today, stack, replica, "--webhook", f"critical={inbox.url}")

    unsent = [it for it in said["webhook"] if it["severity"] == "critical"]
    eventually(lambda: len(inbox.alerts) >= len(unsent))
    assert changed_values(unsent, inbox.alerts[: len(unsent)]) == []
    open_id = unsent[-1]["incident"]
    eventually(lambda: [it for it in inbox.alerts[len(unsent) :] if it["incident"] == open_id])
    assert story.counters(watchdog) == said["counters"]
    eventually(lambda: replica.health["replica"]["mode"] == "restart")

    # The one heal of the budget was the release's.
    eventually(lambda: not watchdog.count("alerts_firing", kind="replica_stalled"))
    boot_id = replica.health["replica"]["boot_id"]
    replica.park()
    watchdog.wait_for("alerts_firing", kind="replica_stalled")
    watchdog.wait_for("alerts_firing", kind="gave_up")
    assert replica.health["replica"]["boot_id"] == boot_id
