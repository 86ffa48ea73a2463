"""A probe that hangs, as the look-up of a stopped container's name does, hides no change.

These probes are given so long for a step that in a black hole they hang until it is cut.
"""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from functools import partial

import pytest

from stalldog.config.declared import Declared
from stalldog.observe.network_probe import NetworkProbe
from stalldog.observe.prober import MOST_AT_ONCE, Prober
from stalldog.observe.redis_probe import RedisProbe
from stalldog_agent.clients.postgres import PostgresProbe
from support.net import HttpStub
from support.waiting import PATIENCE_S, eventually

FOR_GOOD_S = 600
TIMEOUT_S = 0.1


class Rounds:
    def __init__(self, make_probe, timeout_s):
        self.changes = []
        self.prober = Prober(make_probe, timeout_s, time.monotonic, self._note_change)
        self.probes = []

    @property
    def running(self):
        return [probe for probe in self.probes if not probe.done()]

    async def one(self):
        self.probes += filter(None, [self.prober.start()])
        await asyncio.sleep(0.02)
        self.reading = self.prober.take_reading()

    async def until(self, condition):
        async with asyncio.timeout(PATIENCE_S):
            await self.one()
            while not condition():
                await self.one()

    async def until_up(self):
        """By a probe that begins after this call."""
        since = time.monotonic()
        await self.until(lambda: self.reading.at > since and not self.reading.error)

    def _note_change(self):
        self.changes.append(time.monotonic())


@asynccontextmanager
async def rounds_of(make_probe, timeout_s=TIMEOUT_S):
    rounds = Rounds(make_probe, timeout_s)
    try:
        yield rounds
    finally:
        rounds.prober.close()


def http_probe(url):
    return partial(NetworkProbe, Declared(url), FOR_GOOD_S)


def behind_a_proxy(stack, kind):
    if kind == "redis":
        proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
        return proxy, partial(RedisProbe, url, "stalldog", FOR_GOOD_S)
    if kind == "postgres":
        proxy, url = stack.proxy(stack.database_url, stack.postgres_server.port)
        return proxy, partial(PostgresProbe, url, FOR_GOOD_S)
    server = stack.closing(HttpStub(lambda request: request.reply(200)))
    proxy, url = stack.proxy(server.url, server.port)
    return proxy, http_probe(url)


@pytest.mark.parametrize("kind", ["redis", "postgres", "http"])
def test_an_outage_begins_and_ends_while_its_probes_hang_and_their_failure_is_no_news(stack, kind):
    proxy, make_probe = behind_a_proxy(stack, kind)

    async def story():
        async with rounds_of(make_probe) as rounds:
            await rounds.until_up()
            await asyncio.gather(*rounds.running)
            proxy.swallowing = True
            await rounds.until(lambda: len(rounds.running) > 3)
            assert rounds.reading.error == "the probe hangs"

            hanging, proxy.swallowing = rounds.running, False
            await rounds.until_up()
            assert not all(probe.done() for probe in hanging)

            await asyncio.gather(*{*rounds.running} - {*hanging})
            rounds.prober.take_reading()
            changes = len(rounds.changes)
            proxy.cut()
            await asyncio.gather(*hanging)
            assert rounds.prober.take_reading().error is None
            assert len(rounds.changes) == changes >= 2

    asyncio.run(story())


def test_probes_that_hang_are_bounded_and_the_outage_is_still_checked(stack):
    proxy, make_probe = behind_a_proxy(stack, "redis")
    proxy.swallowing = True

    async def story():
        async with rounds_of(make_probe, timeout_s=0.02) as rounds:
            await rounds.until(lambda: len(rounds.running) == MOST_AT_ONCE)
            full_at = time.monotonic()
            await rounds.until(lambda: rounds.reading.at > full_at + 0.2)
            assert len(rounds.probes) == MOST_AT_ONCE
            assert rounds.reading.error == "the probe hangs"
            proxy.restore()
            await rounds.until_up()

    asyncio.run(story())


class HeldServer(HttpStub):
    """It holds each request until the test gives it a status."""

    def __init__(self):
        super().__init__(self._hold)
        self.requests = []

    def answer(self, number, status):
        self.requests[number].status = status
        self.requests[number].set()

    def _hold(self, request):
        self.requests.append(held := threading.Event())
        if held.wait(PATIENCE_S):
            request.reply(held.status)


