"""The pytest plugin: a lab in a child process, for a user's own tests."""
