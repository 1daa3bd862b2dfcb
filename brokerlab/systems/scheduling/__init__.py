"""Scheduling tasks over mist, fog and cloud. docs/scheduling.md is its manual."""
