"""The UDP ports on which sensors, gateways and the handover app listen."""

CONTROL_PORT = 7400
READINGS_PORT = 7401
APP_PORT = 7402
