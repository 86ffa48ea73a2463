"""The page on the morning after, in a real browser. The night itself is simulated."""

import re

from msgspec.structs import replace
from playwright.sync_api import expect

from simulation.fleet import Process
from simulation.watch import Watch
from stalldog.config import load
from stalldog.decide.policy import Change
from stalldog.status import summarise
from stalldog.web.page import timeline
from stalldog.web.page.headline import headline
from stalldog.web.page.view import build_view
from support.browser import PHONE, chromium
from support.night import HOUR_S, Night, a_bad_night
from support.standins import StubReplica
from support.waiting import eventually

LAPTOP = {"viewport": {"width": 1280, "height": 800}}


def mark_at(page, row, hours_ago):
    """What lies on top there, on a timeline of a day."""
    track = page.locator(f".row[data-key='{row}'] .track")
    track.scroll_into_view_if_needed()
    box = track.bounding_box()
    point = [box["x"] + box["width"] * (1 - hours_ago / 24), box["y"] + box["height"] / 2]
    return page.evaluate("([x, y]) => document.elementFromPoint(x, y).ariaLabel", point)


def test_somebody_who_slept_can_say_what_happened(stack):
    a_bad_night(stack.folder / "state")
    replicas = [stack.closing(StubReplica(f"shop-worker-{n}")) for n in (1, 2)]
    watchdog = stack.watchdog(watching=replicas, WATCHDOG_REDIS=None)
    eventually(lambda: watchdog.role == "active")

    with chromium() as browser:
        for device in LAPTOP, PHONE:
            page = browser.new_page(timezone_id="Asia/Tokyo", locale="en-US", **device)
            page.goto(watchdog.url)
            read_the_overview(page)
            read_the_stall(page, by_keyboard=device is LAPTOP)
        page.goto(watchdog.url + "/?incident=000000000000")
        expect(page.locator("#incident")).to_contain_text("No stored incident has this id")


def fits_the_screen(page):
    return (
        page.evaluate("() => document.documentElement.scrollWidth") == page.viewport_size["width"]
    )


def read_the_overview(page):
    expect(page.locator("h1")).to_have_text("2 of 2 replicas well")
    recap = r"\d incidents in the last day, 1 critical. The history covers 2[01]h"
    expect(page.locator("#recap")).to_contain_text(re.compile(recap))
    outage, stall = (page.locator(".entry", has_text=it) for it in ("Outage: postgres", "Stall: "))
    expect(outage.locator("time")).to_have_text(re.compile(r"\w+ \d+, \d\d:\d\d:\d\d GMT\+9"))
    expect(outage).to_contain_text("for 5m00s")
    expect(outage).to_contain_text("postgres is down (Error 111. Connection refused.).")
    expect(page.locator(".gaps")).to_contain_text("for 2h00m from ")
    for words in (
        "Stall: shop-worker-2Cured",
        "Stuck at tasks.py:42 in charge",
        "A restart by the watchdog did not help, then a restart by the watchdog cured it.",
        "2 jobs cut or stranded.",
    ):
        expect(stall).to_contain_text(words)
    assert fits_the_screen(page)

    # The settling after the outage, and the start after each heal, share their pixels.
    assert mark_at(page, "postgres", 5.97).startswith("postgres: down for 5m00s, from ")
    assert mark_at(page, "shop-worker-2", 9.03).startswith("shop-worker-2: stalled for ")
    assert mark_at(page, "shop-worker-1", 3).startswith("shop-worker-1: unwatched for 2h00m")
    assert mark_at(page, "shop-worker-1", 12).startswith("shop-worker-1: well")
    assert mark_at(page, "shop-worker-1", 23.6) is None
    heals = page.locator(".track .heal")
    expect(heals).to_have_class(["heal cured"])
    expect(heals).to_have_text("✕✓")
    heals.focus()
    expect(page.locator("#detail")).to_contain_text(re.compile("failed; then restart at .*, cured"))


def read_the_stall(page, by_keyboard):
    if by_keyboard:
        page.locator(".brand").focus()
        focused = "() => document.activeElement.textContent"
        eventually(
            lambda: page.keyboard.press("Tab") or page.evaluate(focused).startswith("Stall:")
        )
        page.keyboard.press("Enter")
    else:
        page.get_by_role("link", name="Stall: shop-worker-2").tap()
    for part, words in {
        "What happened": "Stuck at tasks.py:42 in charge, waiting on a socket to 10.0.0.5:443",
        "What was done": "by the watchdog: failed",
        "How it ended": "shop-worker-2 of worker is fetching again after a restart",
        "Step by step": "first sign of the fault",
    }.items():
        expect(page.locator(f"[data-key='{part}']")).to_contain_text(words)
    expect(page.locator(".jobs-cut li")).to_have_text(["Cut: job 1042 (charge) of q"] * 2)
    page.get_by_text("The stacks when it fired").click()
    expect(page.get_by_text("> /app/tasks.py:42 in charge")).to_be_visible()
    assert fits_the_screen(page)


def shown(night, window_s=86400, incident=None, **flags):
    status = summarise(night.decision, [], can_restart=True)
    return build_view(status, night.database, window_s, load(flags, {}), incident)


