"""SCC-DSO (Sun et al., 2020): blocks are placed, and fetched ahead, so that reads stay local."""
