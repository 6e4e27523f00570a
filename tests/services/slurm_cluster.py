"""A real Slurm cluster on loopback. Import `slurm` into a test module to use it.

It has two nodes, which claim more CPUs and memory than the machine has. While it runs, $SLURM_CONF
leads any `sbatch`, `srun` or `squeue` to it. A job inherits the submitter's environment.
"""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from support import wait_for, with_our_programs, write

NODES = ("node1", "node2")
_PROGRAMS = ("munged", "slurmctld", "slurmd", "sbatch")
# All that a daemon starts ends with it, even a job that is still running.
_APART = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
_CONFIGURATION = """\
ClusterName=tests
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmdSpoolDir={folder}/%n
SlurmdParameters=config_overrides
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
PropagateResourceLimits=NONE
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
# Start each job as soon as it can run, and remember how it ended.
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=1
MinJobAge=3600
MessageTimeout=60
NodeName=DEFAULT CPUs=16 RealMemory=256000
NodeName={nodes[0]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[1]}
NodeName={nodes[1]} NodeHostname={host} NodeAddr=127.0.0.1 Port={ports[2]}
PartitionName=all Nodes=ALL Default=YES
"""


class SlurmCluster:
    def run(self, *command, check=True, **environment):
        """Run one of Slurm's commands, with the `shardflow` under test on the PATH."""
        done = subprocess.run(
            list(map(str, command)),
            env=with_our_programs(**environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def submit(self, *arguments, **environment):
        """Give the arguments to `sbatch`, and return the job's id."""
        return self.run("sbatch", "--parsable", *arguments, **environment).stdout.strip()

    def states(self):
        """The state of each job so far, by an id such as 7, or 7_0 in an array."""
        listing = self.run("squeue", "--noheader", "--array", "--states=all", "--format=%i %T")
        return dict(line.split() for line in listing.stdout.splitlines())

    def wait(self, job=None):
        """Wait until no job can go on. Return the states of this job's tasks, or of all jobs."""

        def is_idle():
            reasons = self.run("squeue", "--noheader", "--format=%r").stdout.splitlines()
            return set(reasons) <= {"DependencyNeverSatisfied"}

        wait_for(is_idle, seconds=180, pause=0.1)
        states = self.states().items()
        return {name: state for name, state in states if job in (None, name.partition("_")[0])}


@contextlib.contextmanager
def started():
    """Start munge, the controller and the nodes. One that is missing is a failure."""
    if not os.environ.get("SHARDFLOW_CONFINED"):
        pytest.fail("Slurm listens on every address: run this under tests/services/confined")
    places = os.pathsep.join([os.environ["PATH"], "/usr/sbin"])
    if missing := [name for name in _PROGRAMS if not shutil.which(name, path=places)]:
        pytest.fail(f"{missing} not found: install munge, slurmctld, slurmd and slurm-client")
    # Slurm asks for the addresses that suit the machine, and 127.0.0.1 alone counts as having none.
    subprocess.run(["ip", "address", "replace", "127.0.0.2/8", "dev", "lo"], check=True)

    with contextlib.ExitStack() as stack:
        # pytest's folders are too long for the sockets.
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="slurm")))
        stack.enter_context(pytest.MonkeyPatch.context()).setenv("SLURM_CONF", _configure(folder))
        environment = os.environ | {"PATH": places} | _without_setgroups(folder)
        cluster, daemons = SlurmCluster(), {}

        def start(name, *command):
            with Path(folder, f"{name}.log").open("w") as log:
                daemons[name] = daemon = subprocess.Popen(
                    [*_APART, *command], env=environment, cwd=folder, stdout=log, stderr=log
                )
            stack.enter_context(daemon)
            stack.callback(_end, daemon)

        def wait_until(condition):
            try:
                wait_for(lambda: _all_running(daemons) and condition(), pause=0.05)
            except AssertionError as error:
                logs = [f"{log.stem}:\n{log.read_text()}" for log in sorted(folder.glob("*.log"))]
                pytest.fail("\n".join([f"Slurm did not start: {error}", *logs]))

        def idle_nodes():
            listing = cluster.run("sinfo", "--noheader", "--Node", "--format=%T").stdout
            return listing.split().count("idle")

        files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        # Without --force, munged refuses a socket in a folder that other users cannot enter.
        start("munged", "munged", "--foreground", "--force", f"-S{folder}/munge.socket", *files)
        wait_until(Path(folder, "munge.pid").exists)
        start("slurmctld", "slurmctld", "-D")
        wait_until(lambda: cluster.run("scontrol", "ping", check=False).returncode == 0)
        for node in NODES:
            start(node, "slurmd", "-D", "-N", node)
        wait_until(lambda: idle_nodes() == len(NODES))
        yield cluster


@pytest.fixture(scope="module")
def slurm():
    with started() as cluster:
        yield cluster


def _configure(folder):
    """Write the cluster's files, and return the path of slurm.conf."""
    write(folder / "munge.key", os.urandom(128)).chmod(0o600)
    # Under cgroup v2, slurmd would ask the machine's systemd for a scope that nothing here uses.
    write(folder / "cgroup.conf", "CgroupPlugin=cgroup/v1\n")
    for name in ("state", *NODES):
        Path(folder, name).mkdir()
    with contextlib.ExitStack() as stack:  # held together, so that the ports differ
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        ports = [listener.getsockname()[1] for listener in listeners]
    host = socket.gethostname().partition(".")[0]
    text = _CONFIGURATION.format(folder=folder, host=host, nodes=NODES, ports=ports)
    return str(write(folder / "slurm.conf", text))


def _without_setgroups(folder):
    """The variables that let Slurm start jobs in a user namespace, which has only one group."""
    if Path("/proc/self/setgroups").read_text().strip() != "deny":
        return {}
    source = write(folder / "groups.c", "int setgroups(unsigned long n, void *list) { return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", folder / "groups.so", source], check=True)
    return {"LD_PRELOAD": str(folder / "groups.so")}


def _all_running(daemons):
    ended = [name for name, daemon in daemons.items() if daemon.poll() is not None]
    assert not ended, f"{ended} ended"
    return True


def _end(daemon):
    """Kill the first process of the namespace. `unshare` then ends, once all the others have."""
    with contextlib.suppress(OSError):
        for child in Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children").read_text().split():
            os.kill(int(child), 9)
            return
    daemon.kill()
