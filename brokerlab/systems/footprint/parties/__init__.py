"""The users, the authorities and the delegates, as pure state machines."""
