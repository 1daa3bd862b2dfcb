"""From a history to the tasks' figures, their rows, and the verdict on them."""
