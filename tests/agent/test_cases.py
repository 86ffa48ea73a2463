"""Holds the agent to the tables in tests/cases. tests/node/cases.mjs does so for JavaScript."""

import copy
import json
import re
import socket
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from stalldog_agent.helper.metrics import render
from stalldog_agent.local_fault import job_timeout_s
from stalldog_agent.orders.standing import Reply, StandingOrders
from stalldog_agent.settings import Settings
from stalldog_agent.text import clean
from stalldog_agent.urls import redis_place
from stalldog_agent.values import ConfigError

SETTINGS, REDACTION, ORDERS, METRICS = (
    json.loads((Path(__file__).parents[1] / f"cases/{name}.json").read_text(encoding="utf-8"))
    for name in ("settings", "redaction", "orders", "metrics")
)


def each_case_of(table):
    return pytest.mark.parametrize("case", table["cases"], ids=lambda case: case["name"])


def only(found, wanted):
    return {key: found[key] for key in wanted}


@each_case_of(REDACTION)
def test_redaction(case):
    assert clean(case["text"], case.get("limit", 200)) == case["shown"]


def variable_in(message):
    assert SETTINGS["secret"] not in message
    assert "\n" not in message
    return re.search("[A-Z]+_[A-Z_]+", message)[0].removesuffix("_FILE")


def redis_parts(text):
    url = urlsplit(text)
    login = [unquote(part or "") for part in (url.username, url.password)]
    database = int(url.path.strip("/") or 0)
    return [url.scheme == "rediss", *login, url.hostname, url.port or 6379, database]


def with_port(text):
    url = urlsplit(text)
    return text if url.port else url._replace(netloc=f"{url.netloc}:443").geturl()


@each_case_of(SETTINGS)
def test_settings(case, tmp_path):
    environ = dict(case["variables"])
    for name, text in case.get("files", {}).items():
        (tmp_path / name).write_text(text, encoding="utf-8")
        environ[name] = str(tmp_path / name)
    if "refused" in case:
        with pytest.raises(ConfigError) as refusal:
            Settings.from_environment(environ)
        assert variable_in(str(refusal.value)) == case["refused"]
        return

    settings = Settings.from_environment(environ)
    found = {
        "replica_id": None if settings.replica_id == socket.gethostname() else settings.replica_id,
        "service": settings.service,
        "namespace": settings.namespace,
        "mode": settings.mode.value,
        "host": settings.health_host or None,
        "port": settings.health_port,
        "redis": settings.redis_url and redis_parts(settings.redis_url),
        "watchdog": settings.watchdog_url and with_port(settings.watchdog_url),
        "token": settings.token,
        "problem": settings.watchdog_problem and variable_in(settings.watchdog_problem),
        "stop_grace_s": settings.stated_grace_s,
        "lease_s": settings.heartbeat_lease_s,
        "timings": settings.own_timings,
        "ignored": sorted(map(variable_in, settings.ignored)),
    }
    assert found == SETTINGS["defaults"] | case["gives"]


def ask(standing, via, now, answer):
    if answer == "unclear":
        standing.cannot_tell(via)
    elif answer == "nobody":
        standing.heard(via, now, None)
    else:
        orders = answer.get("orders", {})
        whole = ORDERS["orders"] | orders if isinstance(orders, dict) else orders
        standing.heard(via, now, Reply(answer.get("age_s", 0), whole, answer.get("grant")))


@each_case_of(ORDERS)
def test_orders(case):
    now = 1000
    standing = StandingOrders(Settings.from_environment(case["variables"]), lambda: now)
    for number, step in enumerate(case["steps"]):
        for _ in range(step.get("times", 1)):
            now += step.get("wait_s", 1)
            for via in ("url", "redis"):
                if via in step:
                    ask(standing, via, now, step[via])
        grant, expected = standing.grant, step.get("expect", {})
        found = {
            "mode": standing.mode.value,
            "may_exit": standing.may_exit,
            "grant": grant and [grant.for_s, grant.stop_grace_s],
            "failing": bool(grant and grant.failing),
            "limits": [
                [queue, name, job_timeout_s(standing.job_timeouts, queue, name)]
                for queue, name, _ in expected.get("limits", ())
            ],
            "via": standing.via,
            "listens": vars(standing.listens),
            "watchdog_id": standing.watchdog_id,
            "alone": standing.alone,
            "foreign": standing.redis_is_foreign,
            **vars(standing.timings),
        }
        assert only(found, expected) == expected, f"step {number}"


def test_the_place_of_sentinels_does_not_depend_on_their_order():
    """Not in a table, since JavaScript takes no such URL."""
    place = "a:26379,b:5000/main/2"
    assert redis_place("redis+sentinel://:hunter2@b:5000,a/main/2") == place
    assert redis_place("rediss+sentinel://a,b:5000/main?db=2&sentinel_password=hunter2") == place


@each_case_of(METRICS)
def test_metrics(case):
    document = copy.deepcopy(METRICS["document"])
    for part, rows, row in (
        ("local", "consumers", "consumer"),
        ("shared", "wait_lists", "wait_list"),
    ):
        document[part][rows] = [METRICS[row] | change for change in case.get(rows, [{}])]
    text = render(document)
    names = list(METRICS["cases"][0]["series"])
    types = re.findall(r"(?m)^# TYPE stalldog_worker_(\w+) (\w+)$", text)
    assert types == [(name, "counter" if name.endswith("_total") else "gauge") for name in names]

    found = {name: [] for name in names}
    for line in re.findall("(?m)^[^#\n].*", text):
        name, labels, value = re.fullmatch(r"stalldog_worker_(\w+)\{(.*)\} (\S+)", line).groups()
        own = dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels))
        assert own.pop("service") == document["replica"]["service"]
        assert own.pop("replica") == document["replica"]["id"]
        found[name].append([own, float(value)])
    assert only(found, case["series"]) == case["series"]
