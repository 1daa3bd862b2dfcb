"""Configs, argument lists and probes for brokers and the proxy."""
