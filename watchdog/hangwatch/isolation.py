"""Keeps a job's modules out of our own programs, which share its folder and its PYTHONPATH.

This runs before any other import, so it may use only what the interpreter has loaded already.
"""

import os
import sys

_SCRIPTS = ("hangwatch", "hangwatch-agent", "hangwatch-hub")
_MODULES = ("hangwatch", "hangwatch_agent.hub")


def is_own_program() -> bool:
    """As opposed to a job that imports us."""
    arguments = getattr(sys, "argv", None) or [""]
    if arguments[0] != "-m":
        return os.path.basename(_followed(arguments[0])) in _SCRIPTS
    # While Python looks for a module to run, only the original command line has its name.
    name = "".join(sys.orig_argv[-len(arguments) :][:1])
    return (name.partition("m")[2] if name.startswith("-") else name) in _MODULES


def _followed(path: str) -> str:
    try:
        return os.path.realpath(path) if os.path.islink(path) else path
    except OSError:
        return path


def isolate() -> None:
    """Take the working folder and PYTHONPATH out of `sys.path`. The variable stays as it is.

    We or our dependencies may be found nowhere else, so our own folder stays, and so do entries of
    PYTHONPATH with installed packages. All of those come after the standard library.
    """
    variable = "" if sys.flags.ignore_environment else os.environ.get("PYTHONPATH", "")
    named = {_absolute(entry) for entry in variable.split(os.pathsep)} if variable else set()
    home = os.path.dirname(os.path.dirname(_absolute(__file__)))
    standard = [entry for entry in sys.path if _is_standard(entry)]
    # The first entry is the working folder, or the script's.
    others = [entry for entry in sys.path[1:] if entry not in standard]
    site = [entry for entry in others if entry not in named]
    installs = [entry for entry in sys.path if entry in named and _has_packages(entry)]
    foreign = {_absolute(entry) for entry in sys.path} - {*standard, *site, home}
    rest = [*site, *installs] if home in site else [home, *installs, *site]
    sys.path[:] = dict.fromkeys([*standard, *rest])
    _forget_impostors(foreign)


def _absolute(path: str) -> str:
    try:
        return os.path.abspath(path)
    except OSError:  # The working folder was deleted.
        return path


def _is_standard(entry: str) -> bool:
    name = os.path.basename(entry)
    archive = "python{}{}.zip".format(*sys.version_info)
    return entry == os.path.dirname(os.__file__) or name in ("lib-dynload", archive)


def _has_packages(folder: str) -> bool:
    try:
        return any(name.endswith(".dist-info") for name in os.listdir(folder))
    except OSError:
        return False


def _forget_impostors(folders: set[str]) -> None:
    """What Python itself took for a standard module on its way to us."""
    for name in sys.modules.keys() & sys.stdlib_module_names:
        path = getattr(sys.modules[name], "__file__", None) or ""
        if os.path.dirname(path.removesuffix("/__init__.py")) in folders:
            del sys.modules[name]
