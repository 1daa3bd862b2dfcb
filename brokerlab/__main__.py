"""`python -m brokerlab` is the `brokerlab` command."""

from brokerlab.cli.main import main

main()