def test_a_slow_server_has_one_probe_at_a_time_and_is_given_longer(stack):
    server = stack.closing(HeldServer())

    async def story():
        async with rounds_of(http_probe(server.url)) as rounds:
            await rounds.one()
            await asyncio.to_thread(eventually, lambda: server.requests)
            await asyncio.sleep(TIMEOUT_S)
            server.answer(0, 200)
            await rounds.probes[0]
            rounds.prober.take_reading()
            rounds.changes.clear()

            asked_at = time.monotonic()
            while not rounds.changes:
                assert len(rounds.running) <= 1
                await rounds.one()
            assert rounds.changes[0] - asked_at > 2.4 * TIMEOUT_S

    asyncio.run(story())


def test_an_older_answer_never_replaces_a_newer_one(stack):
    server = stack.closing(HeldServer())

    async def story():
        async with rounds_of(http_probe(server.url), timeout_s=FOR_GOOD_S) as rounds:
            await rounds.until(lambda: server.requests)
            newer = asyncio.create_task(rounds.prober.probe_afresh())
            await rounds.until(lambda: len(server.requests) == 2)
            server.answer(1, 503)
            await newer
            server.answer(0, 200)
            await rounds.probes[0]
            assert [rounds.prober.take_reading().error for _ in range(2)] == ["HTTP 503"] * 2

    asyncio.run(story())


@pytest.mark.parametrize("still_out", [False, True])
def test_when_an_old_probe_sees_the_outage_end_only_a_new_one_can_undo_that(stack, still_out):
    """Each look-up is repeated 5 s after it began, so the oldest probe is often the first back."""
    server = stack.closing(HeldServer())

    async def story():
        skipped_s, probes = 0, []
        prober = Prober(
            http_probe(server.url), FOR_GOOD_S, lambda: time.monotonic() + skipped_s, lambda: None
        )

        async def start():
            nonlocal skipped_s
            skipped_s += FOR_GOOD_S
            probes.append(prober.start())
            assert probes[-1]
            await asyncio.to_thread(eventually, lambda: len(server.requests) == len(probes))

        async def error_after(number, status):
            server.answer(number, status)
            await probes[number]
            return prober.take_reading().error

        await start()
        assert await error_after(0, 503) == "HTTP 503"
        for _ in range(3):
            await start()
        assert await error_after(1, 200) is None
        assert await error_after(2, 503) is None
        await start()  # Although the outage's last probe still hangs.
        status, error = (503, "HTTP 503") if still_out else (200, None)
        assert await error_after(4, status) == error
        assert await error_after(3, 503) == error

    asyncio.run(story())


def test_a_new_connection_that_fails_is_seen_though_a_later_probe_has_passed(stack):
    """Or the last look before a heal would miss a server that answers only on old connections."""
    server = stack.closing(HeldServer())

    async def story():
        async with rounds_of(http_probe(server.url), timeout_s=FOR_GOOD_S) as rounds:
            afresh = asyncio.create_task(rounds.prober.probe_afresh())
            await asyncio.to_thread(eventually, lambda: server.requests)
            await rounds.until(lambda: len(server.requests) == 2)
            server.answer(1, 200)
            await rounds.probes[0]
            server.answer(0, 503)
            await afresh
            assert [rounds.prober.take_reading().error for _ in range(2)] == ["HTTP 503", None]

    asyncio.run(story())


def test_drill_14_a_redis_that_flaps_into_a_black_hole_is_one_alert(stack):
    proxy, url = stack.proxy(stack.redis_server.url, stack.redis_server.port)
    worker = stack.worker()
    settings = {"WATCHDOG_REDIS": f"{url}?socket_timeout={FOR_GOOD_S}", "WATCHDOG_SETTLE": "1h"}
    watchdog = stack.watchdog("--mode", "auto", watching=[worker], **settings)
    eventually(lambda: watchdog.sees_well(1))

    def story():
        return stack.inbox.story(without=("backlog", "orders_unheard"))  # Its orders hang too.

    for _ in range(2):
        proxy.swallowing = True
        eventually(lambda: watchdog.status.dependencies[0].state == "down" and story())
        proxy.swallowing = False
        eventually(lambda: watchdog.status.dependencies[0].state == "settling")
    assert story() == ["firing dependency_down"]
    assert watchdog.heals == []
