"""Mininet's prompt on a lab, and entering a lab from another terminal."""
