"""Distributed algorithms as pure state machines, and the two ways to run them."""
