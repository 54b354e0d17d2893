import os
import sys

if not __package__:
    # Python was given this folder to run, and imports start from the one above.
    sys.path[0] = os.path.dirname(sys.path[0])

if "--for-pytest" in sys.argv[2:3]:
    from hangwatch.injob.restart import back_to_pytest_on_failure

    # The job's environment may lack what the watcher needs.
    with back_to_pytest_on_failure():
        import hangwatch.cli.main
        import hangwatch.cli.run  # noqa: F401

from hangwatch.cli.main import main

main()
