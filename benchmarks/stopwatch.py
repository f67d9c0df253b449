"""Run a command and write its seconds and peak memory to a file.

Linux counts a parent's memory in its child's peak, so the parent must be as small as this one.
"""

import os
import sys
import time

figures, *argv = sys.argv[1:]
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(argv[0], argv, os.environ), 0)
seconds = time.perf_counter() - began
with open(figures, "w") as file:  # noqa: PTH123
    file.write(f"{seconds} {usage.ru_maxrss * 1024}")
sys.exit(os.waitstatus_to_exitcode(status))
