"""Runs one experiment, and writes what it finds to experiments/results/."""

import argparse
import sys

from experiments import RESULTS, catalogue


def main(argv: list[str]) -> None:
    known = catalogue()
    parser = argparse.ArgumentParser("python -m experiments", description=__doc__)
    parser.add_argument("name", choices=known, metavar="NAME", help=", ".join(known))
    parser.add_argument("options", nargs=argparse.REMAINDER, help="see `NAME --help`")
    args = parser.parse_args(argv)
    section, experiment = known[args.name]
    experiment.main(args.options, RESULTS / section)


if __name__ == "__main__":
    main(sys.argv[1:])
