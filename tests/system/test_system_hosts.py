"""Jobs across machines: training, secrecy on the wire, addresses and ports."""

import json
import subprocess
import sys

import pytest
from machines import await_file, demo_accuracy, until

ONE_A_NODE = ("--set", "scaling.workers_per_node=1")
PRINT_ENVIRONMENT = ("--", "python3", "-c", "import json, os; print(json.dumps({**os.environ}))")

# A rendezvous as torch holds it: rank 0 listens at MASTER_ADDR, and the others check in.
RENDEZVOUS = """
import os, socket, time
env = os.environ
place = env["MASTER_ADDR"], int(env["MASTER_PORT"])
who = f"{env['TRAIND_JOB_ID']}/{env['TORCHELASTIC_RESTART_COUNT']}"
if env["RANK"] == "0":
    family = socket.AF_INET6 if ":" in place[0] else socket.AF_INET
    server = socket.create_server(place, family=family)
    for _ in range(int(env["WORLD_SIZE"]) - 1):
        assert server.accept()[0].recv(99).decode() == who
else:
    while True:
        try:
            socket.create_connection(place).send(who.encode())
            break
        except ConnectionRefusedError:
            time.sleep(0.05)
print("met", *place, who)
while not os.path.exists(env["LEAVE"]):
    time.sleep(0.05)
"""


def rendezvous(lab, *options, leave="/"):
    return lab.submit(*options, "--", "python3", "-c", RENDEZVOUS, env={"LEAVE": leave})


def environments(lab, *options):
    view = lab.finish(lab.submit(*options, *PRINT_ENVIRONMENT))
    return [json.loads(lab.logs(view["id"], "--rank", w["rank"])) for w in view["workers"]]


@pytest.fixture(scope="module")
def pool(booted):
    """Each machine has two more interfaces, which sort first and reach no other machine."""
    with booted("n1", "n2", "n3") as lab:
        for machine in lab:
            machine.sh(
                "ip link add docker0 up type veth peer name ib0; ip link set ib0 up;"
                "ip address add 172.17.0.1/16 dev docker0; ip address add 10.0.0.9/24 dev ib0"
            )
        lab.start_pool("allow_root: true\n")
        yield lab


def test_three_machines_train_the_demo(pool):
    view = pool.finish(pool.submit("-n", 3, *ONE_A_NODE, *pool.demo(), on=pool[2]))
    assert sorted(worker["node"] for worker in view["workers"]) == ["n1", "n2", "n3"]
    assert demo_accuracy(pool.logs(view["id"])) > 70


def test_three_machines_train_a_pytorch_ddp_job(pool):
    """As root, since others may be unable to read the tests' own Python."""
    script = (sys.executable, "/opt/source/examples/pytorch/ddp.py", "--epochs", 2)
    view = pool.finish(
        pool.submit("-n", 3, *ONE_A_NODE, "--set", "workdir=/shared", "--", *script, user="root")
    )
    assert len({worker["node"] for worker in view["workers"]}) == 3
    ends = [pool.logs(view["id"], "--rank", rank).splitlines()[-1] for rank in range(3)]
    assert all("trained on 684 samples" in end for end in ends)
    assert len({end.split()[-1] for end in ends}) == 1


def test_the_control_port_shows_no_command_environment_or_output(pool, tmp_path):
    capture = tmp_path / "capture"
    command = pool.head.command(
        "tcpdump", "-i", "ens6", "-U", "--immediate-mode", "-w-", "port 7400"
    )
    with (
        open(capture, "wb") as packets,
        subprocess.Popen(command, stdout=packets, stderr=subprocess.PIPE, text=True) as tcpdump,
    ):
        try:
            assert "listening" in tcpdump.stderr.readline()
            script = 'echo secret-command "$KEY" | sed p | tr s z; head -c 50000 /dev/zero'
            argv = ("trainctl", "run", "-n", 3, *ONE_A_NODE, "--", "sh", "-c", script)
            output = pool[1].must(*argv, user="user1", env={"KEY": "secret-value"})
            # Sent in clear and last, this proves that the capture would have shown the rest.
            pool[1].must("bash", "-c", "echo canary >/dev/tcp/n1/7400")
            until(lambda: b"canary" in capture.read_bytes(), "the capture to catch up")
        finally:
            tcpdump.terminate()
    assert "zecret-command zecret-value" in output
    seen = capture.read_bytes()
    assert len(seen) > 100_000
    assert not [word for word in (b"ecret-", b"user1", b"PATH=", bytes(64)) if word in seen]


