"""Commands under Ray's real autoscaler, whose nodes are local processes. The head has no CPU."""

import csv
import json
import subprocess
import sys
import threading

import psutil
import pytest
from pyarrow import parquet as pq

from star_dist.cluster.limits import GROUPS_VARIABLE
from tests.helpers import write_vectors
from tests.servers import BIN, IDLE_SECONDS, WHOLE_CLUSTER, kill_tree, ray_head, wait_until

pytestmark = [pytest.mark.ray, pytest.mark.slow, WHOLE_CLUSTER]
SMALL_NODE = {"CPU": 1, "object_store_memory": 200_000_000}
SECONDS_FOR_A_COMMAND = 600


class Cluster:
    def __init__(self, environment, folder):
        self.environment, self.folder = environment, folder
        self.data = write_vectors(folder / "data.parquet")

    def nodes(self):
        """Return the raylets that the autoscaler has started, and not yet ended."""
        head = psutil.Process(int(self.environment["HEAD_PID"]))
        raylets = [p for p in head.children(recursive=True) if _is_running(p, "raylet")]
        return [raylet for raylet in raylets if raylet.ppid() != head.pid]

    def run(self, line, status=0, on_line=lambda _: None, **variables):
        """Run a command, pass it each line as it comes, and return the whole output."""
        command, lines = [BIN / "star-dist", *line.split()], []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, env=self.environment | variables, **pipes) as driver:
            limit = threading.Timer(SECONDS_FOR_A_COMMAND, driver.kill)
            limit.start()
            try:
                for printed in driver.stdout:
                    lines.append(printed)
                    on_line(printed)
                driver.wait()
            finally:
                limit.cancel()
                driver.kill()
        assert driver.returncode == status, "".join(lines)
        return "".join(lines)

    def train(self, verb, name, flags, **options):
        line = f"{verb} {self.data} --out {self.folder / name} --categories 6 --embedding vec"
        return self.run(f"{line} {flags}", **options)

    def with_unknown_limits(self):
        return {"HOME": str(self.folder)}


def _is_running(process, name):
    try:
        return process.name() == name and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its limits count a GPU node only if a test states one."""
    types = {"worker": {"resources": SMALL_NODE, "max_workers": 2}}
    with ray_head({}, cpus=0, node_types=types) as environment:
        yield Cluster(environment, tmp_path_factory.mktemp("autoscaled"))


def test_a_request_past_the_limits_is_refused_at_once(cluster):
    output = cluster.train("fit", "refused", "--workers 3", status=2)
    assert "Cannot place 3 workers" in output
    assert not cluster.nodes()


def test_a_cluster_that_can_add_a_gpu_waits_for_it_and_gives_up_in_time(cluster):
    groups = json.dumps([{"CPU": 4, "GPU": 1, "max_nodes": 2}])  # This autoscaler has none to give.
    flags = "--set runtime.wait_minutes=0.1"
    output = cluster.train("fit", "gpu", flags, status=1, **{GROUPS_VARIABLE: groups})
    assert "1 GPU worker with Ray, because the cluster can add a GPU" in output.splitlines()[1]
    assert "Waiting for 1 GPU worker with 4 CPU each. The running nodes have room for 0." in output
    assert "Gave up after 0.1 minutes" in output
    assert not (cluster.folder / "gpu").exists()


def test_a_fit_grows_from_no_nodes_though_the_limits_cannot_be_read(cluster):
    during = []
    output = cluster.train(
        "fit",
        "grown",
        "--workers 2 --set training.epochs=2",
        on_line=lambda line: line.startswith("Epoch") and during.append(cluster.nodes()),
        **cluster.with_unknown_limits(),
    )
    assert "2 CPU workers with Ray, because" in output.splitlines()[1]
    assert "limits cannot be read" in output
    assert len(during[0]) == 2
    assert len(pq.read_table(cluster.folder / "grown/assignments")) == 240
    wait_until(lambda: not cluster.nodes(), 12 * IDLE_SECONDS, every=0.5)  # Its demand has gone.


HOLDING = """
import sys, time, ray
from star_dist.cluster.engine import ray_engine
from star_dist.config import RuntimeSettings
from star_dist.progress import Progress

