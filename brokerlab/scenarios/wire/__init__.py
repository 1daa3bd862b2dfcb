"""Reads what a user's program publishes and receives off its host's wire."""
