"""Benchmarks, at default settings. They use the tests' servers, processes and containers."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
