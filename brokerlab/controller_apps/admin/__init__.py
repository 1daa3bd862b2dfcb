"""The controller's servers: for the admin commands, the listeners and Prometheus."""
