"""Leaves a multiprocessing child behind, once its standard input is closed."""

import multiprocessing
import os
import sys
import time
from pathlib import Path

multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
Path(sys.argv[1]).write_text(str(os.getpid()))
sys.stdin.read()
os._exit(0)
