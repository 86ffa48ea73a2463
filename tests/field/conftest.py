"""Each test here is one row of a table in docs/tested.md, which is written from the results."""

import json

import pytest

from support.results import record


@pytest.fixture
def row(request):
    """Call it first with the table's name and the cells that name the row. Fill in the rest."""

    def begin(table, name):
        cells = dict(name)
        request.node.row = {"table": table, "name": name, "cells": cells}
        return cells

    return begin


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" and hasattr(item, "row"):
        record(**json.loads(json.dumps(item.row)), passed=report.passed)
    return report
