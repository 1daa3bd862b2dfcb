import pytest

from brokerlab.formats.errors import BadInput
from brokerlab.listeners.amqp.saved_messages import republish

MESSAGE = '{"kind":"amqp-message","exchange":"","routing_key":"","properties":"AAA=","body":""}'


@pytest.mark.parametrize(
    ("lines", "url", "words"),
    [
        ([MESSAGE], "amqp://127.0.0.1:1", "line 1: a message comes before any queue"),
        (["", MESSAGE[:30]], "amqp://127.0.0.1:1", "line 2: not a saved"),
        ([], "mqtt://127.0.0.1:1", "amqp://USER"),
    ],
)
def test_a_damaged_file_or_a_wrong_url_is_refused_before_anything_is_sent(lines, url, words):
    with pytest.raises(BadInput, match=words):
        republish(lines, url)
