"""The lab's messages, over a cluster that loses, repeats and reorders frames."""

import random

import pytest

from brokerlab.systems.scheduling.lab.sessions import Sessions


def exchange(ends, now=0.0):
    """Carry frames until there are none. Returns the arrivals at each end."""
    arrivals = {name: [] for name in ends}
    while frames := [frame for end in ends.values() for frame in end.frames()]:
        for to, frame in frames:
            arrivals[to].append(ends[to].receive(frame, now))
    return arrivals


@pytest.mark.parametrize("seed", range(10))
def test_messages_arrive_once_and_in_order(seed):
    rng, ends = random.Random(seed), {"a": Sessions("a", 1, 2), "b": Sessions("b", 2, 2)}
    got, flying = {"a": [], "b": []}, []
    for turn in range(400):
        if turn < 300:
            ends["a"].send("b", turn)
            ends["b"].send("a", -turn)
        for end in ends.values():
            if turn % 5 == 0:
                end.beat(0)
            flying += [frame for frame in end.frames() for _ in range(rng.choice([0, 1, 1, 2]))]
        rng.shuffle(flying)
        while len(flying) > 2:
            to, frame = flying.pop()
            got[to] += ends[to].receive(frame, 0).messages
    assert got == {"b": list(range(300)), "a": [-n for n in range(300)]}


def test_a_silent_worker_falls_once_and_comes_back():
    ends = {"s": Sessions("s", 1, 2), "w": Sessions("w", 2, 2)}
    ends["s"].watch("w", 0)
    exchange(ends)
    assert [ends["s"].beat(now) for now in (1.9, 2.1, 2.6)] == [[], ["w"], []]
    assert [arrival.is_back for arrival in exchange(ends, 3)["s"]] == [True]


def test_a_restarted_worker_is_noticed_and_gets_nothing_that_was_for_the_last():
    ends = {"s": Sessions("s", 1, 2), "w": Sessions("w", 2, 2)}
    ends["s"].watch("w", 0)
    exchange(ends)
    ends["s"].send("w", "old")
    ends["w"] = Sessions("w", 3, 2)
    arrivals = exchange(ends)
    assert arrivals["s"][0].is_back
    ends["s"].send("w", "new")
    arrived = arrivals["w"] + exchange(ends)["w"]
    assert [message for arrival in arrived for message in arrival.messages] == ["new"]
