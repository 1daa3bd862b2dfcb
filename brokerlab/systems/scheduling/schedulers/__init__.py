"""The schedulers, a module or folder each. `table.py` names them."""
