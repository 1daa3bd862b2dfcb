"""The simulated engine: a queue of events, links shared max-min fairly, and faults."""