def test_a_fault_is_not_drawn_through_time_that_nobody_watched(tmp_path):
    night = Night(tmp_path, "a", ago_s=3 * HOUR_S, budget="1")
    night.fleet[0].parked = night.fleet[0].born_parked = True
    night.run(120)
    night.quiet_until(1)
    night.unwatched_until(2)
    night.run(30)
    night.quiet_until(3)
    night.run(2)

    [row] = shown(night)["replicas"]

    stalls = [it for it in row["spells"] if it["state"] == "stalled"]
    assert [round(it["lasted_s"] / HOUR_S, 1) for it in stalls] == [1.0, 1.0]
    assert row["summary"].startswith("stalled for 1h59m")


def test_whatever_history_is_left_out_is_named(tmp_path, monkeypatch):
    night = Night(tmp_path, "a", "b", ago_s=600)
    for down in [{"redis"}, set()] * 5:
        night.down = down
        night.run(30)
    night.fleet = night.fleet[:1]
    night.run(10)
    assert shown(night)["notes"] == ["Not shown: 1 replica that had no trouble and went away."]

    monkeypatch.setattr(timeline, "MOST_READ", 5)
    monkeypatch.setattr("stalldog.web.page.view._MOST_INCIDENTS", 2)
    notes = " ".join(shown(night, retention="1h")["notes"])
    for words in ("too many changes to draw", "kept for only 1h00m", "Only the latest 2 incidents"):
        assert words in notes

    night.close()
    night.database.path.write_bytes(b"not a database" * 100)
    unread = shown(night)
    assert unread["notes"][0].startswith("The history cannot be read")
    assert unread["incidents"] is None


def test_a_log_is_shown_with_no_password_and_only_where_not_anybody_can_look(tmp_path):
    night = Night(tmp_path, "a", ago_s=100)
    night.fleet[0].parked = True
    night.run(60)
    with night.database.write() as connection:
        connection.execute("UPDATE heals SET logs = 'order 7 at redis://:hunter2@host'")
    id = night.fired[0].id

    def log(**flags):
        return shown(night, incident=id, **flags)["incident"]["heals"][0]["logs"]

    assert log() == log(listen="0.0.0.0:1", token="t") == "order 7 at redis://:***@host"
    assert log(listen="0.0.0.0:1").endswith(f"shows no log. See: watchdog incidents {id}")


def headline_of(watch):
    return headline(summarise(watch.decision, [], can_restart=True))


def test_the_headline_is_not_green_between_crashes_and_is_again_after_a_single_one():
    crasher, sibling = (Process("worker", name, by_address=False) for name in "ab")
    watch = Watch(crasher, sibling)
    assert headline_of(watch) == ("2 of 2 replicas well", "well")

    def crash():
        crasher.exit(watch.now, code=1)
        watch.run(2)
        said = headline_of(watch)
        crasher.boot(watch.now, start_s=0)
        watch.run(6)
        return said

    assert crash() == ("1 of 2 replicas crashing", "critical")
    assert headline_of(watch) == ("2 of 2 replicas well", "well")
    crash()
    assert headline_of(watch) == ("1 of 2 replicas crashing", "critical")
    assert watch.alerts == []
    watch.run(20)
    assert headline_of(watch) == ("2 of 2 replicas well", "well")
    sibling.app_paused = True
    watch.run(2)
    assert headline_of(watch) == ("1 of 2 replicas well, 1 paused", "neutral")


def test_an_open_alert_has_no_command_for_a_process_that_has_gone():
    replica = Process("worker", "a", by_address=False)
    watch = Watch(replica)
    replica.parked = True
    watch.run(20)
    assert watch.memory.incidents["fault:a"].command == "restart a"

    replica.boot(watch.now, start_s=20)
    watch.run(4)

    [alert] = summarise(watch.decision, [], can_restart=True).alerts
    assert alert.command is None
    assert alert.text.endswith("is not yet seen to be well. Now: it is starting up.")


def test_the_headline_is_not_green_while_a_target_has_no_replica_or_one_is_between_lives():
    crasher, sibling = (Process("worker", name, by_address=True) for name in "ab")
    watch = Watch(sibling)
    watch.more["named_services"] = frozenset({"worker", "mail"})
    watch.run(2)
    assert headline_of(watch) == ("Replicas of mail are missing", "warning")

    watch.more["named_services"], said = frozenset({"worker"}), []
    for _ in range(2):
        watch.fleet = [crasher, sibling]
        crasher.boot(watch.now, start_s=0)
        watch.run(4)
        watch.fleet = [sibling]
        watch.run(2)
        said.append(headline_of(watch)[0])
    assert said == ["1 of 1 replica well", "A replica of worker keeps crashing"]


def test_a_stuck_jobs_story_has_the_restart_that_an_operator_made(tmp_path):
    night = Night(tmp_path, "a", ago_s=600)
    [replica] = night.fleet
    night.run(20, replica.jobs.run_one)
    replica.jobs.fill("save")
    night.run(90)
    asked = Change(verb="restart", service="worker", replica="a", at=night.now, who="oncall@host")
    night.policy = replace(night.policy, changes=(asked,))
    night.run(30)

    [story] = shown(night)["incidents"]

    assert story["title"] == "Stuck job: a"
    assert story["done"] == "A restart by oncall@host cured it."
    assert story["cut"] == "1 job cut or stranded."


def test_a_suspension_is_listed_for_as_long_as_it_lasted(tmp_path):
    night = Night(tmp_path, "a", ago_s=600)
    night.now += 298
    night.run(20)
    page = shown(night)
    assert [(it["title"], it["lasted_s"]) for it in page["incidents"]] == [("Watchdog blind", 300)]
    assert page["replicas"][0]["summary"] == ""
