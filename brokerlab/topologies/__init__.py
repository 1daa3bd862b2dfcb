"""What a network is, as a graph. Nothing here starts anything."""
