"""Command lines and variables, as real workers have them."""

TITLE = "[pytest-xdist running] unit/test_dist.py::test"
SPAWNED = "python -c from multiprocessing.spawn import spawn_main --multiprocessing-fork"
TRACKER = "python -c from multiprocessing.resource_tracker import main;main(5)"
RANK = {"RANK": "0", "WORLD_SIZE": "2"}
