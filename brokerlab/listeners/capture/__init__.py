"""The listener's packets: capturing them, putting them in order and repairing gaps."""
