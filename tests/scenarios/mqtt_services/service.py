"""An ordinary paho service: `publish TOPIC COUNT`, or `subscribe FILTER CLIENT_ID [clean]`.

It prints its own ledger, a line for each message.
"""

import os
import sys
import time
from urllib.parse import urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion


def say(line):
    os.write(1, f"{line}\n".encode())


def connect(client, delay_s):
    url = urlsplit(os.environ["BROKERLAB_URL"])
    client.username_pw_set(url.username, url.password)
    if url.scheme == "mqtts":
        client.tls_set(os.environ["BROKERLAB_CA"])
    client.reconnect_delay_set(delay_s, delay_s)
    client.connect(url.hostname, url.port)


def publish(topic, count):
    client, confirmed = Client(CallbackAPIVersion.VERSION2), []
    client.on_publish = lambda _, __, mid, *___: confirmed.append(mid)
    connect(client, 0.05)
    client.loop_start()
    bodies = {}
    for number in range(int(count)):
        body = f"{topic} {number}"
        bodies[client.publish(topic, body, qos=1).mid] = body
        time.sleep(0.02)
    while len(confirmed) < len(bodies):
        time.sleep(0.02)
    client.disconnect()
    for mid in confirmed:
        say(f"confirmed {bodies[mid]}")


def subscribe(topics, client_id, clean=""):
    client = Client(CallbackAPIVersion.VERSION2, client_id, clean_session=bool(clean))
    client.on_connect = lambda *_: client.subscribe(topics, qos=2)
    client.on_subscribe = lambda *_: say("subscribed")
    client.on_message = lambda _, __, message: say(f"received {message.payload.decode()}")
    connect(client, 1)
    client.loop_forever()


{"publish": publish, "subscribe": subscribe}[sys.argv[1]](*sys.argv[2:])
