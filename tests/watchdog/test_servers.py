"""A service may have a Redis or a Postgres of its own."""

import pytest

from stalldog.cli.demo.servers import RedisServer
from stalldog.config import load
from stalldog_agent.values import ConfigError
from support.net import get, reserve_port
from support.waiting import eventually


def test_each_url_is_one_dependency_however_it_is_given(tmp_path):
    (tmp_path / "watchdog.toml").write_text(
        'redis = "redis://general"\n'
        '[services.sms]\nredis = "redis://:secret@other/1"\n'
        '[services.web]\nredis = "redis://general"\npostgres = "postgresql://db/web"\n'
    )
    variables = {"WATCHDOG_SERVICES": "mail.redis=redis://:secret@other/1, mail.mode=auto"}
    limits = load({"config": str(tmp_path / "watchdog.toml")}, variables).limits
    assert {name: limits.of(name).servers for name in ("mail", "sms", "web", "any")} == {
        "mail": {"redis": "redis:mail+sms"},
        "sms": {"redis": "redis:mail+sms"},
        "web": {"redis": "redis", "postgres": "postgres:web"},
        "any": {"redis": "redis"},
    }
    with pytest.raises(ConfigError, match=r"mail\.redis: cannot use that value"):
        load({"services": ["mail.redis=mysql://me:secret@db"]}, {})


def test_a_service_is_healed_through_its_own_redis_while_the_general_one_is_down(stack):
    own = RedisServer(stack.folder / "own", reserve_port())
    stack.callback(own.stop)
    own.start()
    worker = stack.worker(wait=False)
    mail = stack.worker("mail-1", REDIS_URL=own.url, WATCHDOG_SERVICE="mail")
    flags = ["--target", f"mail={mail.url}", "--services", f"mail.redis={own.url}"]
    watchdog = stack.watchdog("--mode", "self-exit", *flags, watching=[worker])
    eventually(lambda: watchdog.sees_well(2))
    assert "redis:mail evicts no keys" in stack.cli("doctor", *flags).stdout

    stack.redis_server.stop()
    mail.park()
    assert mail.wait() == 75
    assert "with no watchdog to ask" not in mail.log
    assert [heal["name"] for heal in watchdog.heals] == ["mail-1"]
    assert watchdog.verdicts["worker-1"] == "held"
    [outage] = eventually(lambda: stack.inbox.find("firing", "dependency_down"))
    assert outage["evidence"]["dependency"] == "redis"
    metrics = get(f"{watchdog.url}/metrics")[1]
    assert 'stalldog_dependency_up{dependency="redis"} 0' in metrics
    assert 'stalldog_dependency_up{dependency="redis:mail"} 1' in metrics


def test_the_outage_of_one_services_postgres_holds_that_service_alone(stack):
    proxy, own_url = stack.proxy(stack.database_url, stack.postgres_server.port)
    worker = stack.worker(wait=False, DATABASE_URL=stack.database_url)
    mail = stack.worker("mail-1", DATABASE_URL=own_url, WATCHDOG_SERVICE="mail")
    flags = ["--target", f"mail={mail.url}", "--services", f"mail.postgres={own_url}"]
    watchdog = stack.watchdog(
        "--mode", "self-exit", *flags, watching=[worker], WATCHDOG_POSTGRES=stack.database_url
    )
    eventually(lambda: watchdog.sees_well(2))

    proxy.swallowing = True
    [outage] = eventually(lambda: stack.inbox.find("firing", "dependency_down"))
    assert outage["evidence"]["dependency"] == "postgres:mail"
    mail.park()
    worker.park()
    assert worker.wait() == 75
    assert [heal["name"] for heal in watchdog.heals] == ["worker-1"]
    assert watchdog.verdicts["mail-1"] == "held"
    assert mail.alive
