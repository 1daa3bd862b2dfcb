"""Short hashes by which listeners recognise messages and topics, the same in every process."""

from hashlib import blake2b

from brokerlab.protocols.mqtt.codec import Content


def digest(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=8).digest())


def key_of(content: Content) -> int:
    """It leaves the properties out, since a subscriber before MQTT 5 is not sent them."""
    return digest(content.topic + b"\0" + content.payload)
