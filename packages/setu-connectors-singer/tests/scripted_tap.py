"""A tap for tests. Its config names a JSON file with a `catalog`, and `tables` or a `script`.

A table's rows are sent from the one that the state counts up to. A script's items are printed as
they are, or are {"log": text}, {"sleep": seconds} or {"exit": status}.
"""

import json
import sys
import time


def given(flag):
    with open(sys.argv[sys.argv.index(flag) + 1]) as file:
        return json.load(file)


def play(script):
    for item in script:
        if isinstance(item, str):
            print(item, flush=True)
        elif "type" in item:
            print(json.dumps(item))
        elif "log" in item:
            print(item["log"], file=sys.stderr, flush=True)
        elif "sleep" in item:
            sys.stdout.flush()
            time.sleep(item["sleep"])
        else:
            sys.exit(item["exit"])


def send(name, rows, state):
    for done in range(state.get(name, 0), len(rows)):
        print(f'{{"type": "RECORD", "stream": {json.dumps(name)}, "record": {rows[done]}}}')
        if done % 10 == 9:
            play([{"type": "STATE", "value": {name: done + 1}}])
    play([{"type": "STATE", "value": {name: len(rows)}}])


path = given("--config")["plan"]
with open(path) as file:
    plan = json.load(file)
if "--discover" in sys.argv:
    play(plan.get("discovery") or [json.dumps(plan["catalog"], indent=1)])
    sys.exit()
state = given("--state") if "--state" in sys.argv else None
catalog = given("--catalog") if "--catalog" in sys.argv else given("--properties")
with open(f"{path}.calls", "a") as calls:
    print(json.dumps({"state": state, "catalog": catalog, "flags": sys.argv[1::2]}), file=calls)
if "tables" in plan:
    for entry in catalog["streams"]:
        if entry["schema"]["selected"]:
            send(entry["stream"], plan["tables"][entry["stream"]], state or {})
else:
    play(plan.get("resumed", plan["script"]) if state else plan["script"])
