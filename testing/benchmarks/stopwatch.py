"""Run a command; print its seconds, peak megabytes and exit status.

This is a process of its own because a child's peak memory starts from its parent's.
"""

import os
import sys
import time

if __name__ == "__main__":
    to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    start = time.perf_counter()
    pid = os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ, file_actions=to_stderr)
    _, status, usage = os.wait4(pid, 0)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(time.perf_counter() - start, megabytes, os.waitstatus_to_exitcode(status))
