"""A seeded MQTT program: a publisher and a few subscribers that take random, legal steps.

A healthy broker loses none of its messages, whatever it does. It has topics and client ids of its
own, so that many programs can share a lab.
"""

import asyncio
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from brokerlab.benchmarks.mqtt_programs.client import (
    FOR_EVER,
    V5,
    V31,
    V311,
    Client,
    Message,
    Route,
)
from brokerlab.brokers.definitions import Login
from brokerlab.formats.operations import digest

QUEUE_LIMIT = 40
SECRET = "secret"
"""The last level of the topics that the ACL keeps from the restricted user."""

_TOPICS = ("{}/a", "{}/a/x", "{}/b/x", "{}//x", "$data/{}/a", "{}/" + SECRET, "{}/ünï")
_FILTERS = (*_TOPICS, "{}/#", "{}/+", "{}/+/x", "{}/a/#", "$data/{}/#", "+/{}/a")
_GROUPS = ("$share/g/{}/a", "$share/h/{}/#")
_EXPIRY_S = 1
_EXPIRED_AFTER_S = 3.2
"""Mosquitto counts whole seconds, and looks once a second."""


class Setting(NamedTuple):
    """The lab, as programs see it."""

    tapped: list[Route]
    unseen: Route
    """From the broker's own host, where no tap looks."""
    owner: Login
    restricted: Login


@dataclass
class Subscriber:
    client_id: str
    version: int
    expiry_s: int
    login: Login
    window: int = 0
    first_qos: int | None = None
    client: Client | None = None
    filters: set[str] = field(default_factory=set)


