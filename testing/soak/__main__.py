"""Interrupt real copies at random moments, and check that no row is lost or repeated."""

import argparse
import sys
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from random import Random

from setu_conformance.model import rig
from setu_conformance.model.sequences import Scenario
from soak import changes, drop_folder, large, migration, model
from soak.banks import BANKS
from soak.cases import Case, Soak
from soak.command import SoakError
from soak.lakes import LAKES
from soak.model import related, rigs, search
from soak.modes import MODES
from soak.replicas import REPLICAS
from soak.stores import FILES, KINDS


def cases(sources: list[str], pairs: list[tuple[str, str]], random: Random) -> Iterator[Case]:
    """Every sink and mode once in a shuffled order, and again without end."""
    while True:
        for sink, mode in random.sample(pairs, len(pairs)):
            # Times in a text file would test type detection, which is not the subject here.
            fit = [kind for kind in sources if not (MODES[mode].cursor and kind in FILES)]
            if (sink, mode) == ("mongodb", "scd2"):  # versions of one document cannot share its _id
                fit = [kind for kind in fit if kind != "mongodb"]
            yield Case(random.choice(fit or sources), sink, mode, random.randrange(10**6))


def soak(options: argparse.Namespace, random: Random) -> int:
    pairs = [
        (sink, mode)
        for sink in options.sinks
        for mode in options.modes
        if not (sink in FILES and MODES[mode].keyed)
        # Only an append shows a repeated epoch.
        and (not options.sabotage or (sink in ("postgres", "sqlite", "mysql") and mode == "append"))
    ]
    if not pairs:
        sys.exit("none of these sinks is tried in these modes")
    chosen = iter([options.case]) if options.case else cases(options.sources, pairs, random)
    ran = failed = 0
    with Soak(sabotage=options.sabotage) as running:
        for case in chosen:
            ran += 1
            try:
                running.run(case)
                print(f"ok     {case} ({running.faults['kills']} kills so far)", flush=True)
            except SoakError as error:
                failed += 1
                print(f"FAILED {case}: {error}", flush=True)
            if running.faults["kills"] >= options.kills or failed >= options.max_failures:
                break
    faults = ", ".join(f"{count} {name}" for name, count in running.faults.most_common())
    print(f"{ran} cases, {failed} failed; {faults}")
    return bool(failed)


def explore(options: argparse.Namespace) -> int:
    sources = [kind for kind in options.sources if kind in rigs.SOURCES]
    setups = rigs.setups(sources, options.sinks, options.modes or list(rig.MODES))
    if not setups:
        sys.exit("the model has none of these sources and sinks in these modes")
    with search.real_model() as real:
        found = search.Search(real, partial(print, flush=True))
        found.run(setups, options.model, options.seed)
    print(found.summary())
    return bool(found.failed)


def repeat(scenario: Scenario) -> int:
    with search.real_model(echo=True) as real:
        error = real.play(scenario)
    print(f"FAILED {error}" if error else "ok")
    return bool(error)


def explore_related(given: str, seed: int) -> int:
    """So many cases, or the one that is named, with its commands."""
    modes = zip(range(int(given)), cycle(related.MODES)) if given.isdigit() else ()
    chosen = [related.draw_case(mode, f"{seed} {number}") for number, mode in modes] or [given]
    failed = 0
    with search.real_stores(echo=not given.isdigit()) as stores:
        for case in chosen:
            try:
                stores.play_related(case)
            except related.RelatedError as error:
                failed += 1
                print(f"FAILED {case}: {error}", flush=True)
    print(f"{len(chosen)} cases, {failed} failed")
    return bool(failed)


def parse_case(text: str) -> Case:
    source, sink, mode, seed = text.split(":")
    if source not in KINDS or sink not in (*KINDS, *LAKES) or mode not in MODES:
        raise ValueError(text)
    return Case(source, sink, mode, int(seed))


def main() -> int:
    parser = argparse.ArgumentParser(prog="nox -s soak --", description=__doc__)
    add = parser.add_argument
    add("--kills", type=int, help="how many; by default 200; --cdc: 50 a source; --drop: 25")
    add("--cdc", action="store_true", help=changes.__doc__)
    add("--migrate", action="store_true", help=migration.__doc__)
    add("--seed", type=int, default=1)
    add("--sources", nargs="+", choices=KINDS, default=KINDS)
    add("--sinks", nargs="+", choices=sorted({*KINDS, *REPLICAS}), help="--cdc: postgres")
    add("--modes", nargs="+", choices={**MODES, **rig.MODES})
    add("--max-failures", type=int, default=1, help="stop after this many failed cases")
    add("--case", type=parse_case, help="repeat one case: SOURCE:SINK:MODE:SEED")
    add("--sabotage", action="store_true", help="commit checkpoints apart from rows; must fail")
    add("--large", type=int, nargs="?", const=5_000_000, metavar="ROWS", help=large.__doc__)
    add("--drop", type=int, nargs="?", const=2000, metavar="FILES", help=drop_folder.__doc__)
    add("--model", type=int, nargs="?", const=2000, metavar="SEQUENCES", help=model.__doc__)
    add("--sequence", type=Scenario.parse, help="repeat one of the model's, and show its commands")
    add("--related", nargs="?", const="200", metavar="N|CASE", help=related.__doc__)
    options = parser.parse_args()
    options.sinks = options.sinks or (["postgres"] if options.cdc else KINDS)
    if others := set(options.sinks) - {*(REPLICAS if options.cdc else (*KINDS, *LAKES))}:
        parser.error(f"this soak does not write to {', '.join(sorted(others))}")
    if options.related:
        return explore_related(options.related, options.seed)
    if options.sequence:
        return repeat(options.sequence)
    if options.model:
        return explore(options)
    options.modes = options.modes or list(MODES)
    if others := set(options.modes) - MODES.keys():
        parser.error(f"only --model has the modes {', '.join(sorted(others))}")
    random = Random(options.seed)
    options.kills = options.kills or (
        50 if options.cdc else 25 if options.drop else 10 if options.migrate else 200
    )
    if options.cdc:
        logged = (kind for kind in options.sources if kind in BANKS)
        findings: Iterator[str] = (
            changes.capture_killed(source, sink, options.kills, random)
            for source in logged
            for sink in options.sinks
        )
    elif options.drop:
        findings = drop_folder.killed_while_files_arrive(options.drop, options.kills, random)
    elif options.migrate:
        findings = migration.live_migration_killed(options.kills, random)
    elif options.large:
        findings = large.killed_twice(options.large, random)
    else:
        return soak(options, random)
    try:
        for finding in findings:
            print(f"ok     {finding}", flush=True)
    except SoakError as error:
        print(f"FAILED {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
