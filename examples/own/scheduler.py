"""A scheduler of your own: stay near the sensor if the deadline allows, and else go fastest."""

from brokerlab import Duration, Scheduler


class NearestInTime(Scheduler):
    margin: Duration = 0.1  # An option: `options: {margin: 200ms}`.

    def on_ready(self, task):
        workers = self.candidates(task)
        if not workers:  # All are down, or out of reach.
            self.postpone(task)
            return
        ends = {worker: self.end_on(worker, task) for worker in workers}
        in_time = [each for each in workers if ends[each] + self.margin <= task.deadline]
        if in_time:
            tiers = ["mist", "fog", "cloud"]
            self.assign(task, min(in_time, key=lambda each: (tiers.index(each.tier), ends[each])))
        elif task.task_class == "firm" and min(ends.values()) > task.deadline:
            self.drop(task)  # A late result is worth nothing.
        else:
            self.assign(task, min(workers, key=ends.get))

    def end_on(self, worker, task):
        """When the task should end there, after what this scheduler has already sent."""
        queued = sum(each.task.time_on(worker) for each in worker.attempts.values())
        wait = queued / worker.cores if worker.free < task.cores else 0
        return self.now + wait + self.response_time(task, worker)
