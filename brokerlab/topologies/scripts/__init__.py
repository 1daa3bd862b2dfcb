"""Users' Mininet scripts and Topos: read without running anything, and made a topology."""
