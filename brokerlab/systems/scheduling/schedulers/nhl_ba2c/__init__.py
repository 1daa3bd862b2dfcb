"""NHL-BA2C (El Sakaan, 2024): a data centre in pools, with a genetic search in each."""