class Program:
    def __init__(self, seed: int, setting: Setting) -> None:
        self.name, self.setting, self.rng = f"p{seed}", setting, random.Random(seed)
        self.digests: set[int] = set()
        """Of the bodies that it sent."""
        self.subscribers: list[Subscriber] = []
        self._numbers = count()
        self.publisher: Client

    def new_subscriber(self, expiry_s: int, login: Login | None = None) -> Subscriber:
        version = V5 if 0 < expiry_s < FOR_EVER else self.rng.choice([V31, V311, V5, V5])
        client_id = f"{self.name}-s{next(self._numbers)}"
        if not expiry_s and version != V31 and self.rng.random() < 0.3:
            client_id = ""
        login = login or self.rng.choice([self.setting.owner, self.setting.restricted])
        window = self.rng.choice([0, 0, 3]) if version == V5 else 0
        self.subscribers.append(Subscriber(client_id, version, expiry_s, login, window))
        return self.subscribers[-1]

    async def connect(
        self, subscriber: Subscriber, *, clean: bool = False, acknowledges: bool = True
    ) -> Client:
        """If it is connected already, this takes its session over."""
        clean = clean or not subscriber.expiry_s
        if clean:
            subscriber.filters.clear()
        client = Client(
            subscriber.client_id,
            subscriber.version,
            clean,
            None if acknowledges else lambda message: message.qos == 2,
        )
        will = self.rng.choice([None, Message(f"{self.name}/will", b"gone")])
        route, earlier = self.rng.choice(self.setting.tapped), subscriber.client
        if not subscriber.client_id:  # Only its host and its filters show who it is.
            route = self.setting.tapped[0]
        subscriber.client = await client.connect(
            route, subscriber.login, subscriber.expiry_s, subscriber.window, will
        )
        if earlier:
            await earlier.abort()
        return client

    async def online(self, subscriber: Subscriber) -> Client:
        return subscriber.client or await self.connect(subscriber)

    async def leave(self, subscriber: Subscriber, *, in_order: bool = True) -> None:
        if client := subscriber.client:
            subscriber.client = None
            await (client.disconnect() if in_order else client.abort())

    async def connect_publisher(self, login: Login) -> None:
        client = Client(f"{self.name}-p", self.rng.choice([V31, V311, V5]), clean=True)
        self.publisher = await client.connect(self.rng.choice(self.setting.tapped), login)

    def messages(self, topic: str, number: int, qos: int, **terms: int) -> list[Message]:
        """A third of the time, their bodies are equal to each other and to earlier ones."""
        is_equal = self.rng.random() < 1 / 3
        labels = ["same" if is_equal else next(self._numbers) for _ in range(number)]
        bodies = [f"{self.name} {label}".encode() for label in labels]
        self.digests.update(map(digest, bodies))
        retain, expiry_s = bool(terms.get("retain")), terms.get("expiry_s", 0)
        return [Message(topic.format(self.name), body, qos, retain, expiry_s) for body in bodies]

    async def wander(self) -> None:
        """Take random steps, and leave the subscribers as they then are."""
        rng, setting = self.rng, self.setting
        await self.connect_publisher(rng.choice([setting.owner, setting.owner, setting.restricted]))
        for _ in range(rng.randint(1, 3)):
            subscriber = self.new_subscriber(rng.choice([0, 0, FOR_EVER, FOR_EVER, _EXPIRY_S]))
            for _ in range(rng.randint(1, 3)):
                await self._subscribe(subscriber)
        steps: dict[Callable[[Subscriber], Awaitable[None]], float] = {
            self._publish: 8,
            self._subscribe: 3,
            self._unsubscribe: 1,
            self._come_or_go: 4,
            self._take_over: 1,
            self._start_clean: 0.5,
            self._withhold_acks: 1,
            self._publish_itself: 1,
            self._race: 3,
            self._overflow: 0.5,
            self._outwait_expiry: 0.3,
        }
        for step in rng.choices(list(steps), list(steps.values()), k=rng.randint(5, 15)):
            await step(rng.choice(self.subscribers))

    async def finish(self, *, caught_up: bool) -> None:
        for subscriber in self.subscribers:
            if caught_up:
                await (await self.online(subscriber)).catch_up()
            await self.leave(subscriber, in_order=caught_up or self.rng.random() < 0.7)
        await self.publisher.disconnect()

    def _burst(self, number: int) -> list[Message]:
        rng = self.rng
        terms = {"retain": rng.random() < 0.15, "expiry_s": rng.choice([0, 0, 0, _EXPIRY_S, 900])}
        return self.messages(rng.choice(_TOPICS), number, rng.choice([0, 1, 1, 1, 2]), **terms)

    async def _publish(self, _: Subscriber) -> None:
        messages = self._burst(self.rng.randint(1, 5)) + self._burst(self.rng.randint(0, 3))
        self.rng.shuffle(messages)
        await self.publisher.publish(messages, aliases=self.rng.random() < 0.3)

    async def _publish_itself(self, subscriber: Subscriber) -> None:
        await (await self.online(subscriber)).publish(self._burst(3))

    async def _overflow(self, subscriber: Subscriber) -> None:
        await self.leave(subscriber)
        await self.publisher.publish(self.messages("{}/a", QUEUE_LIMIT + 5, 1))

    async def _subscribe(self, subscriber: Subscriber) -> None:
        client = await self.online(subscriber)
        # Mosquitto 2.0.11 forgets the groups of a session that is resumed.
        choices = _FILTERS if subscriber.expiry_s else (*_FILTERS, *_GROUPS, *_GROUPS)
        topics = self.rng.choice(choices).format(self.name)
        # It also keeps the options of a filter's first subscription.
        no_local = topics.endswith("#") and not topics.startswith("$share")
        qos = self.rng.choice([0, 1, 1, 1, 2])
        # Before MQTT 5 it sends one copy, at the QoS of whichever filter it finds first. With 0
        # beside more, it really loses a message that meets the end of a connection.
        if subscriber.expiry_s and subscriber.version != V5:
            subscriber.first_qos = qos if subscriber.first_qos is None else subscriber.first_qos
            qos = max(qos, 1) if subscriber.first_qos else 0
        await client.subscribe(topics, qos, no_local)
        subscriber.filters.add(topics)

    async def _unsubscribe(self, subscriber: Subscriber) -> None:
        client = await self.online(subscriber)
        topics = self.rng.choice(sorted(subscriber.filters) or ["nothing"])
        await client.unsubscribe(topics)
        subscriber.filters.discard(topics)

    async def _come_or_go(self, subscriber: Subscriber) -> None:
        if subscriber.client:
            await self.leave(subscriber, in_order=self.rng.random() < 0.6)
        else:
            await self._subscribe(subscriber)

    async def _take_over(self, subscriber: Subscriber) -> None:
        await self.connect(subscriber)

    async def _start_clean(self, subscriber: Subscriber) -> None:
        await self.connect(subscriber, clean=True)
        await self.leave(subscriber)  # Before MQTT 5, that session ends with its connection.

    async def _withhold_acks(self, subscriber: Subscriber) -> None:
        await self.connect(subscriber, acknowledges=False)
        await self._subscribe(subscriber)
        await self._publish(subscriber)
        await self.leave(subscriber, in_order=False)

    async def _race(self, subscriber: Subscriber) -> None:
        async def publish() -> None:
            messages = self._burst(12)
            for start in range(0, len(messages), 4):
                await self.publisher.publish(messages[start : start + 4])

        steps = self._subscribe, self._unsubscribe, self._come_or_go, self._take_over
        await asyncio.gather(publish(), self.rng.choice(steps)(subscriber))

    async def _outwait_expiry(self, subscriber: Subscriber) -> None:
        await self.leave(subscriber)
        await self.publisher.publish(self.messages("{}/a", 3, 1, expiry_s=_EXPIRY_S))
        await asyncio.sleep(_EXPIRED_AFTER_S)
