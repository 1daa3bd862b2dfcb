"""Stands in for your producer. It knows nothing of brokerlab: AMQP_URL names its broker."""

import os
import time

import pika
from pika.exceptions import AMQPError

PERSISTENT = pika.BasicProperties(delivery_mode=2)


def place_orders(url, count):
    """Publish each order until it is confirmed, reconnecting as often as that takes."""
    placed = 0
    while placed < count:
        try:
            with pika.BlockingConnection(pika.URLParameters(url)) as connection:
                channel = connection.channel()
                channel.queue_declare("orders", durable=True)
                channel.confirm_delivery()
                while placed < count:
                    channel.basic_publish("", "orders", f"order {placed}", PERSISTENT)
                    placed += 1
                    time.sleep(0.01)
        except AMQPError as error:
            print("reconnecting:", repr(error), flush=True)
            time.sleep(0.02)
    return placed


if __name__ == "__main__":
    print("placed", place_orders(os.environ["AMQP_URL"], 300))
