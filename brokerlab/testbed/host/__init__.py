"""The machine that a lab runs on: its requirements, namespaces and processes."""
