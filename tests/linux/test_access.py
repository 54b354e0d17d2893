"""Permission to read a process."""

from hangwatch.linux.access import yama_obstacle


def test_yama_has_a_remedy():
    assert "ptrace_scope=0" in yama_obstacle("1", is_privileged=False).remedy
    assert "reboot" in yama_obstacle("3", is_privileged=True).remedy
    assert yama_obstacle("1", is_privileged=True) is None
    assert yama_obstacle("0", is_privileged=False) is None
