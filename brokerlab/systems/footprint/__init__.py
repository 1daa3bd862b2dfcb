"""ANPA-GIEFC: certified activities on a dBFT ledger. `system.py` joins it to brokerlab."""
