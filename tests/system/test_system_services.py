"""The package under real systemd: restarts, upgrades, reloads, removal and backups."""

import re

import pytest
from machines import CLUSTER_FILE, await_file, until

UNITS = ("traind-head", "traind-agent")
COUNT_UNTIL_TOLD = (
    "i=0; until [ -e /shared/go ]; do echo $((i += 1)); sleep 0.01; done; echo end $i"
)
# Log in by a link, then print a path of the page.
FETCH = """
import sys, urllib.parse, urllib.request as request
opener = request.build_opener(request.ProxyHandler({}), request.HTTPCookieProcessor())
opener.open(sys.argv[1])
sys.stdout.buffer.write(opener.open(urllib.parse.urljoin(*sys.argv[1:])).read())
"""


@pytest.fixture
def lab(boot):
    lab = boot("n1")
    lab.start_pool()
    return lab


def test_installing_starts_nothing_and_opens_no_port(boot):
    machine = boot("n1").head
    assert [machine.unit(unit, "ActiveState") for unit in UNITS] == ["inactive"] * 2
    assert machine.sh("ss -Hltn") == ""
    assert machine.sh("systemd-analyze verify --man=no /lib/systemd/system/traind-* 2>&1") == ""


def test_a_job_outlives_restarts_and_an_upgrade_with_its_output_whole(lab):
    machine = lab.head
    job = lab.submit("--", "bash", "-c", COUNT_UNTIL_TOLD)
    pid = lab.wait_for_output(job, "2\n")["workers"][0]["pid"]

    for action, restarted in [
        ("systemctl restart traind-agent", UNITS[1:]),
        ("systemctl restart traind-head", UNITS[:1]),
        ("dpkg --install /opt/traind.deb", UNITS),
    ]:
        before = {unit: machine.unit(unit, "MainPID") for unit in restarted}
        machine.sh(action)
        for unit in restarted:
            assert machine.unit(unit, "MainPID") not in (before[unit], "0"), action
        lab.wait_for_output(job, f"\n{len(lab.logs(job).splitlines()) + 20}\n")
        assert machine.sh(f"ps -o user= -p {pid}") == "user1"

    lab.touch("go")
    view = lab.finish(job)
    *numbers, end = lab.logs(job).splitlines()
    assert numbers == [str(n) for n in range(1, int(end.split()[1]) + 1)]
    assert (view["attempts"], view["workers"][0]["pid"]) == (1, pid)


def test_the_head_is_unprivileged_and_sandboxed(lab):
    pid = lab.head.unit("traind-head", "MainPID")
    status = lab.head.sh(f"cat /proc/{pid}/status")
    assert lab.head.sh(f"ps -o user= -p {pid}") == "traind"
    assert re.search(r"CapBnd:\s+0+\nCapAmb:\s+0+\nNoNewPrivs:\s+1", status)
    assert "Read-only" in lab.head.run("touch", f"/proc/{pid}/root/etc/passwd").stderr


def test_the_watchdog_spares_live_services_and_replaces_stuck_ones(boot):
    lab = boot("n1")
    machine = lab.head
    for unit in UNITS:
        machine.write(
            f"/etc/systemd/system/{unit}.service.d/quick.conf",
            "[Service]\nWatchdogSec=4\nWatchdogSignal=KILL\nRestartSec=0\n",
        )
    machine.sh("systemctl daemon-reload")
    lab.start_pool()

    def restarts():
        return [int(machine.unit(unit, "NRestarts")) for unit in UNITS]

    # Each lives through the other's whole timeout.
    for unit, expected in zip(UNITS, ([1, 0], [1, 1]), strict=True):
        machine.sh(f"systemctl kill --kill-whom=main --signal=STOP {unit}")
        machine.wait_for_log(unit, "Watchdog timeout")
        until(lambda expected=expected: restarts() == expected, f"{unit} to be replaced")
    lab.finish(lab.submit("--", "true"))


def test_reload_applies_a_good_file_and_keeps_the_old_one_over_a_bad(lab):
    def greeting():
        return lab.head.must("trainctl", "run", "--", "sh", "-c", "echo $GREETING", user="user1")

    lab.configure("env: {GREETING: one}\n")
    lab.head.sh("systemctl reload traind-head")
    until(lambda: greeting() == "one", "the new file to apply")

    lab.head.sh(f"sed -i s/one}}/two}}/ {CLUSTER_FILE}; echo 'node_timeuot: 5s' >>{CLUSTER_FILE}")
    assert lab.head.run("systemctl", "reload", "traind-head").returncode != 0
    lab.head.wait_for_log("traind-head", "cluster.yaml:", "did you mean 'node_timeout'")
    assert greeting() == "one"


def test_the_sample_page_and_end_command_work_inside_the_heads_sandbox(lab):
    lab.head.sh(f"sed -Ei 's/^# (http|on_job_end):/\\1:/' {CLUSTER_FILE}")
    lab.head.sh("systemctl reload traind-head")
    until(lambda: ":7401" in lab.head.sh("ss -Hltn"), "the page's port")
    job = lab.finish(lab.submit("--", "echo", "private"))["id"]
    until(lambda: f"job {job} succeeded" in lab.head.sh("journalctl -t traind"), "on_job_end")

    def fetch(path, user):
        link = lab.head.must("trainctl", "dashboard", user=user)
        return lab.head.run("python3", "-c", FETCH, link, path)

    assert "Chart.js v" in fetch("/chart.js", "user1").stdout
    assert "traind_node_up" in fetch("/metrics", "user1").stdout
    logs = f"/api/logs?id={job}&attempt=1"
    assert [fetch(logs, user).stdout for user in ("user1", "admin1")] == ["private\n"] * 2
    assert "403" in fetch(logs, "user2").stderr


def test_a_restored_backup_neither_reruns_nor_confuses_jobs(boot):
    lab = boot("n1", "n2")
    lab.start_pool()
    machine, runs = lab.head, lab.shared / "user1/runs"

    def submit(name, rest, *options):
        script = f"echo {name} >>runs; echo {name}; {rest}"
        return lab.submit("--name", name, *options, "--", "sh", "-c", script)

    done = lab.finish(submit("done", "true"))["id"]
    long = submit("long", await_file("go"), "-n", 2, "--set", "scaling.workers_per_node=1")
    short = submit("short", await_file("short"))
    lab.wait_for_output(short, "short")
    for rank in (0, 1):
        lab.wait_for_output(long, "long", "--rank", rank)
    waiting = submit("waiting", "true", "--set", f"after={short}")
    machine.sh("trainctl backup /root/backup.db")
    assert machine.sh("stat -c %a /root/backup.db") == "600"

    lab.touch("short")
    lab.finish(waiting)
    unknown = submit("unknown", "sleep 600")
    lost = lab.wait_for_output(unknown, "unknown")["workers"][0]

    machine.sh(
        "systemctl stop traind-head; cd /var/lib/traind/head; rm -f store.db-wal store.db-shm;"
        "install -o traind -g traind -m 600 /root/backup.db store.db; systemctl start traind-head"
    )
    host = next(host for host in lab if host.name == lost["node"])
    until(lambda: host.run("ps", lost["pid"]).returncode != 0, "the unknown job to be stopped")
    fresh = lab.finish(submit("fresh", "true"))
    assert lab.logs(fresh["id"]) == "fresh\n"
    assert lab.job(done)["state"] == "succeeded"

    lab.touch("go")
    assert lab.finish(long)["attempts"] == 1
    expected = ["done", "fresh", "long", "long", "short", "unknown", "waiting"]
    assert sorted(runs.read_text().split()) == expected, machine.sh("trainctl list --all")
