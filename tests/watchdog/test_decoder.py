"""Whatever a replica sends, the decoder gives the contract or a reason, and the core copes."""

import json

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from stalldog.config import load
from stalldog.decide.facts import Endpoint, Observation, Replica, Sample, Trouble
from stalldog.decide.policy import Policy
from stalldog.decide.round import Memory, decide
from stalldog.observe.health import MAX_ANSWER_BYTES, decode
from stalldog_agent.contract import Health

DOCUMENT = {
    "contract": 1,
    "status": "unhealthy",
    "replica": {"id": "w", "service": "s", "boot_id": "b", "uptime_s": 812.4, "phase": "running"},
    "local": {
        "ok": False,
        "reason": "fetch_parked",
        "consumers": [
            {"queue": "store", "running": True, "paused": False, "concurrency": 10}
            | {"in_flight": 0, "overdue": 0, "jobs_taken": 4182, "last_job_taken_age_s": 41.2}
            | {"fetch_silence_s": 41.2, "fetch_every_s": 1.0, "needs": ["redis"]}
        ],
    },
    "shared": {
        "ok": True,
        "dependencies": {"redis": {"ok": True, "latency_ms": 0.4, "last_down_age_s": 900}},
        "wait_lists": [{"queue": "store", "waiting": 37, "oldest_age_s": 399.8, "paused": False}],
    },
}
SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = st.recursive(
    SCALARS, lambda it: st.lists(it) | st.dictionaries(st.text(), it), max_leaves=4
)


def places(value, path=()):
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield (*path, key)
        yield from places(value[key], (*path, key))


def changed(path, value):
    document = container = json.loads(json.dumps(DOCUMENT))
    for key in path[:-1]:
        container = container[key]
    container[path[-1]] = value
    return json.dumps(document).encode()


def assert_contract_or_reason(answer):
    if not isinstance(answer, Health):
        assert answer[0] is Trouble.NOT_CONTRACT
        assert answer[1].isprintable()
        assert 0 < len(answer[1]) <= 300


@given(
    st.sampled_from([200, 503, 204, 302, 500]), st.binary() | VALUES.map(json.dumps).map(str.encode)
)
def test_anything_else_is_not_the_contract(status, body):
    answer = decode(status, body)
    assert not isinstance(answer, Health)
    assert_contract_or_reason(answer)


@given(st.data())
def test_a_cut_or_corrupted_document_never_raises(data):
    body = bytearray(json.dumps(DOCUMENT).encode())
    at = data.draw(st.integers(0, len(body) - 1))
    assert not isinstance(decode(200, bytes(body[:at])), Health)
    body[at] = data.draw(st.integers(0, 255))
    assert_contract_or_reason(decode(200, bytes(body)))


@settings(max_examples=300)
@given(st.sampled_from(list(places(DOCUMENT))), VALUES)
def test_whatever_the_decoder_accepts_the_core_can_judge_and_store(path, value):
    answer = decode(503, changed(path, value))
    assert_contract_or_reason(answer)
    replica = Replica(key="k", service="s", name="n", endpoint=Endpoint("http://h", "h", 1))
    memory = Memory()
    for now in range(0, 24, 4) if isinstance(answer, Health) else ():
        seen = Observation(now=now, replicas=(replica,), samples={"k": Sample(now, answer)})
        decision = decide(memory, seen, Policy(), load({}, {}).limits)
        assert all(alert.text.isprintable() for alert in decision.alerts)
        memory = msgspec.json.decode(msgspec.json.encode(decision.memory), type=Memory)


@given(st.sampled_from([(), ("replica",), ("local",), ("local", "consumers", 0)]), st.text("xyz"))
def test_unknown_fields_are_ignored(path, name):
    known = decode(200, json.dumps(DOCUMENT).encode())
    assert isinstance(known, Health)
    assert decode(200, changed((*path, f"new_{name}"), {"from": ["a later", 1.0]})) == known


def test_nesting_as_deep_as_the_size_limit_allows_is_refused():
    body = b'{"unknown":' + b"[" * MAX_ANSWER_BYTES
    assert decode(200, body)[0] is Trouble.NOT_CONTRACT


def test_another_version_of_the_contract_is_not_guessed_at():
    assert "contract" in decode(200, changed(("contract",), 2))[1]
