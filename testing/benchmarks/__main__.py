"""Copy TPC-H's lineitem with Setu, its peers and psql alone; print and save the timings."""

import sys

from benchmarks import rounds
from benchmarks.jobs import JOBS

if __name__ == "__main__":
    sys.exit(rounds.main("copies", __doc__, JOBS))
