"""Fixtures of the system tests, which only `make test-system` collects."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest

if "TRAIND_SYSTEM_DEB" in os.environ:
    from machines import Lab, sh, until
else:
    collect_ignore_glob = ["*.py"]

LABS = []


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    for machine in (machine for lab in LABS for machine in lab if report.failed and machine.init):
        journal = machine.run("journalctl", "--lines=25", "--unit=traind-*", "--unit=slurm*")
        report.sections.append((f"journal of {machine.name}", journal.stdout))
    return report


@pytest.fixture(scope="session")
def ground():
    """A cgroup and a scratch file system, which hold every machine."""
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="traind-system-") as scratch:
        sh('mount -t tmpfs -o mode=755 none "$1"; mkdir "$1/cgroups"', scratch)
        sh('unshare --cgroup mount -t cgroup2 none "$1/cgroups"', scratch)
        cgroup = Path(tempfile.mkdtemp(prefix="traind-system-", dir=f"{scratch}/cgroups"))
        yield cgroup, Path(scratch)
        until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text(), "the power to go")
        sh('find "$1" -depth -type d -delete; umount --lazy "$2"', cgroup, scratch)


@pytest.fixture(scope="session")
def booted(ground):
    @contextlib.contextmanager
    def booted_lab(*names, **options):
        lab = Lab(names, *ground, **options)
        LABS.append(lab)
        try:
            lab.boot()
            yield lab
        finally:
            LABS[:] = [other for other in LABS if other is not lab]
            for machine in lab:
                machine.power_off()

    return booted_lab


@pytest.fixture
def boot(booted):
    """Gives machines by name, for one test."""
    with contextlib.ExitStack() as stack:
        yield lambda *names, **options: stack.enter_context(booted(*names, **options))
