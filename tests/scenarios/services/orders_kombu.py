"""Orders that fail once, and are tried again through a TTL and a dead-letter queue.

`before` leaves some that failed once and some untried. `after` finishes all that it can find.
"""

import os
import sys
import time

from kombu import Connection, Exchange, Producer, Queue

shop = Exchange("shop", "topic")
back = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "kombu.orders"}
to_retry = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "kombu.retry"}
orders = Queue("kombu.orders", shop, "order.#", queue_arguments=to_retry)
retry = Queue("kombu.retry", message_ttl=0.05, queue_arguments=back)

url = os.environ["BROKERLAB_URL"]
with Connection(url, transport_options={"confirm_publish": True}) as connection:
    channel = connection.channel()
    for queue in orders, retry:
        queue(channel).declare()
    for number in range(20):
        name, headers = f"{sys.argv[1]}-{number}", {"sent_ms": int(time.time() * 1000)}
        Producer(channel, shop).publish({"order": name}, f"order.{number}", headers=headers)
        print("confirmed", name)
    done, retried = 0, set()
    while sys.argv[1] == "after" or done < 5:
        if not (message := orders(channel).get(accept=["json"])):
            if not retried:
                break
            time.sleep(0.05)
        elif "x-death" in message.headers or message.payload["order"].endswith(("0", "2", "4")):
            message.ack()
            done += 1
            retried.discard(message.payload["order"])
            print("done", message.payload["order"])
        else:
            message.reject()
            retried.add(message.payload["order"])
