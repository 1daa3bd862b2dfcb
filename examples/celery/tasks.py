"""A Celery app whose one task leaves a line in a file. Run as a program, it submits and counts."""

import os
import sys
import time
from collections import Counter
from pathlib import Path

from celery import Celery

TASKS = 300
DONE = Path(os.environ["BROKERLAB_RUN_DIR"], "done.txt")

app = Celery("tasks", broker=os.environ["BROKERLAB_URL"])
app.conf.task_acks_late = True
app.conf.broker_transport_options = {"confirm_publish": True}


@app.task(name="work")
def work(number):
    time.sleep(0.02)
    with DONE.open("a") as file:
        print(number, file=file)


def runs():
    return Counter(DONE.read_text().split())


if __name__ == "__main__":
    DONE.touch()
    for number in range(TASKS):
        work.delay(number)
        time.sleep(0.015)
    while len(runs()) < TASKS:
        time.sleep(0.1)
    repeats = runs().total() - TASKS
    print(f"all {TASKS} tasks ran, with {repeats} repeats")
    sys.exit(repeats > int(os.environ["ALLOWED_REPEATS"]))
