"""What a joiner does when its broker has no room."""

import asyncio
from unittest import mock

import pytest

from brokerlab.listeners import job_runner
from brokerlab.listeners.jobs import Load
from brokerlab.listeners.replica import Diverged, Replica


@pytest.mark.parametrize("is_overfull", [False, True])
def test_it_reads_no_donor_and_sheds_only_a_backlog_that_the_donor_lacks(monkeypatch, is_overfull):
    monkeypatch.setattr(job_runner, "end_stale_connections", mock.AsyncMock())
    replica, peers = mock.create_autospec(Replica, instance=True), mock.AsyncMock()
    replica.require_room.side_effect = Diverged("a disk alarm")
    replica.is_overfull.return_value = is_overfull
    replication = mock.Mock(replica=replica, unreplicated=list)
    runner = job_runner.JobRunner(mock.Mock(replication=None), peers, lambda: replication)
    with pytest.raises(Diverged, match="a disk alarm"):
        asyncio.run(runner.run(Load(1, "b2")))
    assert (peers.connect.called, replica.discard.called) == (False, is_overfull)
