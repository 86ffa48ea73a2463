import math

import pytest

from stalldog.supervisor import next_round_in_s


@pytest.mark.parametrize("crossing_s", [0.5, 1.9, 2.0, 2.1, 2.49, 2.6, 4.25, 5.0])
def test_a_round_falls_on_the_moment_that_a_silence_starts_to_count(crossing_s):
    gaps_s = []
    while sum(gaps_s) < crossing_s - 1e-9:
        gaps_s.append(next_round_in_s(2.0, crossing_s - sum(gaps_s), 2.0))
    assert sum(gaps_s) == pytest.approx(crossing_s)
    assert 0.5 <= min(gaps_s) <= max(gaps_s) <= 2.0


def test_rounds_keep_their_distance_whatever_the_crossings():
    assert next_round_in_s(2.0, 0.01, 2.0) == 0.5
    assert next_round_in_s(2.0, math.inf, 2.0) == 2.0
