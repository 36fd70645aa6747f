"""What a job is given, and what it is kept from."""

import json

import pytest
from machines import TEAM_GID, USERS, await_file, until

OPEN_DEVICES = """
import errno, json, os
def state(name):
    try:
        os.close(os.open(name, os.O_RDWR))
    except OSError as error:
        return errno.errorcode[error.errno]
    return "open"
names = ["nvidia10", "nvidia11", "nvidia12", "nvidiactl", "null"]
print(json.dumps({name: state("/dev/" + name) for name in names}))
"""
SPIN = "TIMEFORMAT=%P; SECONDS=0; time while ((SECONDS < 4)); do :; done"  # prints % of a CPU


@pytest.fixture(scope="module")
def lab(booted):
    with booted("n1") as lab:
        lab.head.use_gpu_doubles(3)
        lab.start_pool()
        yield lab


def test_a_job_runs_as_its_submitter_with_that_users_groups(lab):
    output = lab.head.must("trainctl", "run", "--", "sh", "-c", "id -u; id -G", user="user1")
    assert output.splitlines() == [f"{USERS['user1']}", f"{USERS['user1']} {TEAM_GID}"]


def test_a_job_opens_its_own_gpus_files_and_no_other_jobs(lab):
    """No driver is behind the files, so one that the filter lets through gives ENXIO."""
    other = lab.submit("-g", 1, "--", "sh", "-c", f"echo up; {await_file('opened')}", user="user2")
    [taken] = lab.wait_for_output(other, "up")["workers"][0]["gpus"]
    job = lab.finish(lab.submit("-n", 2, "-g", 1, "--", "python3", "-c", OPEN_DEVICES))["id"]
    lab.touch("opened")
    lab.finish(other)

    outside = json.loads(lab.head.must("python3", "-c", OPEN_DEVICES, user="user1"))
    assert "EPERM" not in outside.values()
    for rank in (0, 1):
        assert json.loads(lab.logs(job, "--rank", rank)) == outside | {f"nvidia1{taken}": "EPERM"}


def test_a_worker_has_its_hard_limits_and_default_signals(boot):
    lab = boot("n1")
    machine = lab.head
    assert machine.unit("traind-agent", "LimitMEMLOCK") == "infinity"
    start = machine.sh("systemctl cat traind-agent | sed -n '/^ExecStart=/,/[^\\\\]$/p'")
    machine.write(
        "/etc/systemd/system/traind-agent.service.d/stingy.conf",
        "[Service]\nLimitNOFILE=1024:4096\nLimitMEMLOCK=1M:4M\nExecStart=\n"
        + start.replace("=", "=env --block-signal=TERM --ignore-signal=PIPE ", 1),
    )
    machine.sh("systemctl daemon-reload")
    lab.start_pool()

    def read(*files):
        return machine.must("trainctl", "run", "--", "cat", *files, user="user1")

    lines = [line.split() for line in read("/proc/self/limits", "/proc/self/status").splitlines()]
    assert ["Max", "open", "files", "4096", "4096", "files"] in lines
    assert ["Max", "locked", "memory", str(4 << 20), str(4 << 20), "bytes"] in lines
    assert ["SigBlk:", "0" * 16] in lines
    assert ["SigIgn:", "0" * 16] in lines
    environment = read("/proc/self/environ")
    assert "NOTIFY_SOCKET" not in environment and "WATCHDOG" not in environment


def need_controller(lab, name):
    if name not in lab.head.sh("cat /sys/fs/cgroup/cgroup.controllers").split():
        pytest.skip(f"this machine's cgroup v2 has no {name} controller")


def test_a_job_is_held_to_its_cpus(lab):
    need_controller(lab, "cpu")
    limit = "scaling.resources_per_worker.CPU=0.1"
    job = lab.finish(lab.submit("--set", limit, "--", "bash", "-c", SPIN))["id"]
    assert float(lab.logs(job)) < 15


def test_an_out_of_memory_kill_touches_neither_the_agent_nor_another_job(lab):
    need_controller(lab, "memory")
    agent = lab.head.unit("traind-agent", "MainPID")
    other = lab.submit("--", "sh", "-c", f"echo up; {await_file('killed')}", user="user2")
    lab.wait_for_output(other, "up")

    limit = "scaling.resources_per_worker.memory=64M"
    job = lab.submit("--set", limit, "--", "python3", "-c", "b'x' * 2**30")
    lab.head.run("trainctl", "wait", job)
    reason = lab.job(job)["reason"]
    assert "out of memory" in reason and "64M" in reason

    lab.touch("killed")
    assert lab.finish(other)["attempts"] == 1
    assert lab.head.unit("traind-agent", "MainPID") == agent


def test_a_job_that_swaps_its_files_for_links_gains_nothing(lab):
    machine = lab.head
    machine.sh("umask 077; mkdir /vault; echo hidden >/vault/secret; touch -d 2020-01-01 /vault/*")
    before = machine.sh("ls -laR --full-time /vault")
    swap = """
        for file in "$TRAIND_REPORTS" "$TRAIND_PROGRESS" "$TORCHELASTIC_ERROR_FILE" out-*; do
            ln -sf /vault/secret "$file"
        done
        ln -s /vault/secret out-2
        rm -r "$TRAIND_RUN_DIR"; ln -s /vault "$TRAIND_RUN_DIR"
        echo swapped; exit 1
    """
    job = lab.submit("--max-failures", 1, "--set", "output=out-%a", "--", "sh", "-c", swap)
    until(lambda: lab.job(job)["ended"], "the job to end")

    assert "swapped" in lab.logs(job, "--attempt", 1)
    view = lab.job(job)
    assert view["state"] == "failed" and "Permission denied" in view["reason"]
    assert "hidden" not in json.dumps(view) + lab.logs(job) + lab.logs(job, "--attempt", 1)
    machine.must("trainctl", "rm", job, user="user1")
    assert machine.sh("ls -laR --full-time /vault") == before
