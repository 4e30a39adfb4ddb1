"""Runs the benchmarks whose names match any of the patterns, or all, and prints Markdown tables."""

import argparse
import re
import resource

import footprint
import throughput
from relays import CONTESTANTS
from tiers import two_tiers


def table(header, rows):
    for number, row in enumerate(rows):
        if number == 0:
            print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        print(f"| {' | '.join(row)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=[""])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    is_wanted = re.compile("|".join(options.patterns)).search

    contestants = ["spanway"] if options.alone else list(CONTESTANTS)
    paths = (path for path in throughput.PATHS if is_wanted(path.name))
    table(throughput.HEADER, (throughput.row(path, contestants, options.rounds) for path in paths))
    cases = footprint.CASES | {"Kafka": two_tiers}
    table(["Case", "spanway"], ([name, case()] for name, case in cases.items() if is_wanted(name)))


if __name__ == "__main__":
    main()
