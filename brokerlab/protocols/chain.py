"""The frames that a switch routes through a broker's host, and that the host sends back.

A frame comes to the host's own MAC address with a tag as its source. The host swaps the two
addresses and sends it out again. A tag is a MAC address:

    0a:b1:ab   the prefix
    1 byte     the number of the connection's broker, or PROBE
    2 bytes    a bit for each broker whose host has been sent the frame
"""

from brokerlab.protocols.packets import mac_bytes, mac_text

PREFIX = bytes.fromhex("0ab1ab")
PROBE = 0xFF
ANY_TAG = (mac_text(int.from_bytes(PREFIX) << 24), "ff:ff:ff:00:00:00")
"""A value and a mask."""


def tag(origin: int) -> str:
    """The tag of a frame that no host has seen yet."""
    return mac_text(int.from_bytes(PREFIX) << 24 | origin << 16)


def tags_of(origin: int, unseen_by: int | None = None) -> tuple[str, str]:
    """A value and a mask for a broker's frames, or for those that a host has yet to see."""
    bit = 0 if unseen_by is None else 1 << unseen_by
    return tag(origin), mac_text(0xFFFFFFFF << 16 | bit)


def is_tag(mac: str) -> bool:
    return mac_bytes(mac).startswith(PREFIX)


def returned(frame: bytes, own_mac: str) -> bytes | None:
    """What a host sends back for a frame, if anything. On real hosts the kernel does this."""
    target, source = frame[:6], frame[6:12]
    if source.startswith(PREFIX) and target == mac_bytes(own_mac):
        return source + target + frame[12:]
    return None
