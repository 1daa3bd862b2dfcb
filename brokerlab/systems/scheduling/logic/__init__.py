"""What runs in both engines: the source of tasks, the dispatcher and the worker's queue."""
