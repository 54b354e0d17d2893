import os
import sys

if not __package__:
    # Python was given this folder to run, and imports start from the one above.
    sys.path[0] = os.path.dirname(sys.path[0])

from hangwatch.cli.main import main

main()
