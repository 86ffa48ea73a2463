"""The seeded simulation of the decision core, at length.

python -m bench.simulate [--histories 100000]
"""

import argparse
import sys

from simulation.history import History  # type: ignore[import-not-found, unused-ignore]
from simulation.referee import Violation  # type: ignore[import-not-found, unused-ignore]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--histories", type=int, default=100_000)
    histories = parser.parse_args().histories
    rounds = heals = violations = 0
    for seed in range(histories):
        history = History(seed)
        try:
            heals += history.play()
        except Violation as violation:
            violations += 1
            print(f"seed {seed}, at {history.now}s: {violation}", flush=True)
        rounds += history.rounds
    print(f"{histories:,} histories, {rounds:,} rounds, {heals:,} heals, {violations} violations")
    sys.exit(bool(violations))


if __name__ == "__main__":
    main()
