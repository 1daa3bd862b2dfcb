from array import array
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from brokerlab.listeners.mqtt.listing import Backlog, Listing, differences

# Keys whose bytes also match across the borders between keys.
keys = st.lists(st.sampled_from([0, 1, 1 << 8, 1 << 56, 2]), max_size=4)


def listing(held):
    return Listing({b"c": []}, {b"c": Backlog(array("Q", held).tobytes())})


@settings(max_examples=200, derandomize=True)
@given(keys, keys, keys, keys, keys)
def test_backlogs_differ_by_just_the_messages_that_one_has_more_of(common, a, b, c, d):
    own, peer = a + common + b, c + common + d
    expected = {(True, key): n for key, n in (Counter(peer) - Counter(own)).items()}
    expected |= {(False, key): n for key, n in (Counter(own) - Counter(peer)).items()}
    found = differences(listing(own), listing(peer))
    assert {(each.is_lacking, each.key): n for each, n in found.items()} == expected
