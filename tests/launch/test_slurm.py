"""launch/slurm.sh on a real Slurm. Where the trainer's work is beside the point, a few lines stand for it."""

import sys

import pytest

from tests.launch.test_launch import AWKWARD
from tests.slurm import ROOT, slurm_cluster
from tests.support import TINY_RUN, metrics

pytestmark = pytest.mark.slow

# The GPUs that JAX would open: those that it is told, or else the one at SLURM_LOCALID.
SHOW_GPUS = """
IFS=, read -ra visible <<<"$CUDA_VISIBLE_DEVICES"
IFS=, read -ra opened <<<"${JAX_LOCAL_DEVICE_IDS:-$SLURM_LOCALID}"
((SLURM_NTASKS > 1)) || opened=("${!visible[@]}")
echo $(for index in "${opened[@]}"; do echo "$SLURMD_NODENAME:${visible[index]:-missing}"; done)
"""
# The flags and variables, and the tasks and GPUs that they come to.
REQUESTS = {
    "": (1, 1),
    "--nodes=2": (2, 2),
    "--gres=gpu:4": (4, 4),
    "--gres gpu:a100:3 -N 2": (6, 6),
    "--gres=gpu:a100": (1, 1),
    "--gpus-per-node=a100:2 --nodes=2": (4, 4),
    "--gpus=3": (3, 3),
    "-G a100:6": (6, 6),
    "-G6 --cpus-per-gpu=2": (6, 6),
    "--gpus=6 --exclusive": (6, 6),
    "--gpus=8 --gpus-per-node=4": (8, 8),
    "--gpus=8 --ntasks=2": (2, 8),
    "--gpus=6 --ntasks-per-node=3": (6, 6),
    "--gpus=4 --ntasks-per-gpu 1": (4, 4),
    "--gpus-per-task=1 -n6": (6, 6),
    "--gpus-per-task=2 --gpus=6": (3, 6),
    "--gres=gpu:4 --ntasks=1": (1, 4),
    "--gres=gpu:4 --ntasks=8": (8, 8),
    "--gres=gpu:4 -N2 -n4": (4, 8),
    "--gres=gpu:4 -N2 --ntasks-per-node=1": (2, 8),
    "--gres=gpu:2 --gpu-bind=single:1": (2, 2),
    "--ntasks-per-node=3": (3, 3),
    "SBATCH_GRES=gpu:3": (3, 3),
    "SBATCH_GRES=gpu:3 --gres=gpu:2": (2, 2),
    "SBATCH_GPUS=5": (5, 5),
    "SBATCH_GPUS_PER_NODE=2 SBATCH_CPUS_PER_GPU=4": (2, 2),
    "SBATCH_GPUS_PER_TASK=2 -n2": (2, 4),
}


@pytest.fixture
def cluster(loopback_only):
    with slurm_cluster() as started:
        yield started


@pytest.fixture
def submit(cluster):
    """Submit a job whose trainer is the shell script."""

    def with_trainer(script, *flags, arguments=(), **variables):
        trainer = cluster.folder / f"trainer{len(list(cluster.folder.glob('trainer*')))}"
        trainer.write_text(f"#!/bin/bash\n{script}")
        trainer.chmod(0o755)
        return cluster.submit(*flags, "--", "--out=run", *arguments, YOLOJAX_PYTHON=str(trainer), **variables)

    return with_trainer


def stopping_with(*statuses, last=0):
    """A trainer that saves on SIGTERM and exits with the next status each time it starts; after those it just ends."""
    return f"""exec {sys.executable} -Su - <<EOF
import signal, sys, time
status = {[*statuses, 0]}[${{SLURM_RESTART_COUNT:-0}}]
if status:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        print("ready"), time.sleep(900)
    except KeyboardInterrupt:
        signal.signal(signal.SIGTERM, signal.SIG_IGN), time.sleep(2), print("written")
sys.exit(status or {last})
EOF"""


def test_every_gpu_works_however_it_is_asked_for(cluster, submit):
    jobs = {}
    for request in REQUESTS:
        variables = dict(word.split("=") for word in request.split() if word.startswith("SBATCH_"))
        flags = [word for word in request.split() if not word.startswith("SBATCH_")]
        jobs[request] = submit(SHOW_GPUS, *flags, **variables)
    for request, job in jobs.items():
        assert cluster.finish(job) == ("COMPLETED", 0), request + cluster.output(job)
        tasks, opened = cluster.output(job).splitlines(), cluster.output(job).split()
        assert (len(tasks), len(set(opened))) == REQUESTS[request], (request, tasks)
        assert len(opened) == len(set(opened)) and "missing" not in str(opened), (request, tasks)


