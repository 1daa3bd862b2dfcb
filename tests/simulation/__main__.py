"""`python -m tests.simulation 10000` runs that many schedules; `--seed N` tells one's story."""

import argparse
import sys
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.simulation.ledger import Violation
from tests.simulation.world import World


def attempt(seed):
    world = World(seed)
    try:
        world.run()
    except Violation as violation:
        return f"seed {seed}: {violation}", Counter()
    except Exception:
        return f"seed {seed}: {traceback.format_exc(limit=-2)}", Counter()
    counts = Counter(faults=world.faults, confirms=world.ledger.confirms)
    counts[f"schedules on {world.shape.brokers} brokers"] = 1
    return None, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schedules", type=int, nargs="?", default=100)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seed", type=int, help="print all that happens with this one")
    parser.add_argument("--processes", type=int)
    given = parser.parse_args()
    if given.seed is not None:
        World(given.seed, verbose=True).run()
        return 0
    totals, failures = Counter(), 0
    seeds = range(given.first, given.first + given.schedules)
    with ProcessPoolExecutor(given.processes) as pool:
        for failure, counts in pool.map(attempt, seeds, chunksize=5):
            totals += counts
            if failure:
                failures += 1
                print(failure, flush=True)
    print(f"{failures} of {given.schedules} schedules broke the contract")
    print(", ".join(f"{count} {name}" for name, count in sorted(totals.items())))
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
