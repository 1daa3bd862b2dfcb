"""Stands in for your consumer: a service that never ends, and is slower than its producer."""

import os
import time

import pika
from pika.exceptions import AMQPError

while True:
    try:
        with pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"])) as connection:
            channel = connection.channel()
            channel.queue_declare("orders", durable=True)
            channel.basic_qos(prefetch_count=1)
            for delivery, _, body in channel.consume("orders"):
                time.sleep(0.02)
                print("shipped", body.decode(), flush=True)
                channel.basic_ack(delivery.delivery_tag)
    except AMQPError as error:
        print("reconnecting:", repr(error), flush=True)
        time.sleep(0.02)
