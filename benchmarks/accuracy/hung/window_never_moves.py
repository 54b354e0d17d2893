"""A stride rounds to zero on a tiny image. The loop draws at random, and counts nothing."""

import random

import marks

CASE = {"causes": ["livelock"]}


def speckle(image, width):
    left = 0
    while left < width:
        for _ in range(3):
            image[random.randrange(width)] = 1
        left += width // 20


marks.culprit()
for side in (96, 12, 96):
    speckle(bytearray(side), side)
