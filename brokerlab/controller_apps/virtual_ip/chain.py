"""The rules that route a connection's packets through the other brokers' hosts.

A packet is delivered only after the host of every broker in the chain has sent it back, so a
copy that is lost is a packet that is lost, and TCP sends it again. Brokers outside the chain get
plain copies, for which nothing waits.

Only the switch of the connection's own broker decides. It has one rule for each other member,
which takes the frames whose tag lacks that member's bit, and below those the rules that deliver.
A member is thus added or removed by one rule, and even a frame that is under way at that moment
is not delivered before a new member has seen it. The other switches forward by address.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from brokerlab.controller_apps.fabric.paths import Paths
from brokerlab.controller_apps.openflow.rules import (
    Action,
    Copy,
    Output,
    Resubmit,
    Rule,
    Set,
    SetBit,
    rule,
)
from brokerlab.controller_apps.openflow.tables import ENTRY, ENTRY_PRIORITY
from brokerlab.controller_apps.virtual_ip.pipeline import (
    COPY_MACS,
    FORGET_IN_PORT,
    REPORT,
    TCP,
    TO_CLIENT,
    BrokerLocation,
    Pipeline,
)
from brokerlab.protocols.chain import ANY_TAG, PROBE, tag, tags_of

# Priorities in the forwarding table. Higher ones are installed first and removals come last, so a
# broker that enters or leaves the chain gets a packet twice for a moment, and never not at all.
_COPY, _DELIVER, _VISIT, _BLOCK = 5, 6, 10, 300


def rules(
    pipeline: Pipeline,
    dpid: int,
    sites: Sequence[BrokerLocation],
    chain: Collection[str],
    paths: Paths,
) -> Iterator[Rule]:
    """What one switch holds for a chain. `sites` are all the brokers that have been found."""
    tables, forward = pipeline.tables, Resubmit(pipeline.tables.forward)
    for field in ("eth_src", "eth_dst"):
        tagged: dict[str, Any] = {field: ANY_TAG}
        yield rule(ENTRY, ENTRY_PRIORITY + 1, Resubmit(tables.admit), **tagged)
        yield rule(tables.admit, 3, **tagged)  # from an edge port, unless it is a broker's
        yield rule(tables.sort, 4, forward, **tagged)
        yield rule(tables.forward, 2, **tagged)  # with no way there, it must not be flooded
    yield rule(tables.sort, 6, REPORT, eth_dst=tag(PROBE))
    yield rule(tables.forward, 2, eth_dst=COPY_MACS)
    yield rule(
        tables.rewrite, 2, *pipeline.deliver_to_client(), **TCP, reg0=TO_CLIENT, eth_dst=ANY_TAG
    )
    for site in sites:
        way = paths.toward(dpid, site.place)
        if way is not None:
            yield rule(tables.forward, 4, Output(way), eth_dst=site.copy_mac)
        if site.place.dpid == dpid:
            yield rule(
                tables.admit, 5, Resubmit(tables.sort), in_port=site.place.port, eth_dst=ANY_TAG
            )
            yield from _home_rules(pipeline, site, sites, chain)
        elif way is not None:
            yield rule(tables.forward, 4, Output(way), eth_dst=tags_of(site.number))


def _home_rules(
    pipeline: Pipeline,
    origin: BrokerLocation,
    sites: Sequence[BrokerLocation],
    chain: Collection[str],
) -> Iterator[Rule]:
    tables, forward = pipeline.tables, Resubmit(pipeline.tables.forward)
    others = [site for site in sites if site != origin]
    if set(chain) - {site.name for site in sites}:
        yield rule(tables.forward, _BLOCK, eth_dst=tags_of(origin.number))
    copies: list[Action] = [Set("eth_src", pipeline.mac)]
    for site in others:
        if site.name in chain:
            visit = Copy("eth_dst", "eth_src", 48), SetBit("eth_src", site.number)
            yield rule(
                tables.forward,
                _VISIT + site.number,
                *(FORGET_IN_PORT, *visit, Set("eth_dst", site.mac), forward),
                eth_dst=tags_of(origin.number, unseen_by=site.number),
            )
        else:
            copies += Set("eth_dst", site.copy_mac), forward
    yield rule(tables.forward, _COPY, *copies, eth_dst=origin.fan_out_mac)
    complete: dict[str, Any] = TCP | {"eth_dst": tags_of(origin.number)}
    to_broker = FORGET_IN_PORT, *pipeline.deliver_to_broker(origin)
    yield rule(tables.forward, _DELIVER, *to_broker, **complete, ipv4_dst=origin.address)
    # The registers did not travel with the frame, so its client is looked up once more.
    to_client = FORGET_IN_PORT, Set("reg0", 0), Resubmit(tables.lookup), Resubmit(tables.rewrite)
    yield rule(tables.forward, _DELIVER, *to_client, **complete, ipv4_src=origin.address)


def sign_of_life(pipeline: Pipeline, site: BrokerLocation) -> Rule:
    """Reports the frames that a member's host sends back, and passes them on."""
    tables = pipeline.tables
    match: dict[str, Any] = {"in_port": site.place.port, "eth_src": site.mac, "eth_dst": ANY_TAG}
    return rule(tables.sort, 5, REPORT, Resubmit(tables.forward), **match)
