"""What the probe of a library's Redis takes for an outage, and what it asks there."""

import contextlib
import re
from functools import partial

import pytest
import redis
import rq

from stalldog_agent.adapter.broker import Broker
from stalldog_agent.adapter.redis_address import redis_address
from stalldog_agent.adapter.rq_wait_lists import WaitLists
from stalldog_agent.monitor.problems import Problems
from support.net import Proxy, reserve_port
from support.waiting import eventually


def checker(*ports):
    address = redis_address(*({"host": "127.0.0.1", "port": port} for port in ports))
    return Broker("broker", address, Problems())._check


def test_the_loss_of_one_connection_is_no_outage_and_that_of_the_server_is(stack):
    proxy = stack.closing(Proxy(stack.redis_server.port))
    check = checker(proxy.port)
    check()
    proxy.cut()
    check()
    stack.redis_server.stop()
    with pytest.raises(redis.ConnectionError):
        check()


def test_a_failover_list_is_up_while_any_server_is(stack):
    check = checker(reserve_port(), stack.redis_server.port)
    check()
    stack.redis_server.stop()
    with pytest.raises(redis.ConnectionError):
        check()


def test_a_full_redis_is_down_though_the_check_writes_nothing(stack):
    check = checker(stack.redis_server.port)
    check()
    assert stack.redis.dbsize() == 0
    stack.redis.config_set("maxmemory", 1)
    with pytest.raises(redis.ResponseError, match="maxmemory"):
        check()


class Counting(Proxy):
    requests = b""

    def _pump(self, source, sink, is_reply):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if not is_reply:
                    self.requests += data
                sink.sendall(data)


def rq_broker(stack, port=None):
    """It reads the wait lists of two loops."""
    address = redis_address({"host": "127.0.0.1", "port": port or stack.redis_server.port})
    broker = Broker("broker", address, problems := Problems())
    for name in "ab":
        queues = [rq.Queue(name, connection=stack.redis)]
        broker.readers.append((name, partial(WaitLists().read, queues=queues)))
    return broker, problems


def test_a_check_is_one_call_however_many_loops_it_reads(stack):
    proxy = stack.closing(Counting(stack.redis_server.port))
    broker, _ = rq_broker(stack, proxy.port)
    broker._check()
    proxy.requests = b""
    broker._check()
    assert re.findall(rb"\*\d+\r\n\$\d+\r\n(\w+)", proxy.requests) == [b"EVALSHA"]
    assert [it.queue for it in broker.wait_lists] == ["a", "b"]


@pytest.mark.parametrize("rights", [[], ["-@scripting"], ["resetkeys", "~rq:*"]])
def test_one_bad_key_spoils_only_its_own_wait_list_whatever_the_users_rights(stack, rights):
    stack.redis.set("rq:queue:a", "no list")
    stack.redis.rpush("rq:queue:b", "job")
    stack.redis.execute_command("ACL", "SETUSER", "default", *rights)
    broker, problems = rq_broker(stack)
    broker._check()
    assert [(it.queue, it.waiting) for it in broker.wait_lists] == [("b", 1)]
    (problem,) = problems.read()
    assert "WRONGTYPE" in problem.error


def test_a_replica_is_down_and_is_hung_up_on(stack):
    check = checker(stack.redis_server.port)
    check()
    stack.redis.replicaof("127.0.0.1", reserve_port())
    with pytest.raises(redis.ReadOnlyError):
        check()
    eventually(lambda: len(stack.redis.client_list()) == 1)
