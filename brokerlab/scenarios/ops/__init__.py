"""Reads the lines that programs append to $BROKERLAB_OPS, and puts them into the history."""
