"""Apps' threads wait, time out and die as green threads do."""

import threading

import pytest

from brokerlab.controller_apps.ryu_apps import threads


@pytest.fixture(autouse=True)
def released():
    threads.release()


@pytest.mark.parametrize("wait", [lambda: threads.Event().wait(), lambda: threads.sleep(600)])
def test_a_killed_thread_has_cleaned_up_when_the_kill_returns(monkeypatch, wait):
    """stplib starts a timer's successor at once, whose state a late `finally` would clear."""
    monkeypatch.setattr(threads, "_KILL_CHECK_S", 600)
    steps, waiting = [], threading.Event()

    def victim():
        try:
            waiting.set()
            wait()
            steps.append("went on")
        finally:
            steps.append("cleaned up")

    thread = threads.spawn_after(0, victim)
    waiting.wait()
    with threads.in_turn():
        thread.kill()
        assert steps == ["cleaned up"]


def test_a_timeout_ends_a_wait_unless_the_event_came_first():
    event = threads.Event()
    with threads.in_turn():
        with pytest.raises(threads.Timeout), threads.Timeout(0.01):
            event.wait()
        threads.spawn_after(0, event.set)
        with threads.Timeout(600):
            assert event.wait()
