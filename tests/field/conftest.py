"""Each test here fills rows of a table in docs/tested.md, which is written from the results."""

import json

import pytest

from support.results import record


@pytest.fixture
def row(request):
    """Call it first with the table's name and the cells that name the row. Fill in the rest.

    A test that begins another row has passed the one before.
    """
    request.node.rows = []

    def begin(table, name):
        cells = dict(name)
        request.node.rows.append({"table": table, "name": name, "cells": cells})
        return cells

    return begin


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    for row in getattr(item, "rows", ()) if call.when == "call" else ():
        record(**json.loads(json.dumps(row)), passed=report.passed or row is not item.rows[-1])
    return report
