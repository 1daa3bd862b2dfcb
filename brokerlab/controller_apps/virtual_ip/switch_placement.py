"""The rules by which a switch places new connections itself, and tells the controller afterwards.

A client's SYN picks a broker and a free port, and the switch learns the way to that broker. It
learns the way back only from the broker's SYN-ACK. So a refusal goes to the controller, which has
a copy of the SYN and offers it to the next broker.

A SYN comes to `pick` with reg3 at 0, and returns with reg3 at 1 and its slot in reg1. In `remap`,
reg2 counts the ports tried, and reg3 says that the last one was taken.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from brokerlab.controller_apps.openflow.rules import (
    Action,
    Copy,
    Hash,
    Learn,
    Output,
    Resubmit,
    Rule,
    Set,
    rule,
)
from brokerlab.controller_apps.virtual_ip.pipeline import (
    COPY_MACS,
    LOOKUP_PRIORITY,
    REPORT,
    STEERED,
    SWITCH_PORTS,
    TCP,
    TO_BROKER,
    TO_CLIENT,
    BrokerLocation,
    Pipeline,
)
from brokerlab.formats.control import TRUSTED_DSCP
from brokerlab.protocols import packets
from brokerlab.protocols.packets import ACK, SYN

REMAP_TRIES = 4

_REQUEST: dict[str, Any] = TCP | {"tcp_flags": (SYN, SYN | ACK)}
_ACCEPTANCE: dict[str, Any] = TCP | {"tcp_flags": (SYN | ACK, SYN | ACK)}


def standing_rules(
    pipeline: Pipeline, dpid: int, sites: Sequence[BrokerLocation], has_listeners: bool
) -> Iterator[Rule]:
    """What a switch holds whichever brokers it may choose."""
    tables = pipeline.tables
    rewrite = Resubmit(tables.rewrite)
    for port in pipeline.ports:
        place = Resubmit(tables.lookup), Set("reg3", 0), Resubmit(tables.pick)
        yield rule(tables.flags, 3, *place, **_REQUEST, tcp_dst=port)
        if port in SWITCH_PORTS:
            yield pipeline.taken(port)
    yield rule(tables.pick, 0, REPORT, rewrite)  # the connection has its rules already
    yield rule(tables.pick, 1, rewrite, reg0=0)
    yield rule(tables.remap, 0, rewrite)
    for tried in range(REMAP_TRIES):
        draw = Set("reg1", SWITCH_PORTS.start), Hash("reg1", 15, len(SWITCH_PORTS), tried + 1)
        check = Set("reg3", 0), Resubmit(tables.taken), Set("reg2", tried + 1)
        yield rule(tables.remap, 1, *draw, *check, Resubmit(tables.remap), reg3=1, reg2=tried)
    local = [site for site in sites if site.place.dpid == dpid]
    # Listeners keep a client's address for the next master, in case the switch loses its rules.
    ports = sorted({site.place.port for site in local if has_listeners})
    show_listeners: list[Action] = [Set("eth_dst", COPY_MACS[0]), *map(Output, ports)]
    for site in local:
        yield rule(
            tables.remap,
            1,
            *_learn_way_to(pipeline, site),
            REPORT,
            *show_listeners,
            *(Set("eth_dst", site.mac), Set("reg0", TO_BROKER), rewrite),
            **TCP,
            reg3=0,
            eth_dst=site.mac,
        )


def slot_rules(
    pipeline: Pipeline, dpid: int, slots: Sequence[BrokerLocation], has_listeners: bool
) -> Iterator[Rule]:
    """Let a switch choose among these brokers, which are listed once for each unit of weight."""
    tables = pipeline.tables
    if slots:
        choose = Set("reg1", 0), Hash("reg1", 16, len(slots), 0), Set("reg3", 1)
        unplaced: dict[str, Any] = _REQUEST | {"reg0": 0, "reg3": 0, "eth_dst": pipeline.mac}
        yield rule(tables.pick, 2, *choose, Resubmit(tables.pick), **unplaced)
    remap = Set("reg2", 0), Set("reg3", 1), Resubmit(tables.remap)
    for slot, site in enumerate(slots):
        steer = Set("eth_dst", site.mac)
        then: tuple[Action, ...] = remap
        if site.place.dpid != dpid:
            learn = _learn_from_client(pipeline, site, Set("reg0", STEERED), steer)
            then = REPORT, learn, Resubmit(tables.forward)
        yield rule(tables.pick, 2, steer, *then, **_REQUEST, reg0=0, reg3=1, reg1=slot)
    for site in dict.fromkeys(site for site in slots if site.place.dpid == dpid):
        yield rule(tables.pick, 2, *remap, **_REQUEST, reg0=0, reg3=0, eth_dst=site.mac)
        yield from _acceptance_rules(pipeline, site, has_listeners)


def ask_controller(pipeline: Pipeline, client_ip: str) -> Rule:
    """Keeps the switch from placing an address's new connections itself."""
    match: dict[str, Any] = _REQUEST | {"ipv4_src": client_ip, "eth_dst": pipeline.mac}
    return rule(pipeline.tables.flags, 4, Resubmit(pipeline.tables.rewrite), **match)


