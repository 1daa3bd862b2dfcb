"""Connections through the virtual IP: their rules, placement, resets and the brokers' probes."""
