"""A parser's helpers each put back a line that they do not know, so nobody ever takes it."""

import re

import marks

CASE = {"causes": ["livelock"], "within": 20}
SCREEN = re.compile(r"Screen (?P<number>\d+)")
DEVICE = r"(?P<name>\S+) connected"


def parse_screen(lines):
    line = lines.pop()
    if not (found := SCREEN.match(line)):
        lines.append(line)
        return None
    return {key: int(value) for key, value in found.groupdict().items()}


def parse_device(lines):
    line = lines.pop()
    found = re.match(DEVICE, line)
    if not found:
        lines.append(line)
        return None
    device = {"modes": []}
    device.update(found.groupdict())
    return device


def parse(text):
    lines, result = text.splitlines()[::-1], {"screens": [], "devices": []}
    while lines:
        if screen := parse_screen(lines):
            result["screens"].append(screen)
        elif device := parse_device(lines):
            result["devices"].append(device)
    return result


marks.culprit()
parse("Screen 0\neDP-1 connected\n  1920x1080i\nHDMI-1 connected")
