"""An ordinary paho service: `publish TOPIC`, or `subscribe FILTER CLIENT_ID [clean]`.

It prints its own ledger, a line for each message. It publishes until the file `enough` exists.
"""

import os
import sys
import time
from pathlib import Path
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


def publish(topic):
    client, confirmed = Client(CallbackAPIVersion.VERSION2), []
    client.on_publish = lambda _, __, mid, *___: confirmed.append(mid)
    connect(client, 0.05)
    client.loop_start()
    bodies = {}
    say("publishing")
    while not Path(os.environ["BROKERLAB_RUN_DIR"], "enough").exists():
        body = f"{topic} {len(bodies)}"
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