def _acceptance_rules(
    pipeline: Pipeline, site: BrokerLocation, has_listeners: bool
) -> Iterator[Rule]:
    """A broker may have restarted with no controller to see it, so its listener must vouch."""
    tables = pipeline.tables
    sender: dict[str, Any] = _ACCEPTANCE | {"in_port": site.place.port, "ipv4_src": site.address}
    vouched = sender | ({"ip_dscp": TRUSTED_DSCP} if has_listeners else {})
    find_client = Set("reg1", 0), Copy("tcp_dst", "reg1", 16), Resubmit(tables.taken)
    yield rule(
        tables.flags,
        3,
        *(*find_client, Resubmit(tables.lookup), Resubmit(tables.pick)),
        **vouched,
        tcp_dst=(SWITCH_PORTS.start, SWITCH_PORTS.start),
    )
    to_client = Set("reg0", TO_CLIENT)
    learn = _learn(
        pipeline,
        site,
        (Set("ipv4_src", site.address), *_same(("tcp_src", 16), ("tcp_dst", 16))),
        (to_client, *_same(("reg1", 16), ("reg2", 32), ("metadata", 48))),
    )
    accept = learn, REPORT, to_client, Resubmit(tables.rewrite)
    for port in pipeline.ports:
        owner: dict[str, Any] = {"reg4": port, "reg5": packets.ip_number(site.address)}
        yield rule(tables.pick, 2, *accept, **sender | owner, reg0=0, tcp_src=port)


def _learn_way_to(pipeline: Pipeline, site: BrokerLocation) -> tuple[Action, ...]:
    mapped, to_broker = Copy("reg1", "reg1", 32), Set("reg0", TO_BROKER)
    owner = (
        *(Set("reg3", 1), Copy("tcp_src", "reg1", 16), Copy("ipv4_src", "reg2", 32)),
        *(Copy("eth_src", "metadata", 48), Copy("tcp_dst", "reg4", 16)),
        Set("reg5", packets.ip_number(site.address)),
    )
    return (
        _learn_from_client(pipeline, site, to_broker, mapped, Set("eth_dst", site.mac)),
        Learn(pipeline.tables.taken, 1, site.cookie, (mapped,), owner),
    )


def _same(*fields: tuple[str, int]) -> tuple[Copy, ...]:
    """These fields, with so many bits, as the packet at hand has them."""
    return tuple(Copy(name, name, bits) for name, bits in fields)


def _learn(
    pipeline: Pipeline,
    site: BrokerLocation,
    ends: tuple[Set | Copy, ...],
    loads: tuple[Set | Copy, ...],
) -> Learn:
    match = *(Set(*pair) for pair in TCP.items()), *ends
    return Learn(pipeline.tables.lookup, LOOKUP_PRIORITY, site.cookie, match, loads)


def _learn_from_client(pipeline: Pipeline, site: BrokerLocation, *loads: Set | Copy) -> Learn:
    return _learn(pipeline, site, _same(("ipv4_src", 32), ("tcp_src", 16), ("tcp_dst", 16)), loads)
