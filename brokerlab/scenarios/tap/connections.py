"""Sorts one host's packets into connections, and says how each ended as the program saw it."""

from collections.abc import Callable, Mapping
from ipaddress import IPv4Address
from typing import NamedTuple

from brokerlab.protocols import tcp
from brokerlab.scenarios.tap.link import Link, Reader, TappedHost

LOWER_THE_LOAD = "Lower the rate, or run on a machine with more cores"
_RESET_GRACE_NS = 1_000_000_000


class _Reset(NamedTuple):
    t: int
    received: int
    """The broker's next sequence number then."""


class Connections:
    """Follows the connections to `servers`, and leaves the host's other traffic alone.

    `servers` gives, for each address, the broker whose separate queues it leads to, if any.
    """

    def __init__(
        self,
        host: TappedHost,
        address: str,
        servers: Mapping[str, str | None],
        port: int,
        make_reader: Callable[[Link], Reader],
    ) -> None:
        self._host, self._address, self._port = host, address, port
        self._servers = {int(IPv4Address(server)): name for server, name in servers.items()}
        self._make_reader = make_reader
        self._streams = tcp.Reassembler(port, self)
        self._links: dict[int, Link] = {}
        self._silent: set[int] = set()
        """Streams on which the program has sent nothing yet."""
        self._last_syn: dict[int, int] = {}
        """By flow, until the program's host has finished the handshake."""
        self._last_got_through = 0
        """When the latest SYN was sent whose handshake was finished."""
        self._resets: dict[int, _Reset] = {}
        """By flow. A reset is applied late, since what the host had queued to send follows it."""
        self._t = 0

    def packet(self, t: int, packet: bytes) -> None:
        segment = tcp.parse(packet, self._port)
        if not segment or segment.flow_key >> 16 not in self._servers:
            return
        from_client = segment.side == tcp.CLIENT
        if self._resets and from_client and segment.flags & tcp.SYN:
            self._apply_resets(t)
        self._t, stream = t, self._streams.live.get(segment.flow_key)
        is_next = stream and segment.seq == stream.next[segment.side]
        if len(segment.payload) == 1 and not from_client and not is_next:
            return  # The controller elicits an ACK with one byte, numbered at random.
        reset = self._resets.get(segment.flow_key) if from_client else None
        if reset and segment.flags & tcp.ACK and tcp.ahead(segment.ack, reset.received) > 0:
            del self._resets[segment.flow_key]  # the host ignored the reset, and reads on
        if stream and from_client and not segment.flags & tcp.RST:
            self._links[stream.id].buffer_is(t, full=not segment.window)
        if from_client and segment.flags & tcp.ACK:
            syn = self._last_syn.pop(segment.flow_key, 0)
            self._last_got_through = max(self._last_got_through, syn)
        if segment.flags & tcp.RST:
            if stream and from_client:
                self._abort(stream)
            elif stream:
                self._resets.setdefault(segment.flow_key, _Reset(t, stream.next[tcp.BROKER]))
        elif gap := self._streams.feed(packet):
            self._missed(stream)
            self._streams.abandon(gap)
        elif stream and not stream.ended and _has_hung_up(stream):
            self._hang_up(stream)
        if from_client and segment.flags & tcp.SYN:
            self._last_syn[segment.flow_key] = t

    def advance(self, t: int) -> None:
        """All packets up to `t` have been given."""
        self._apply_resets(t - _RESET_GRACE_NS)

    def finish(self, t: int) -> None:
        self.lose_all(t)
        self._host.clients.finish()

    def lose_all(self, t: int) -> None:
        """Every connection is over on this host, with no packet to say so."""
        self._apply_resets(t)
        self._t = t
        for stream in list(self._streams.live.values()):
            self._abort(stream)

    def _apply_resets(self, until: int) -> None:
        for flow_key in [key for key, reset in self._resets.items() if reset.t <= until]:
            self._streams.end(self._streams.live[flow_key])

    def _abort(self, stream: tcp.Stream) -> None:
        self._hang_up(stream)
        self._streams.end(stream, failed=True)

    def _hang_up(self, stream: tcp.Stream) -> None:
        link, flow_key, t = self._links[stream.id], tcp.flow_key_of(stream.id), self._t
        if (syn := self._last_syn.pop(flow_key, None)) is not None:
            # A program that gives up a connect sends nothing. A later one that works shows it.
            t = syn if syn < self._last_got_through else t
        elif stream.id in self._silent:
            link.waiting_since = None  # it only looked whether the port is open
        if flow_key not in self._resets:
            link.hung_up(t)

    def _missed(self, stream: tcp.Stream | None) -> None:
        if not stream:
            self._host.doubt(
                "a connection was open before the tap saw it. Connect after the lab has started"
            )
        elif not (link := self._links[stream.id]).is_over:
            link.unreadable(self._t, "some of its packets were missed", LOWER_THE_LOAD)

    def opened(self, stream: int) -> None:
        flow_key = tcp.flow_key_of(stream)
        own_end, bypassed = f"{self._address}:{flow_key & 0xFFFF}", self._servers[flow_key >> 16]
        self._links[stream] = Link(self._host, self._t, own_end, self._make_reader, bypassed)
        self._silent.add(stream)

    def received(self, stream: int, side: int, data: bytes) -> None:
        if side == tcp.CLIENT:
            self._silent.discard(stream)
        self._links[stream].received(self._t, side, data)

    def closed(self, stream: int, failed: bool) -> None:
        self._silent.discard(stream)
        self._last_syn.pop(tcp.flow_key_of(stream), None)
        reset = self._resets.pop(tcp.flow_key_of(stream), None)
        in_order = not (reset or failed)
        self._links.pop(stream).closed(reset.t if reset else self._t, in_order=in_order)


def _has_hung_up(stream: tcp.Stream) -> bool:
    """Whether the client's FIN has been seen, and all that it sent before."""
    fin = stream.fin[tcp.CLIENT]
    return fin >= 0 and tcp.ahead(stream.next[tcp.CLIENT], fin) > 0
