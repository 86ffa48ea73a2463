"""What a replica says of a job's error holds none of the job's data."""

import json
from dataclasses import dataclass

import pytest

from stalldog_agent.frames.errors import error_text


@dataclass(slots=True)
class Order:
    lines: list


class Unprintable(Exception):
    def __str__(self):
        raise SystemExit


def text_of(statement):
    def handler(order, stage="pool"):
        exec(statement, {**globals(), "name": order.lines[0]["name"], "order": order})

    with pytest.raises(Exception) as caught:  # noqa: PT011
        handler(Order([{"name": "Ada Lovelace", "pin": 4711}]))
    return error_text(caught.value)


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("raise OSError('the pool is closed')", "OSError: the pool is closed"),
        ("raise TimeoutError", "TimeoutError"),
        ("raise Unprintable", "Unprintable"),
        ("1 / 0", "ZeroDivisionError: division by zero"),
        ("None.id", "AttributeError: 'NoneType' object has no attribute 'id'"),
        ("{}['email']", "KeyError: 'email'"),
        ("{}[name]", "KeyError: '…'"),
        ("int(name.upper())", "ValueError: invalid literal for int() with base 10: '…'"),
        (
            "open(f'/no/{name.lower()}')",
            "FileNotFoundError: [Errno 2] No such file or directory: '…'",
        ),
        ("raise ValueError(name)", "ValueError: …"),
        ("why = f'no room for {name}'; raise OSError(why)", "OSError: no room for …"),
        ('raise ValueError(f"can\'t bill {name} today")', "ValueError: can't bill … today"),
        ("raise ValueError(f\"wrong pin {order.lines[0]['pin']}\")", "ValueError: wrong pin …"),
        ("raise ValueError(f'bad {json.dumps(order.lines)}')", "ValueError: bad …"),
        ("raise ValueError(f'a duplicate key\\n{name.upper()}')", "ValueError: a duplicate key"),
    ],
)
def test_the_values_of_variables_are_left_out(statement, text):
    assert text_of(statement) == text


@pytest.mark.parametrize(
    ("said", "text"),
    [
        ("E: 404 for https://shop.test/users/ada?key=1", "E: 404 for https://shop.test/…"),
        ("E: no mail to ada@shop.test, card 41111111", "E: no mail to …, card …"),
        ("E: a duplicate DETAIL: Key (id)=(ada) exists", "E: a duplicate DETAIL: …"),
        ("E: failed [parameters: ('ada', 1)]", "E: failed …"),
        ("E: cut short in 'Ada Love", "E: cut short in '…'"),
        ("E: redis://:hunter2@cache:6379 refused", "E: redis://:***@cache:6379 refused"),
        ("E: nothing for Grace in Graceland", "E: nothing for … in Graceland"),
    ],
)
def test_data_is_told_by_its_shape_or_by_the_payload(said, text):
    assert error_text(said, json.loads('{"to": ["Grace"]}')) == text
