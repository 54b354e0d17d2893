"""A script prints in the background so that CI will not time out, and its command is stuck."""

import signal
import subprocess
import sys
import threading

import marks

CASE = {"causes": ["no-progress"]}
SCRIPT = """
(n=0; while sleep 1; do n=$((n + 1)); echo "still running, check $n"; done) &
"$@"
kill $!
"""

if sys.argv[1:]:
    marks.culprit()
    threading.Event().wait()
# A benchmark that was itself started with `&` would pass that mark on to both.
signal.signal(signal.SIGINT, signal.SIG_DFL)
subprocess.run(["bash", "-c", SCRIPT, "-", sys.executable, __file__, "command"], check=True)
