"""Hybrid workflows of stream and batch tasks (Alsurdeh, 2020): estimated first, and then placed."""
