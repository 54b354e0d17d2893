"""What both halves of the soak share: their options, and running jobs side by side."""

import argparse
from concurrent.futures import ThreadPoolExecutor


def option_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="JOB")
    parser.add_argument("--jobs", type=int, default=4, help="how many run side by side")
    parser.add_argument("--seed", default="1", help="chooses the tests that run, and the faults")
    return parser


def side_by_side(work, count):
    with ThreadPoolExecutor(count) as pool:
        for worker in [pool.submit(work) for _ in range(count)]:
            worker.result()
