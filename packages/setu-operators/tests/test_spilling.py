"""Spilled rows may be sensitive, so they do not outlive their run."""

import os
import subprocess
import sys
import time

KILLED_WHILE_GROUPING = """
import os, signal, tempfile, pyarrow as pa, setu
step = setu.Registry.discover().step("aggregate", columns={"n": "count(*)"}).make()
data = pa.record_batch({"secret": ["a"]})
step.prepare(setu.Stream("t", data.schema))
step.process(data)
groups = step.flush()
next(groups)
print(*os.listdir(tempfile.gettempdir()), flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_killed_aggregate_leaves_no_folder(tmp_path):
    command, env = [sys.executable, "-c", KILLED_WHILE_GROUPING], {**os.environ, "TMPDIR": tmp_path}
    killed = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert "setu-aggregate-" in killed.stdout, killed.stderr
    for _ in range(200):
        if not (left := os.listdir(tmp_path)):
            break
        time.sleep(0.05)
    assert left == []
