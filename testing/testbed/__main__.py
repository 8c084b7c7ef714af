"""Keep servers running between test runs: `python -m testbed postgres mysql`."""

import argparse
import signal
from contextlib import ExitStack, suppress
from importlib import import_module

parser = argparse.ArgumentParser(prog="python -m testbed", description=__doc__)
choices = "postgres", "mysql", "mongodb", "s3", "azure", "gcs", "valkey"
parser.add_argument("names", nargs="+", choices=choices)
names = parser.parse_args().names

signal.signal(signal.SIGTERM, signal.default_int_handler)
with suppress(KeyboardInterrupt), ExitStack() as stack:
    for name in names:
        server = stack.enter_context(import_module(f"testbed.{name}").serve())
        print(f"export SETU_TEST_{name.upper()}_URL='{server.url}'", flush=True)
    signal.pause()
