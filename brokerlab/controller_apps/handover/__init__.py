"""The handover app: one gateway address, which the switch leads to each sensor's own leader."""
