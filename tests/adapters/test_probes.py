"""What the probe of a library's Redis takes for an outage."""

import pytest
import redis

from stalldog_agent.adapter.broker import Broker
from stalldog_agent.adapter.redis_address import redis_address
from stalldog_agent.monitor.problems import Problems
from support.net import Proxy, reserve_port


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