def test_a_task_that_sees_only_its_own_gpus_opens_those(cluster):
    task = [ROOT / "launch/slurm_task.sh", "bash", "-c", SHOW_GPUS]
    tasks = cluster.run("srun", "--nodelist=other", "--ntasks=2", "--gpus-per-task=2", *task)
    assert sorted(tasks.splitlines()) == ["other:0 other:1", "other:2 other:3"]


def test_arguments_arrive_as_they_were_typed(cluster, submit):
    job = submit('printf "%s|" "$@"', arguments=AWKWARD)
    cluster.finish(job)
    assert cluster.output(job).split("|")[:-1] == ["-m", "yolojax.train", "--out=run", *AWKWARD]


def test_a_training_is_warned_requeued_and_finishes(cluster, scenes):
    run, epochs = cluster.folder / "run", 40  # enough that the warning arrives before the end
    training = [*TINY_RUN, "logging.validate_epochs=40", "--epochs", epochs, "--data", scenes, "--out", run]
    job = cluster.submit("--gres=gpu:1", "--nodes=2", "--", *training)
    cluster.wait_until(job, lambda: any(file.stat().st_size for file in run.glob("metrics.jsonl")))
    cluster.warn(job)
    assert cluster.finish(job) == ("COMPLETED", 1), cluster.output(job)
    assert "for 2 × cpu" in cluster.output(job) and "resuming after step" in cluster.output(job)
    steps = [line["step"] for line in metrics(run)]
    assert steps == sorted(set(steps)) and {line["epoch"] for line in metrics(run)} == set(range(1, epochs + 1))
    assert (run / "model.safetensors").exists()


def test_a_training_that_is_warned_before_its_first_step_is_not_requeued(cluster, scenes):
    uncompiled = {"JAX_COMPILATION_CACHE_DIR": str(cluster.folder / "cache")}
    job = cluster.submit("--gres=gpu:2", "--", *TINY_RUN, "--data", scenes, "--out", "run", **uncompiled)
    cluster.wait_for(job, "Run folder")
    cluster.warn(job)
    assert cluster.finish(job) == ("FAILED", 0)
    assert "longer --time" in cluster.output(job), cluster.output(job)


def test_the_time_limit_requeues_a_job_until_it_stops_making_progress(cluster, submit):
    job = submit(stopping_with(143, 75), "--gpus=2", "--time=1")
    assert cluster.finish(job) == ("FAILED", 1)
    assert cluster.output(job).count("written") == 4
    assert "longer --time" in cluster.output(job)


def test_a_warning_before_the_trainer_listens_does_not_requeue(cluster, submit):
    job = submit("echo starting; until [[ -e listening ]]; do sleep 0.1; done; exit 75")
    cluster.wait_for(job, "starting")
    cluster.warn(job)
    (cluster.folder / "listening").touch()
    assert cluster.finish(job) == ("FAILED", 0)


@pytest.mark.parametrize("trainer", ["exit 1", "exit $((SLURM_PROCID ? 143 : 1))"], ids=["all", "the one that saves"])
def test_a_failure_does_not_requeue(cluster, submit, trainer):
    assert cluster.finish(submit(trainer, "--gpus-per-node=2"), timeout=120) == ("FAILED", 0)


def test_a_cancelled_job_saves_and_is_not_requeued(cluster, submit):
    job = submit(stopping_with(143))
    cluster.wait_for(job, "ready")
    cluster.run("scancel", job)
    assert cluster.finish(job) == ("CANCELLED", 0)
    assert "written" in cluster.output(job)


@pytest.mark.parametrize(("partition", "status"), [("main", 143), ("graceful", 75)])
def test_a_preempted_job_comes_back_and_can_still_fail(cluster, submit, partition, status):
    job = submit(stopping_with(status, last=1), "--gpus-per-node=4", "--nodes=2", f"--partition={partition}")
    cluster.wait_for(job, "ready", times=8)
    submit("true", "--exclusive", "--partition=urgent")
    assert cluster.finish(job) == ("FAILED", 1), cluster.output(job)
    assert cluster.output(job).count("written") == 8
