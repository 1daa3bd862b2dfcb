"""The built-in clients' own PUBLISH and PUBACK, against what paho writes."""

import pytest

from brokerlab.scenarios.clients import mqtt_packets
from brokerlab.scenarios.clients.buffered_paho import BufferedPaho


@pytest.mark.parametrize("size", [0, 116, 117, 16_372, 16_373, 2_100_000])
def test_a_publish_is_written_as_paho_writes_it_and_read_only_once_whole(size):
    paho, payload = BufferedPaho("", lambda: None), b"x" * size
    paho.connect("unused")
    paho.buffers.take()
    packet_id = paho.publish("kühl/", payload, qos=1).mid
    packet = paho.buffers.take()
    assert mqtt_packets.publish("kühl/", packet_id, payload) == packet
    assert [mqtt_packets.bounds(packet[:cut], 0) for cut in (0, 1, 2, -1)] == [None] * 4
    body, end = mqtt_packets.bounds(b"?" + packet + b"?", 1)
    assert end == len(packet) + 1
    assert mqtt_packets.read_publish(packet[body - 1 :]) == (packet_id, payload)


def test_a_publish_with_properties_is_left_to_paho():
    assert mqtt_packets.read_publish(b"\0\1t\0\7\2\1\1payload") is None


@pytest.mark.parametrize(("reason", "taken"), [(b"", True), (b"\x10", True), (b"\x87\0", False)])
def test_only_a_failure_code_refuses_a_message(reason, taken):
    assert mqtt_packets.read_puback(b"\1\2" + reason) == (258, taken)
