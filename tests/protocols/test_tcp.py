import contextlib
from itertools import pairwise
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from brokerlab.listeners.capture.repair_buffer import RepairBuffer
from brokerlab.protocols.tcp import BROKER, CLIENT, Reassembler
from tests.protocols.traffic import PORT, Connection, Transcript


def follow(packets):
    streams = Reassembler(PORT, transcript := Transcript())
    assert [streams.feed(packet) for packet in packets] == [None] * len(packets)
    return streams, transcript


@settings(max_examples=60)
@given(st.binary(min_size=1, max_size=80), st.sampled_from([CLIENT, BROKER]), st.data())
def test_any_split_repeat_overlap_or_order_gives_the_same_bytes(sent, side, data):
    connection, places = Connection(), st.integers(0, len(sent))
    packets = connection.handshake()
    cuts = sorted({0, len(sent), *data.draw(st.lists(places, max_size=6))})
    spans = list(pairwise(cuts))
    spans += map(sorted, data.draw(st.lists(st.tuples(places, places), max_size=5)))
    for start, end in data.draw(st.permutations(spans)):
        packets.append(connection.packet(side, "A", sent[start:end], connection.next[side] + start))
    (received,) = follow(packets)[1].bytes.values()
    assert (received[side], received[1 - side]) == (sent, b"")


def test_a_batch_joins_runs_of_segments_and_keeps_the_order_of_causes():
    one, other, reader = Connection(2000), Connection(2001), mock.Mock()
    reader.opened.return_value = reader.received.return_value = reader.closed.return_value = None
    packets = [*one.handshake(), one.send(CLIENT, b"a"), one.send(BROKER), one.send(CLIENT, b"b")]
    packets += *other.handshake(), one.send(CLIENT, b"c"), other.send(CLIENT, b"d")
    packets += one.send(BROKER, b"e"), one.send(BROKER, b"f", "FA"), other.send(CLIENT, b"g")
    other.send(CLIENT, b"lost")
    packets += other.send(BROKER, b"shows the gap"), other.send(CLIENT, b"left")
    place, gap = Reassembler(PORT, reader, joins=True).feed_all(packets)
    assert (place, gap.side) == (len(packets) - 2, CLIENT)
    told = [call.args[2] if call[0] == "received" else call[0] for call in reader.mock_calls]
    assert told == ["opened", b"ab", "opened", b"c", b"d", b"ef", "closed", b"g"]


def test_acknowledged_bytes_that_were_never_seen_are_a_gap_until_mended():
    connection = Connection()
    streams, transcript = follow(connection.handshake())
    lost, later = connection.send(CLIENT, b"lost "), connection.send(CLIENT, b"later")
    answer = connection.send(BROKER, b"answer")
    assert streams.feed(later) is None
    assert streams.feed(answer)[1:] == (CLIENT, 1011, False)
    assert list(transcript.bytes.values()) == [[b"", b""]]
    assert streams.feed(lost) is streams.feed(answer) is None
    assert list(transcript.bytes.values()) == [[b"lost later", b"answer"]]


def test_a_peers_window_mends_other_streams_in_their_order():
    publisher, consumer = Connection(2000), Connection(2001)
    seen = [*publisher.handshake(), *consumer.handshake(), publisher.send(CLIENT, b"old")]
    lost = [publisher.send(CLIENT, b"publish"), consumer.send(BROKER, b"deliver")]
    showing, later = consumer.send(CLIENT, b"ack"), publisher.send(CLIENT, b"later")
    streams, _ = follow(seen)
    window = RepairBuffer(PORT, 1 << 20)
    window.add(seen, now=1.0)
    window.add([*lost, showing, later], now=2.0)
    assert window.missing(streams.feed(showing), streams.positions(), since=1.5) == lost


def test_marks_show_a_lost_tail_and_a_whole_lost_connection():
    connection = Connection()
    packets = [*connection.handshake(), connection.send(CLIENT, b"tail")]
    (mark,) = follow(packets)[0].positions()
    assert follow(packets)[0].check(mark) is None
    assert follow(packets[:2])[0].check(mark).side == CLIENT
    assert follow([])[0].check(mark).side == BROKER


def test_a_port_used_again_is_a_new_stream_and_a_repeated_syn_is_not():
    first, second = Connection(), Connection(first=(9_000_000, 500_000_000))
    opening = first.handshake()
    packets = [opening[0], *opening, first.send(CLIENT, b"one"), opening[0], *second.handshake()]
    _, transcript = follow([*packets, second.send(CLIENT, b"two"), *opening])
    assert list(transcript.bytes.values()) == [[b"one", b""], [b"two", b""]]


def test_late_repeats_of_an_ended_stream_are_no_gap():
    connection = Connection()
    packets = [*connection.handshake(), connection.send(BROKER, b"bye", "FA")]
    _, transcript = follow([*packets, packets[-1], connection.send(CLIENT, flags="FA")])
    assert transcript.ends == [False]


def test_a_stranded_client_that_has_more_than_we_saw_shows_a_gap():
    for unseen, is_gap in ((0, False), (1, True)):
        connection = Connection()
        streams, _ = follow([*connection.handshake(), connection.send(BROKER, b"confirm")])
        reset = connection.packet(CLIENT, "RA", ack=connection.next[BROKER] + unseen, ttl=1)
        assert bool(streams.feed(reset)) == is_gap
        assert bool(streams.live) == is_gap


@settings(max_examples=300)
@given(st.data())
def test_damaged_packets_raise_nothing_and_spare_other_streams(data):
    victim, bystander = Connection(2000), Connection(40000, broker="172.31.255.254")
    packets = [*victim.handshake(), victim.send(CLIENT, b"abc"), victim.send(BROKER, b"d", "FA")]
    streams, transcript = follow(bystander.handshake())
    for packet in map(bytearray, packets):
        with contextlib.suppress(IndexError):
            packet[data.draw(st.integers(0, 60))] = data.draw(st.integers(0, 255))
        if gap := streams.feed(bytes(packet[: data.draw(st.integers(0, 200))])):
            streams.abandon(gap)
    streams.feed(bystander.send(CLIENT, b"fine"))
    assert next(iter(transcript.bytes.values())) == [b"fine", b""]
