"""A policy of your own: fill each broker up to a limit before using the next."""

from brokerlab import Policy


class FillFirst(Policy):
    def __init__(self, limit=10):
        self.limit = limit

    def choose(self, client, brokers):
        with_room = [broker for broker in brokers if broker.connections < self.limit]
        return with_room[0] if with_room else min(brokers, key=lambda broker: broker.connections)
