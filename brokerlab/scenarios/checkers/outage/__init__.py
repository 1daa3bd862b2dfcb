"""Outage: the time in which a client wanted service and had none."""
