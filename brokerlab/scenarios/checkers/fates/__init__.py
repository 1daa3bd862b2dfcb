"""The fate of each message in each queue that owed it."""
