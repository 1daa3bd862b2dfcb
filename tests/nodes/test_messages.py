from hypothesis import given
from hypothesis import strategies as st

from brokerlab.nodes.messages import Parts


@given(st.integers(1, 6000), st.randoms(use_true_random=False))
def test_a_long_message_survives_repeats_and_any_order(size, random):
    payload = b"[" + bytes(n % 251 for n in range(size))
    parts = list(Parts().split(payload))
    parts += parts[1:]
    random.shuffle(parts)
    receiver = Parts()
    assert {receiver.join("g1", part) for part in parts} - {None} == {payload}
