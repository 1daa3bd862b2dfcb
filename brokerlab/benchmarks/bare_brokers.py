"""RabbitMQ nodes with a lab's flags and nothing else of it: the floor for a lab's start-up."""

import secrets
import time

from brokerlab.brokers import definitions, installs, rabbitmq
from brokerlab.testbed.components.rabbitmq import RabbitMQ
from brokerlab.testbed.context import START_TIMEOUT_S
from brokerlab.testbed.host.processes import wait_until
from brokerlab.testbed.network.network import Network
from brokerlab.topologies.kinds import star


def boot_s(count: int) -> float:
    """How long they take, in parallel, until all answer AMQP."""
    topology, install = star(brokers=count), installs.choose(None)
    loaded = definitions.for_lab(
        definitions.Definitions(), definitions.Login(), queue_type=None, mirrored=False
    )
    with Network(topology) as network:

        def answers(host: str) -> bool:
            with network.inside(host):
                return RabbitMQ.kind.answers("127.0.0.1")

        start = time.monotonic()
        for host in topology.brokers:
            node = rabbitmq.Node(install, host, network.scratch / host, secrets.token_hex(16))
            node.write(loaded)
            network.start(
                host, node.argv, name=host, env=node.env, cwd=node.folder, inherit_env=False
            )
        wait_until(
            lambda: all(map(answers, topology.brokers)), "RabbitMQ", START_TIMEOUT_S, network.check
        )
        return time.monotonic() - start
