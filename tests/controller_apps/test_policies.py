from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from brokerlab.controller_apps.virtual_ip import policies
from brokerlab.controller_apps.virtual_ip.policies import Candidate
from brokerlab.controller_apps.virtual_ip.traffic import POLL_S, Traffic
from brokerlab.formats.errors import BadInput
from brokerlab.testbed.examples import EXAMPLES

CLIENT = ("10.0.1.1", 40000)


def broker(name, weight=1, connections=0, bits_per_s=0.0, unmeasured=0):
    return Candidate(name, weight, connections, bits_per_s, unmeasured)


def place(policy, brokers, count):
    """The names chosen for a burst of connections that stay open."""
    policy, chosen = policies.load(policy, {}), []
    for port in range(count):
        choice = policy.choose(("10.0.1.1", port), brokers)
        more = replace(choice, connections=choice.connections + 1, unmeasured=choice.unmeasured + 1)
        brokers = [more if each is choice else each for each in brokers]
        chosen.append(choice.name)
    return chosen


@pytest.mark.parametrize("policy", ["round-robin", "least-connections", "bandwidth"])
@given(weights=st.lists(st.integers(1, 9), min_size=1, max_size=5))
def test_shares_follow_the_weights(policy, weights):
    shares = Counter(place(policy, list(map(broker, "abcde", weights)), 4 * sum(weights)))
    for name, weight in zip("abcde", weights, strict=False):
        assert abs(shares[name] - 4 * weight) <= 1


def test_round_robin_spreads_a_heavy_brokers_turns():
    assert "".join(place("round-robin", [broker("a", 2), broker("b")], 6)) == "abaaba"


def test_primary_does_not_take_back():
    policy = policies.Primary()
    assert policy.choose(CLIENT, [broker("a"), broker("b")]).name == "a"
    assert policy.choose(CLIENT, [broker("b")]).name == "b"
    assert policy.choose(CLIENT, [broker("a"), broker("b")]).name == "b"


def test_a_new_masters_primary_is_where_the_clients_are():
    assert place("primary", [broker("a", 9), broker("b", connections=1)], 2) == ["b", "b"]


def test_bandwidth_prefers_many_quiet_clients_to_one_loud_one():
    brokers = [broker("a", 1, 1, 1e6), broker("b", 1, 9, 1e3)]
    assert place("bandwidth", brokers, 1) == ["b"]
    assert place("least-connections", brokers, 1) == ["a"]


def test_bandwidth_spreads_a_burst_that_the_counters_do_not_show_yet():
    shares = Counter(place("bandwidth", [broker("a", 1, 1, 2e6), broker("b", 1, 1, 1e6)], 20))
    assert 9 <= shares["a"] <= 10


def test_traffic_is_the_last_seconds_and_survives_a_counter_that_restarts():
    traffic = Traffic()
    for turn, counter in enumerate([0, 9000, 9100, 9200, 100, 200]):
        traffic.counted(counter, turn * POLL_S)
    assert (traffic.total_bytes, traffic.bits_per_s) == (9400, 8 * 100 / POLL_S)


def test_the_shipped_example_takes_its_option_as_a_number():
    policy = policies.load(f"{EXAMPLES / 'own' / 'fill_first.py'}:FillFirst", {"limit": 2})
    assert policy.choose(CLIENT, [broker("a", connections=1), broker("b")]).name == "a"
    assert policy.choose(CLIENT, [broker("a", connections=2), broker("b")]).name == "b"


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        ("class Mine: pass", "no subclass of brokerlab.Policy named Mine"),
        ("class Mine(Policy): pass", "needs a method `choose"),
        ("\nimport nowhere", "mine.py:3: ModuleNotFoundError"),
        ("class Mine(Policy):\n    def choose(self): pass", "mine.py: TypeError: Mine.. takes no"),
    ],
)
def test_a_users_mistake_is_named(tmp_path, source, complaint):
    (tmp_path / "mine.py").write_text(f"from brokerlab import Policy\n{source}\n")
    with pytest.raises(BadInput, match=complaint):
        policies.load(f"{tmp_path / 'mine.py'}:Mine", {"option": 1})
