"""The kinds of workload: what a file may say of each, and how it is started and stopped."""
