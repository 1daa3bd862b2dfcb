"""A command counts only once a switch holds it, since the next master reads it from there."""

import asyncio
from random import Random
from types import SimpleNamespace

import pytest

from brokerlab.controller_apps.admin.commands import Admin
from brokerlab.controller_apps.admin.requests import Request
from brokerlab.controller_apps.master import Master
from brokerlab.controller_apps.virtual_ip.policies import Primary
from tests.controller_apps.world import World


@pytest.fixture
def world():
    return World()


def drain(master, meanwhile):
    """The reply to `drain b1`. `meanwhile` acts on the sessions while the switch is silent."""
    sessions = SimpleNamespace(master=master, now=lambda: 0.0, wake=lambda: None)
    admin = Admin("c1", sessions, lambda *event, **fields: None)

    async def ask():
        reply = asyncio.create_task(admin.answer(Request(command="drain", broker="b1")))
        for _ in range(5):
            await asyncio.sleep(0)
        meanwhile(sessions)
        return await asyncio.wait_for(reply, 10)

    return asyncio.run(ask())


def test_a_change_is_acknowledged_once_the_switch_has_taken_it(world):
    def take(sessions):
        world.settle()
        world.cluster.barrier_done(1, world.barriers[-1], world.now)
        world.settle()

    reply = drain(world.master, take)
    assert (reply.error, reply.brokers[0].standing) == ("", "out")


def test_a_master_that_is_deposed_meanwhile_says_so(world):
    reply = drain(world.master, lambda sessions: setattr(sessions, "master", None))
    assert "ask the new master" in reply.error


def test_a_master_with_no_switch_left_keeps_the_change_for_its_return(world):
    assert not drain(world.master, lambda sessions: world.master.switch_down(1)).error
    assert world.cluster.members.records["b1"].drained


def test_a_claimant_that_has_read_no_switch_takes_no_change(world):
    claimant = Master(world.config, Primary(), 2, Random(1), 0)
    assert "not the master" in drain(claimant, lambda sessions: None).error
    assert not claimant.cluster.members.records["b1"].drained
