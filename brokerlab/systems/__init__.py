"""The systems that run on the testbed, a folder each. `table.py` names them."""
