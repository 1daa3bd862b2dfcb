import pika
import pytest
from orders import place_orders


@pytest.mark.brokerlab(mode="sdc", brokers=2)
def test_orders_outlive_their_broker(brokerlab):
    place_orders(brokerlab.url, 10)

    brokerlab.inject("kill", "b1")

    place_orders(brokerlab.url, 5)
    with pika.BlockingConnection(pika.URLParameters(brokerlab.url)) as connection:
        queue = connection.channel().queue_declare("orders", passive=True)
    assert queue.method.message_count == 15
    assert brokerlab.verdict(outage="5s")
