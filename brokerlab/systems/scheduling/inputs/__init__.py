"""The workloads of tasks, and the files that they are read from."""
