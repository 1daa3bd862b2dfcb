"""Replication: capture, TCP streams, protocol events, replay."""
