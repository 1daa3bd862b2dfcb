"""Virtual time, and processes that can be frozen and killed in it."""

import heapq
import itertools
from random import Random


class Clock:
    def __init__(self, seed, verbose=False):
        self.now, self.rng, self.verbose = 0.0, Random(seed), verbose
        self._queue, self._order = [], itertools.count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (time, next(self._order), action, arguments))

    def after(self, delay_s, action, *arguments):
        self.at(self.now + delay_s, action, *arguments)

    def run_until(self, time):
        while self._queue and self._queue[0][0] <= time:
            self.now, _, action, arguments = heapq.heappop(self._queue)
            action(*arguments)
        self.now = time

    def latency_s(self):
        """Mostly a millisecond or two, and now and then as long as a busy machine takes."""
        rng = self.rng
        return rng.uniform(0.0002, 0.003) if rng.random() < 0.98 else rng.uniform(0.01, 0.04)

    def log(self, *words):
        if self.verbose:
            print(f"{self.now:8.4f}", *words)


class Process:
    """What is sent to a dead one is lost, and what is sent to a frozen one waits."""

    def __init__(self, clock):
        self.clock, self.alive, self.frozen = clock, True, 0
        self._waiting, self._last_sent = [], {}

    def after(self, delay_s, action, *arguments):
        self.clock.after(delay_s, self.run, action, arguments)

    def receive_from(self, sender, action, *arguments):
        """As over one TCP connection: late, and in order."""
        clock = self.clock
        time = max(clock.now + clock.latency_s(), self._last_sent.get(sender, 0))
        self._last_sent[sender] = time
        clock.at(time, self.run, action, arguments)

    def run(self, action, arguments):
        if self.frozen:
            self._waiting.append((action, arguments))
        elif self.alive:
            action(*arguments)

    def thaw(self):
        self.frozen -= 1
        waiting, self._waiting = self._waiting, []
        for action, arguments in waiting:
            self.run(action, arguments)