@pytest.mark.parametrize("hosts", ["", "/^127.0.1.1/d"], ids=["to loopback", "not at all"])
def test_workers_get_a_reachable_address_however_hostnames_resolve(pool, hosts):
    addresses = {machine.name: machine.address for machine in pool}
    for machine in pool:
        machine.sh(f"sed -i.kept '{hosts}' /etc/hosts; systemctl restart traind-agent")
    try:
        ranks = environments(pool, "-n", 3, *ONE_A_NODE)
    finally:
        for machine in pool:
            machine.sh("mv /etc/hosts.kept /etc/hosts")
    assert {env["MASTER_ADDR"] for env in ranks} == {addresses[ranks[0]["TRAIND_NODE"]]}
    assert {env["GLOO_SOCKET_IFNAME"] for env in ranks} == {"ens6"}


def test_the_interface_for_nccl_is_left_to_nccl_or_the_job(pool):
    def names(*options):
        ranks = environments(pool, "-n", 3, *ONE_A_NODE, *options)
        return {env.get("NCCL_SOCKET_IFNAME") for env in ranks}

    assert names() == {None}
    assert names("--set", "env.NCCL_SOCKET_IFNAME=ib0") == {"ib0"}


def test_a_new_attempt_meets_anew_where_its_rank_0_is(pool):
    job = rendezvous(pool, "-n", 2, *ONE_A_NODE, "--max-failures", 1, leave="/shared/met")
    first = pool.wait_for_output(job, "met", "--rank", 0)["workers"][0]
    machines = {machine.name: machine for machine in pool}
    pool.head.must("trainctl", "drain", first["node"])
    try:
        machines[first["node"]].must("kill", "-KILL", first["pid"])
        pool.wait_for_output(job, f"{job}/1", "--rank", 0)
        pool.touch("met")
        second = pool.finish(job)["workers"][0]
    finally:
        pool.head.must("trainctl", "undrain", first["node"])
    [met] = {pool.logs(job, "--attempt", 2, "--rank", rank) for rank in (0, 1)}
    assert second["node"] != first["node"]
    assert met.split()[1::2] == [machines[second["node"]].address, f"{job}/1"]


def test_a_missing_workdir_or_user_on_one_node_is_named(pool):
    def reason(*options, user):
        job = pool.submit("-n", 3, *ONE_A_NODE, *options, "--", "true", user=user)
        pool.head.run("trainctl", "wait", job)
        return pool.job(job)["reason"]

    for machine in pool[:2]:
        machine.sh("mkdir /srv/code")
    missing = reason("--set", "workdir=/srv/code", user="user1")
    assert "n3" in missing and "/srv/code" in missing
    pool[1].sh("sed -i /^user2:/d /etc/passwd")
    missing = reason(user="user2")
    assert "n2" in missing and "user2" in missing


def test_jobs_that_start_together_on_a_node_get_ports_of_their_own(boot):
    lab = boot("n1")
    lab.start_pool()
    gate = lab.submit("--", "sh", "-c", await_file("start"))
    jobs = [
        rendezvous(lab, "-n", 2, "--set", f"after={gate}", leave="/shared/go") for _ in range(8)
    ]
    lab.touch("start")
    for job in jobs:
        lab.wait_for_output(job, "met", "--rank", 0)
    lab.touch("go")
    assert len({lab.logs(lab.finish(job)["id"], "--rank", 0).split()[2] for job in jobs}) == 8


def test_a_pool_works_over_ipv6(boot):
    lab = boot("n1")
    machine = lab.head
    machine.write(
        "/etc/traind/cluster.yaml",
        "listen: '[::1]:7000'\nstorage: /shared/runs\nnodes: [{name: n1, address: '::1'}]\n",
    )
    machine.sh("systemctl start traind-head")
    machine.must("trainctl", "join", lab.token())
    lab.wait_for_nodes("ready", machine)
    assert "[::1]:7000" in machine.sh("ss -Htn")
    job = lab.finish(rendezvous(lab, "-n", 2))["id"]
    assert lab.logs(job, "--rank", 1).split()[1] == "::1"
