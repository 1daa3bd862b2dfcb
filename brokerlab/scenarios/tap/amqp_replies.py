"""Records what ties a direct reply to its caller.

A caller does not know its own address until a reply comes: the broker writes it into each request.
"""

from brokerlab.formats.events import amqp
from brokerlab.formats.operations import Recorder
from brokerlab.protocols.amqp.message import DIRECT_REPLY, Message
from brokerlab.scenarios.tap.amqp_identity import identity, read_properties, reply_address


def request_sent(recorder: Recorder, t: int, channel: int, message: Message) -> None:
    if read_properties(message.properties).reply_to == DIRECT_REPLY:
        recorder.add(amqp.RequestSent, t, channel, *identity(message))


def request_delivered(recorder: Recorder, t: int, message: Message) -> None:
    if address := reply_address(read_properties(message.properties).reply_to):
        recorder.add(amqp.RequestDelivered, t, address, *identity(message))
