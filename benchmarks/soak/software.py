"""Installs the software that the soak runs: python -m benchmarks.soak.software

It goes to $SOAK_DIR, outside the project, with a hangwatch built from this checkout. DeepSpeed and
Lightning publish no package with their tests: copy the `tests` folder of the release named below
to $SOAK_DIR/deepspeed/ or $SOAK_DIR/lightning/. If this Python was installed without all its own
tests, name another in $SOAK_CPYTHON.
"""

import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

from tests.support import ROOT

HOME = Path(os.environ.get("SOAK_DIR", "~/.cache/hangwatch-soak")).expanduser().resolve()
BIN = HOME / "venv/bin"
SOURCES = {"accelerate": "1.16.0", "ninja": "1.13.0"}
PACKAGES = (
    f"accelerate=={SOURCES['accelerate']}",
    "dask[array,distributed]==2026.11.0",
    "deepspeed==0.19.5",
    "joblib==1.6.0",
    "lightning==2.6.5",
    "transformers==5.27.1",
    "wandb==0.32.0",
    "datasets",
    "expecttest",
    "hypothesis",
    "parameterized",
    "pytest<9.2",
    "pytest-forked",
    "pytest-rerunfailures",
    "pytest-timeout",
    "pytest-xdist",
    "scikit-learn",
    "tensorboard",
    "threadpoolctl",
)
NODE_PACKAGE = "fastify@5.12.10"
EXTENSIONS = HOME / "extensions"
_BUILD_EXTENSIONS = """
from deepspeed.ops.op_builder.cpu import CPUAdamBuilder, FusedAdamBuilder, ShareMemCommBuilder
for builder in (ShareMemCommBuilder, FusedAdamBuilder, CPUAdamBuilder):
    builder().load()
"""


def _run(*command, cwd=None):
    subprocess.run([str(word) for word in command], cwd=cwd, check=True)


def _pip(*arguments):
    _run(BIN / "python", "-m", "pip", "install", "--quiet", *arguments)


def _unpack(archive, name):
    with tempfile.TemporaryDirectory(dir=HOME) as scratch, tarfile.open(archive) as contents:
        contents.extractall(scratch, filter="data")
        next(Path(scratch).iterdir()).rename(HOME / name)


def _download_source(name, version):
    """`pip download` would build the package to read its metadata."""
    with urllib.request.urlopen(f"https://pypi.org/simple/{name}/") as index:
        url = re.search(rf'href="([^"]*/{name}-{version}\.tar\.gz)', index.read().decode())[1]
    _unpack(urllib.request.urlretrieve(url)[0], name)
    urllib.request.urlcleanup()


def _install_node_suite():
    if not (HOME / "fastify").exists():
        with tempfile.TemporaryDirectory() as scratch:
            _run("npm", "pack", "--silent", NODE_PACKAGE, cwd=scratch)
            _unpack(next(Path(scratch).iterdir()), "fastify")
    flags = ("--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--legacy-peer-deps")
    _run("npm", "install", *flags, cwd=HOME / "fastify")


def _build_extensions():
    """Otherwise DeepSpeed would spend each of its runs in the compiler."""
    variables = (f"PATH={BIN}:{os.environ['PATH']}", f"TORCH_EXTENSIONS_DIR={EXTENSIONS}")
    _run("env", *variables, "DS_ACCELERATOR=cpu", "python", "-c", _BUILD_EXTENSIONS, cwd=HOME)


def install():
    if not BIN.exists():
        _run(sys.executable, "-m", "venv", BIN.parent)
    # First and alone, so that nothing else chooses the build.
    _pip("torch==2.13.0", "numpy")
    _pip(*PACKAGES, ROOT)
    for name, version in SOURCES.items():
        if not (HOME / name).exists():
            _download_source(name, version)
    if shutil.which("npm"):
        _install_node_suite()
    if (HOME / "deepspeed").exists():
        _build_extensions()


if __name__ == "__main__":
    install()
