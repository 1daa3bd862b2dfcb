"""Where the parties run: on hosts of their own, or as delegates on a field's elected gateways."""

from collections import Counter
from collections.abc import Mapping
from itertools import cycle

from brokerlab.systems.election.algorithms.base import by_number
from brokerlab.systems.election.field_log import FieldLog
from brokerlab.systems.footprint.events import Events, LedgerFounded
from brokerlab.systems.footprint.plan import AUTHORITIES, USERS, delegate_names
from brokerlab.systems.footprint.progress import Progress
from brokerlab.testbed.context import Context
from brokerlab.testbed.extension import Extension, Selector
from brokerlab.topologies.sensor_field import layout_of
from brokerlab.topologies.topology import Topology

MAX_DELEGATES = 31
SPEAKER = "speaker"


def delegates_of(topology: Topology) -> list[str]:
    """Empty, unless the topology has a ledger."""
    return list(topology.graph.graph.get("delegates", ()))


def add_hosts(topology: Topology, delegates: list[str]) -> None:
    """Add a host beside the clients for each party, unless a client already has its name."""
    topology.graph.graph["delegates"] = delegates
    beside = topology.clients or topology.hosts
    switches = cycle(dict.fromkeys(topology.uplink(host).far.node for host in beside))
    for name in AUTHORITIES if layout_of(topology) else (*AUTHORITIES, *delegates):
        if name in topology.clients:
            topology.graph.nodes[name]["role"] = "server"
        elif name in topology.graph:
            raise ValueError(f"{name} is a {topology.role(name)}, and the ledger needs that name")
        else:
            topology.add_host(name, "server", next(switches))


def hosts(topology: Topology, source: Events) -> dict[str, str]:
    """Each party's host. On a sensor field, `source` holds the election."""
    delegates = delegates_of(topology)
    seats = ranked_gateways(FieldLog(source)) if layout_of(topology) else delegates
    fixed = {USERS: topology.clients[0]} | {name: name for name in AUTHORITIES}
    return fixed | dict(zip(delegates, seats, strict=False))


def ranked_gateways(log: FieldLog) -> list[str]:
    """Leaders by the sensors that they won, then the others by the sensors in their range."""
    radio, led = log.radio(), Counter(log.trace().leaders().values())

    def rank(gateway: str) -> tuple[int, int, tuple[int, str]]:
        return -led[gateway], -len(list(radio.around(gateway, "sensor"))), by_number(gateway)

    return sorted((name for name, site in radio.sites.items() if site.kind == "gateway"), key=rank)


def host_of(target: str, source: Events) -> str:
    """The host of a party, or of the present speaker. Any other name is left as it is."""
    party = Progress(source).speaker() if target == SPEAKER else target
    return source.events(LedgerFounded)[0].hosts.get(party, party)


def _selector(word: str, delegates: int) -> Selector:
    def resolve(context: Context, _: str) -> str:
        return host_of(word, context.journal)

    needs = "a `footprint:` section" + (f" with {delegates} delegates" if delegates > 1 else "")
    return Selector(
        (), "server", resolve, needs, lambda topology, _: len(delegates_of(topology)) >= delegates
    )


class LedgerExtension(Extension):
    """Fault targets. A delegate is a selector only on a field, where it has no host of its own."""

    selectors: Mapping[str, Selector] = {SPEAKER: _selector(SPEAKER, 1)} | {
        name: _selector(name, number)
        for number, name in enumerate(delegate_names(MAX_DELEGATES), 1)
    }
