"""Typed events, and the history file that a run's processes append them to."""
