"""What hangwatch knows of other software, as data.

Each module here that defines `LIBRARY` is found by `matching`. `rules` has the types.
"""
