"""Measurements, each a pure function of a history."""
