"""Seeded programs over AMQP's features, whose results do not depend on timing.

A fault may come between any two calls of `run`.
"""

import random
import time

QUEUES = {
    "plain": {},
    "ranked": {"x-max-priority": 3},
    "quorum": {"x-queue-type": "quorum"},
    "lasting": {"x-message-ttl": 3_600_000},
    "short": {"x-max-length": 4},
    "full": {"x-max-length": 4, "x-overflow": "reject-publish"},
}
NEVER_HELD = ("short", "full")
"""What a length limit drops would depend on the order of requeued messages."""
KEYS = ("a", "b", "a.b", "b.a.c")
PATTERNS = ("a", "b", "a.*", "#", "*.a.#")


class Program:
    def __init__(self, seed, connect):
        self._random, self._connect, self._seed = random.Random(seed), connect, seed
        self._client = None
        self._held, self._bindings, self._published = [], [], 0
        self._expected = {}
        """How many messages each queue will have ready once the connection is lost."""
        self.log = []
        self.kinds = {f"p{seed}.{kind}": kind for kind in self._random.sample(list(QUEUES), 4)}
        self.dead = f"p{seed}.dead"
        self._exchanges = [f"p{seed}.{kind}" for kind in ("direct", "fanout", "topic", "headers")]

    def reconnect(self):
        """Begin, or carry on after the connection was lost with all that it held."""
        self.abandon()
        deadline = time.monotonic() + 60
        self._client = self._connect()
        self._client.declare_queue(self.dead, {})
        for queue in self.kinds:
            self._declare(queue)
        while any(self._client.sync(queue) < count for queue, count in self._expected.items()):
            assert time.monotonic() < deadline, f"{self.dead}: held messages did not come back"
            time.sleep(0.01)
        self._held = []
        for exchange in self._exchanges:
            self._client.declare_exchange(exchange, exchange.rpartition(".")[2])

    def abandon(self):
        if self._client:
            self._client.abandon()
        self._client = None

    def _declare(self, queue):
        dead_letters = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": self.dead}
        kind = self.kinds[queue]
        self._client.declare_queue(queue, QUEUES[kind] | ({} if kind == "full" else dead_letters))

    def run(self, steps):
        actions = [self._publish] * 6 + [self._bind, self._take, self._settle] * 2
        actions += [self._unbind, self._remove]
        for _ in range(steps):
            self._random.choice(actions)()
        held = [queue for queue, _ in self._held]
        self._expected = {queue: self._client.sync(queue) + held.count(queue) for queue in held}
        self._client.sync(self.dead)

    def give_back(self):
        for _, tag in self._held:
            self._client.settle(tag, "requeue")
        for queue in self.kinds:
            self._client.sync(queue)

    def _queue(self):
        return self._random.choice(list(self.kinds))

    def _publish(self):
        choose = self._random.choice
        self._published += 1
        body = choose([f"{self._seed}-{self._published}"] * 3 + ["twin", "x" * 140_000, ""])
        headers = choose(
            [{}, {"n": 1}, {"n": 2, "big": 2**40}, {"deep": {"list": [1, "é", 2**33]}}]
        )
        properties = {"headers": headers, "delivery_mode": choose([1, 2])}
        properties |= choose([{}, {"priority": 2}, {"expiration": "3600000"}, {"message_id": "m"}])
        exchange = choose(["", choose(self._exchanges)])
        key = choose(KEYS) if exchange else self._queue()
        self.log.append(("publish", self._client.publish(exchange, key, body, properties)))

    def _bind(self):
        choose = self._random.choice
        source = choose(self._exchanges)
        arguments = {"x-match": "any", "n": choose([1, 2])} if "headers" in source else {}
        to_exchange = source.endswith("fanout") and self._random.random() < 0.4
        target = choose(self._exchanges[2:]) if to_exchange else self._queue()
        binding = target, source, choose(PATTERNS), arguments, to_exchange
        self._bindings.append(binding)
        self._client.bind(*binding)

    def _unbind(self):
        if self._bindings:
            self._client.unbind(*self._bindings.pop(self._random.randrange(len(self._bindings))))

    def _take(self):
        """Take all of a queue, since after a requeue brokers may differ in the order."""
        queue, by_consumer = self._queue(), self._random.random() < 0.5
        got = (self._client.consume if by_consumer else self._client.get_all)(queue)
        got.sort(key=lambda one: repr(one[1:]))
        self.log.append((queue, [one[1:] for one in got]))
        for tag, *_ in got:
            if self.kinds[queue] in NEVER_HELD:
                self._client.settle(tag, "ack")
            else:
                self._held.append((queue, tag))

    def _settle(self):
        self._random.shuffle(self._held)
        queues = set()
        for _ in range(min(len(self._held), self._random.randint(1, 5))):
            queue, tag = self._held.pop()
            self._client.settle(tag, self._random.choice(["ack", "ack", "reject", "requeue"]))
            queues.add(queue)
        for queue in sorted(queues):
            self._client.sync(queue)

    def _remove(self):
        queue, by_purge = self._queue(), self._random.random() < 0.7
        if by_purge:
            self._client.purge(queue)
        elif not any(name == queue for name, _ in self._held):
            self._client.delete_queue(queue)
            self._declare(queue)
