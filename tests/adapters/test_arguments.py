"""What the adapters make of their arguments and of a library's connection, with no I/O."""

import subprocess
import sys

import pytest
import redis
import redis.asyncio
from celery import Celery
from redis.credentials import UsernamePasswordCredentialProvider

from stalldog_agent import bullmq, celery, loop, rq
from stalldog_agent.adapter.broker import same_server
from stalldog_agent.adapter.celery_address import address_of
from stalldog_agent.adapter.redis_address import address_of_client
from stalldog_agent.clients.connect import sync_client
from stalldog_worker import ConfigError


def options(url):
    return sync_client(url, 1).connection_pool.connection_kwargs


@pytest.mark.parametrize(
    ("client", "expected"),
    [
        (redis.Redis(), {"host": "localhost", "port": 6379, "db": 0}),
        (redis.asyncio.Redis(host="::1", db=3), {"host": "::1", "db": 3}),
        (redis.Redis(username="a b", password="p@/:#"), {"username": "a b", "password": "p@/:#"}),
        (redis.Redis(unix_socket_path="/run/r s", db=2), {"path": "/run/r s", "db": 2}),
        (
            redis.Redis(ssl=True, ssl_ca_certs="/ca", ssl_cert_reqs=None, ssl_check_hostname=False),
            {"ssl_ca_certs": "/ca", "ssl_cert_reqs": "none", "ssl_check_hostname": False},
        ),
        (redis.asyncio.from_url("rediss://localhost"), {"ssl_cert_reqs": "required"}),
    ],
)
def test_our_own_connection_goes_where_the_librarys_does(client, expected):
    address = address_of_client(client)
    assert options(address.redis_url).items() >= expected.items()
    probe = address.servers[0]().connection_pool
    assert probe.connection_class(**probe.connection_kwargs).db == expected.get("db", 0)


def test_a_rotating_login_is_borrowed_and_no_url_stands_for_it():
    provider = UsernamePasswordCredentialProvider("a", "b")
    address = address_of_client(redis.Redis(credential_provider=provider))
    assert address.redis_url is None
    assert address.servers[0]().connection_pool.connection_kwargs["credential_provider"] is provider


def test_sentinels_keep_a_login_and_tls_of_their_own():
    sentinels = redis.asyncio.Sentinel([("localhost", 1)], sentinel_kwargs={"password": "theirs"})
    address = address_of_client(sentinels.master_for("main", password="its", db=2, ssl=True))
    pool = address.servers[0]().connection_pool
    assert pool.connection_kwargs.items() >= {"password": "its", "db": 2}.items()
    assert issubclass(pool.connection_class, redis.SSLConnection)
    (sentinel,) = (it.connection_pool for it in pool.sentinel_manager.sentinels)
    assert sentinel.connection_kwargs.items() >= {"password": "theirs", "port": 1}.items()
    assert sentinel.connection_class is redis.Connection


@pytest.mark.parametrize(
    ("broker", "url"),
    [
        ("redis://", "redis://127.0.0.1:6379/0"),
        ("redis://u:p%40@localhost:1/2", "redis://u:p%40@localhost:1/2"),
        ("rediss://localhost?ssl_cert_reqs=none", "rediss://localhost:6379/0?ssl_cert_reqs=none"),
        ("redis+socket:///run/redis?virtual_host=3", "unix:///run/redis?db=3"),
        ("redis://localhost:1;redis://localhost:2", None),
        ("sentinel://localhost", None),
        ("amqp://localhost", None),
    ],
)
def test_celerys_broker_url(broker, url):
    assert address_of(Celery(broker=broker).connection_for_read()).redis_url == url


def test_each_server_of_a_failover_list_is_probed():
    app = Celery(broker="redis://localhost:1/3;redis://:secret@localhost:2")
    pools = [make().connection_pool for make in address_of(app.connection_for_read()).servers]
    logins = [(it.connection_kwargs["port"], it.connection_kwargs.get("password")) for it in pools]
    assert logins == [(1, None), (2, "secret")]


def test_another_database_is_the_same_server():
    assert same_server("redis://localhost/1", "redis://:secret@localhost:6379/0")
    assert not same_server("redis://localhost", "redis://localhost:6380")
    assert not same_server("redis://localhost", "redis+sentinel://localhost:1,localhost:2/main")


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: bullmq.watch(object()), "give a bullmq.Worker"),
        (lambda: celery.watch("tasks"), "give the Celery app"),
        (lambda: celery.watch(Celery(), timeout="soon"), "timeout: cannot use 'soon'"),
        (lambda: celery.watch(Celery(), depends_on={"s3": "up"}), "give s3 a plain function"),
        (lambda: rq.watch(rq.Worker), "give an RQ worker"),
        (lambda: loop.watch("", fetch_every=1), "queue: cannot use"),
        (lambda: loop.watch("q", fetch_every=0), "fetch_every: cannot use 0"),
        (lambda: loop.watch("q", fetch_every=1, concurrency=0), "concurrency: cannot use 0"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(call, words):
    with pytest.raises(ConfigError, match=words):
        call()


def test_an_adapter_imports_no_other_library():
    source = """
import importlib, sys
libraries = {"bullmq", "celery", "rq", "docker", "typer"}
for name, own in ("loop", set()), ("bullmq", set()), ("rq", {"rq"}), ("celery", {"celery"}):
    before = set(sys.modules)
    importlib.import_module(f"stalldog_agent.{name}")
    assert libraries & (set(sys.modules) - before) == own, name
"""
    subprocess.run([sys.executable, "-c", source], check=True)
