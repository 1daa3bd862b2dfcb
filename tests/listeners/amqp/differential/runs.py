"""Many programs that share a broker and its faults.

AMQP_PROGRAMS=300 runs more of them, and AMQP_FIRST_SEED other ones.
"""

import os
import random
from functools import partial

from tests.listeners.amqp.differential.clients import CLIENTS, Pika
from tests.listeners.amqp.differential.programs import Program

FIRST_SEED = int(os.environ.get("AMQP_FIRST_SEED", "0"))
SEEDS = range(FIRST_SEED, FIRST_SEED + int(os.environ.get("AMQP_PROGRAMS", "6")))


def run_programs(url, rejoin, fail_over):
    """Each program meets a rejoin, a failover and another rejoin, at steps of its own."""
    programs = [Program(seed, partial(CLIENTS[seed % len(CLIENTS)], url)) for seed in SEEDS]
    steps = [random.Random(seed) for seed in SEEDS]

    def run_all(*, reconnect=False):
        for program, chance in zip(programs, steps, strict=True):
            if reconnect:
                program.reconnect()
            program.run(chance.randint(10, 40))

    try:
        run_all(reconnect=True)
        rejoin()
        run_all()
        fail_over()
        run_all(reconnect=True)
        rejoin()
        run_all()
        for program in programs:
            program.give_back()
    finally:
        for program in programs:
            program.abandon()
    return programs


def leftovers(programs, url, keep=False):
    """What each queue holds, in no order. Unless they are kept, the queues are deleted.

    Each is given back at once, since messages that stay held from a quorum queue count as missing.
    """
    client, found = Pika(url), {}
    for program in programs:
        for queue in (*program.kinds, program.dead):
            found[queue] = sorted(repr(one[1:]) for one in client.get_all(queue))
            if not keep:
                client.delete_queue(queue)
            client.channel.close()
            client.channel = client.connection.channel()
    client.connection.close()
    return found