runtime = RuntimeSettings()
with ray_engine(runtime, Progress(), verbose=False) as engine:
    engine.acquire(engine.place(runtime))
    time.sleep(float(sys.argv[1]))
    print(ray.available_resources().get("CPU"))
"""


def test_a_node_that_has_come_is_kept_while_it_is_idle(cluster):
    command = [sys.executable, "-c", HOLDING, str(2 * IDLE_SECONDS)]
    free_cpus = subprocess.check_output(command, env=cluster.environment, text=True, timeout=200)
    assert float(free_cpus) == 1


SORTING = """
import pyarrow as pa
from star_dist.cluster.engine import ray_engine
from star_dist.config import RuntimeSettings
from star_dist.progress import Progress

with ray_engine(RuntimeSettings(), Progress(), verbose=False) as engine:
    blocks = engine.read([lambda n=n: [pa.table({"key": range(n, 800_000, 9)})] for n in range(9)])
    blocks = blocks.sorted("key", range(0, 800_000, 100_000)).stored()
    input("Sorted\\n")
    print(sum(map(len, blocks.tables())))
"""


def test_sorted_blocks_come_back_though_more_were_lost_than_there_are_cpus(cluster):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", SORTING]
    with subprocess.Popen(command, env=cluster.environment, **pipes) as driver:
        try:
            assert "Sorted\n" in driver.stdout
            nodes = cluster.nodes()
            assert nodes
            kill_tree(*(node.pid for node in nodes))
            assert driver.communicate("\n", timeout=200)[0].split()[-1] == "800000"
        finally:
            driver.kill()


def test_a_sharded_prediction_asks_for_a_node(cluster):
    out = cluster.folder / "labelled"
    line = f"predict {cluster.folder / 'grown'} {cluster.data} --out {out} --sharded"
    assert "Wrote 240 rows" in cluster.run(line)
    saved = pq.read_table(cluster.folder / "grown/assignments")
    assert pq.read_table(out)["category"].equals(saved["category"])


def test_a_search_uses_the_nodes_that_it_can_add_and_goes_on_after_a_kill(cluster):
    folder, flags = cluster.folder / "search", "--trials 3 --seeds 1 --no-prune"
    flags += " --set training.epochs=40"

    def kill_once_two_trials_train(line):
        if line.startswith("Searching"):
            assert "2 at a time" in line
            wait_until(lambda: len(list(folder.glob("trials/*/metrics.jsonl"))) >= 2, 400, 0.1)
            assert len(cluster.nodes()) == 2
            (driver,) = (p for p in psutil.Process().children() if str(folder) in p.cmdline())
            driver.kill()

    cluster.train("tune", "search", flags, status=-9, on_line=kill_once_two_trials_train)
    trials = json.loads((folder / "search.json").read_text())["trials"]
    assert "running" in [trial["status"] for trial in trials]
    assert "Found 6 categories" in cluster.train("tune", "search", flags)
    with (folder / "trials.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["status"], row["epochs"]) for row in rows] == [("complete", "40")] * 3
    assert float(rows[1]["loss.gamma"]) == trials[1]["values"]["loss.gamma"]


@pytest.mark.parametrize("tolerated", [0, 1])
def test_the_loss_of_the_last_node(cluster, tolerated):
    """The first run stops, as one that keeps taking its nodes down does. The second resumes it."""
    killed = []

    def kill_every_node(line):
        if line.startswith("Epoch") and not killed:
            killed.extend(cluster.nodes())
            kill_tree(*(node.pid for node in killed))

    flags = "--set training.epochs=40 --set training.batch_size=40"
    flags += f" --set runtime.max_failures={tolerated}"
    output = cluster.train("fit", "lost", flags, status=1 - tolerated, on_line=kill_every_node)
    assert killed
    if tolerated:
        assert "A node was lost. Going on with 1 CPU worker." in output
        assert "The model is from epoch 40 of 40" in output
    else:
        assert "The run may be what takes its nodes down" in output
