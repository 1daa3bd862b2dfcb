"""Whether a broker's host sends the chain's frames back, and how many its link loses.

Each host is asked by itself, so that none is blamed for another member of the chain. The probe is
a TCP segment in a tagged frame, as a client's would be. Times are on the switch's clock.
"""

from collections import deque

from brokerlab.controller_apps.virtual_ip.pipeline import PROBE_PORTS, BrokerLocation, Pipeline
from brokerlab.protocols.chain import PROBE, tag
from brokerlab.protocols.packets import RST, End, Segment

ANSWERS_WITHOUT_RETURN = 12
"""A host that answers this many ARP requests and returns no frame between is not forwarding.
Both wait in the same queues, so a busy link does not look like that."""
WINDOW = 200
LONGEST_RUN = 2
"""More losses in a row are one outage, and say no more about the link."""
QUEUE_DELAY_S, QUEUE_MEMORY_S = 0.015, 1.0
"""While probes take this much longer than the fastest did, losses are a full queue's."""


class ForwardingProbe:
    def __init__(self, site: BrokerLocation, pipeline: Pipeline) -> None:
        self._source = End(tag(PROBE), pipeline.address, PROBE_PORTS[0])
        self._target = End(site.mac, site.address, pipeline.ports[0])
        self._number = 0
        self._sent: deque[tuple[int, float]] = deque(maxlen=10 * WINDOW)
        self._lost: deque[bool] = deque(maxlen=WINDOW)
        self._delays_s: deque[float] = deque(maxlen=10 * WINDOW)
        self._queued_at = float("-inf")
        self._answers = 0
        self.returned_at: float | None = None

    @property
    def is_broken(self) -> bool:
        return self._answers >= ANSWERS_WITHOUT_RETURN

    @property
    def loss(self) -> float:
        """The share of the latest probes that the link lost while it was not busy."""
        return self._lost.count(True) / WINDOW

    def next_probe(self, now: float) -> Segment:
        """A reset, which a host that does not forward it ignores."""
        self._number = (self._number + 1) % 2**32
        self._sent.append((self._number, now))
        return Segment(self._source, self._target, RST, self._number)

    def arp_answered(self) -> None:
        self._answers += 1

    def frame_returned(self, now: float) -> None:
        self._answers, self.returned_at = 0, now

    def probe_returned(self, number: int, now: float) -> None:
        self.frame_returned(now)
        missing = (number - self._sent[0][0]) % 2**32 if self._sent else 0
        if missing >= len(self._sent):
            return
        for _ in range(missing):
            self._sent.popleft()
        delay_s = now - self._sent.popleft()[1]
        self._delays_s.append(delay_s)
        if delay_s > QUEUE_DELAY_S and delay_s > min(self._delays_s) + QUEUE_DELAY_S:
            self._queued_at = now
        if now - self._queued_at > QUEUE_MEMORY_S:
            self._lost.extend([True] * min(missing, LONGEST_RUN))
        self._lost.append(False)
