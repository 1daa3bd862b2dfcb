"""Named tasks, of which a newer one replaces the older."""

import asyncio
from collections.abc import Coroutine


class NamedTasks:
    def __init__(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = tasks
        self._jobs: dict[str, asyncio.Task[None]] = {}

    def start(self, name: str, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        if earlier := self._jobs.get(name):
            earlier.cancel()
        job = self._jobs[name] = self._tasks.create_task(work)
        return job

    def is_running(self, name: str) -> bool:
        return name in self._jobs and not self._jobs[name].done()

    def cancel(self, prefix: str = "", *, spare: str = "") -> None:
        for name in self._jobs.keys() - {spare}:
            if name.startswith(prefix):
                self._jobs.pop(name).cancel()
