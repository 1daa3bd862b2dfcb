"""A user's program that keeps its own count: it publishes through a fault, then reads it all."""

import json
import os
import time

import pika


def count_confirm(_):
    """pika raises instead of returning if it reads a confirm and a reset together."""
    global confirmed
    confirmed += 1


def connect():
    while True:
        try:
            broker = pika.BlockingConnection(pika.URLParameters(os.environ["BROKERLAB_URL"]))
            channel = broker.channel()
            channel.queue_declare("orders", durable=True, arguments={"x-max-length": 10**6})
            channel.confirm_delivery()
            channel._impl.add_callback(count_confirm, [pika.spec.Basic.Ack], one_shot=False)
            # A subscriber is out whenever it has no connection; a publisher only if it is due.
            channel.basic_consume(channel.queue_declare("", exclusive=True).method.queue, print)
            return channel
        except pika.exceptions.AMQPError:
            time.sleep(0.01)


channel, confirmed, goal = connect(), 0, None
while confirmed != goal:
    try:
        channel.basic_publish("", "orders", json.dumps({"order": confirmed}))
        print("publishing", flush=True)
        channel.connection.sleep(0.005)
    except pika.exceptions.AMQPError:
        channel, goal = connect(), confirmed + 50

# The last ten stay behind, for the final drain to find.
got = []
while (message := channel.basic_get("orders", auto_ack=True))[2]:
    got.append(json.loads(message[2])["order"])
    if message[0].message_count == 10:
        break
channel.connection.close()
received = len(set(got)) + 10
counts = {"confirmed": confirmed, "received": received, "duplicated": len(got) - len(set(got))}
print(json.dumps(counts | {"lost": confirmed - received}))
