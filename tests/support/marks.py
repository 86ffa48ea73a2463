"""Apart from the other helpers, which the benchmarks import without pytest."""

import pytest

from support.adapters import PYTHONS

on_one_python = pytest.mark.parametrize("programs", PYTHONS[:1], indirect=True)
"""For a test of the agent in which the interpreter plays no part."""
