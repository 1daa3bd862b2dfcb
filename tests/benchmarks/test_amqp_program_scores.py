"""What makes the benchmark of generated AMQP programs fail."""

import pytest

from brokerlab.benchmarks.amqp_programs import failure
from brokerlab.benchmarks.amqp_programs.trial import Comparison

RIGHT = Comparison("p", {"q": 1}, {"q": 1}, 0, [])


@pytest.mark.parametrize(
    ("change", "count", "expected"),
    [
        ({"found_lost": {}}, 1, "1 wrong pass, 1 wrong count"),
        ({"truly_lost": {}}, 1, "1 wrong fail, 1 wrong count"),
        ({"misrouted": ["q"]}, 1, "1 misrouted"),
        ({"unknown": 1}, 9, ""),
        ({"unknown": 1}, 10, "10 unknown"),
    ],
)
def test_any_wrong_answer_fails_it_and_so_does_one_unknown_in_a_hundred(change, count, expected):
    comparisons = [RIGHT._replace(**change)] * count + [RIGHT] * (1000 - count)
    assert failure(comparisons, unexpected=0) == expected
