"""Running users' Ryu and os-ken apps."""
