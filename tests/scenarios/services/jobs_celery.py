"""A Celery app. As a program it submits tasks, half to a queue that is read only `after`."""

import os
import sys

from celery import Celery

app = Celery("jobs", broker=os.environ["BROKERLAB_URL"], backend="rpc://")
app.conf.task_acks_late = True
app.conf.worker_redirect_stdouts = False
app.conf.broker_transport_options = {"confirm_publish": True}


@app.task(name="job")
def job(name):
    print("done", name, flush=True)


if __name__ == "__main__":
    part = sys.argv[1]
    if part == "after":
        while not app.control.add_consumer("celery.later", reply=True, limit=1):
            pass
    results = []
    for number in range(10):
        queue = "celery.later" if number % 2 else "celery"
        results.append(job.apply_async([f"{part}-{number}"], queue=queue, ignore_result=number < 8))
        print("confirmed", f"{part}-{number}")
    for result in results[8 : 9 if part == "before" else 10]:
        result.get(timeout=60)
    # The worker acks a task after it has sent the result, and before it answers anything else.
    while not app.control.ping(limit=1, timeout=10):
        pass
