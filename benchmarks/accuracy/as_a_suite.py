"""Plays the program that PROGRAM names as one test of a suite, between two healthy tests."""

import os
import runpy

import marks


def test_before():
    marks.finished()


def test_program():
    runpy.run_path(os.environ["PROGRAM"], run_name="__main__")


def test_after():
    marks.finished()
