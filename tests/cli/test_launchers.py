import shutil
import socket
import sys

import pytest

from support import processes
from support.reports import named, noted
from torch_nvtx import _ranks as ranks
from torch_nvtx import report

NODES = "SLURM_STEP_TASKS_PER_NODE=4(x2),3 SLURM_NODEID=2"
SLURM = f"SLURM_PROCID=9 SLURM_NTASKS=11 SLURM_LOCALID=1 {NODES}"
PLACES = {
    "": (None, None, None, None),
    SLURM: (9, 11, 1, 3),
    "SLURM_PROCID=0 SLURM_NTASKS=8": (0, None, None, None),  # a batch script, with no srun
    "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=0": (0, 8, None, None),
    f"{SLURM} RANK=9 WORLD_SIZE=11": (9, 11, 1, 3),
    f"{SLURM} PMI_RANK=9 PMI_SIZE=11": (9, 11, 1, 3),
    f"{SLURM} RANK=9 WORLD_SIZE=88 LOCAL_RANK=1 LOCAL_WORLD_SIZE=8": (9, 88, 1, 8),
    "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2": (3, 4, 1, 2),
    "RANK=-1 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2": (1, 2, None, None),
}
SERVE = """
    import os, time, torch, torch.distributed as dist
    def serve(*_):
        model = torch.nn.Linear(4, 4)
        with torch.no_grad():
            [model(torch.ones(4)) for _ in range(6)]
"""
WINDOW = "--skip", 2, "--steps", 3


@pytest.mark.parametrize("variables", PLACES)
def test_each_launcher_tells_the_place(monkeypatch, variables):
    for pair in variables.split():
        monkeypatch.setenv(*pair.split("="))
    place = ranks.launched_place()
    assert (place.rank, place.size, place.local_rank, place.local_size) == PLACES[variables]


@pytest.fixture
def mpirun():
    program = shutil.which("mpirun") or pytest.skip("Open MPI is not installed")
    loopback = "--mca", "oob_tcp_if_include", "lo", "--mca", "plm", "isolated"
    return program, "--allow-run-as-root", "--oversubscribe", *loopback, "-n", 2


def test_around_mpirun_a_late_rank_is_recorded(profiler, mpirun):
    text = f"{SERVE}    time.sleep(3 * int(os.environ['OMPI_COMM_WORLD_RANK'])), serve()"
    path = profiler.profile(
        *WINDOW, "--", *mpirun, "python", processes.script(profiler.folder, text)
    )
    assert [(rank.rank, rank.steps) for rank in report.read(path).ranks] == [(0, 3), (1, 3)]


@pytest.mark.parametrize("output", [[], ["-o", "profiles/{host}-{rank}-{other}"]])
def test_inside_mpirun_each_rank_has_its_own_profile(tmp_path, mpirun, output):
    script = processes.script(tmp_path, f"{SERVE}    serve()")
    command = sys.executable, "-m", "torch_nvtx", "profile", "--backend=torch", *WINDOW, *output
    processes.run(*mpirun, *command, "--", sys.executable, script, cwd=tmp_path)
    name = f"{socket.gethostname()}-%d-{{other}}" if output else "run1-rank%d"
    paths = sorted((tmp_path / "profiles").iterdir())
    assert [path.name for path in paths] == [name % 0, name % 1]
    assert [rank.rank for rank in report.read(*paths).ranks] == [0, 1]
    assert noted(report.read(paths[0]), "rank 1 of 2")


def test_runs_that_overlap_never_share_a_name(tmp_path):
    words = sys.executable, "-m", "torch_nvtx", "profile", "--recorder"
    with processes.running(*words, "sleep", 60, cwd=tmp_path) as first:
        processes.read_until(first, "profiling with")
        with processes.running(*words, "-o", "mine", "sleep", 60, cwd=tmp_path) as second:
            processes.read_until(second, "profiling with")
            processes.run(*words, "true", cwd=tmp_path, code=2)
            refused = processes.run(*words, "-f", "-o", "mine", "true", cwd=tmp_path, code=2)
    assert "another run is writing" in refused.stderr
    assert sorted(path.name for path in (tmp_path / "profiles").iterdir()) == ["run1", "run2"]


def test_the_process_group_knows_better_than_the_launcher(recorder):
    text = f"""{SERVE}
    def join(rank):
        dist.init_process_group("gloo", f"file://{{os.getcwd()}}/meet", rank=rank, world_size=2)
        serve(), dist.barrier(), dist.destroy_process_group()
    if __name__ == "__main__":
        torch.multiprocessing.spawn(join, nprocs=2)
    """
    script = processes.script(recorder.folder, text)
    path = recorder.profile("--ranks", 1, *WINDOW, "python", script, SLURM_PROCID=0, SLURM_NTASKS=1)
    assert [(rank.rank, rank.steps) for rank in report.read(path).ranks] == [(1, 3)]


@pytest.mark.parametrize("backend", ["torch", "nsys"])
def test_a_forked_worker_is_recorded_or_explained(tmp_path, nsys, backend):
    text = f"""{SERVE}
    worker = torch.multiprocessing.get_context("fork").Process(target=serve)
    worker.start(), worker.join()
    """
    words = f"--backend={backend}", "-o", "out", "python", processes.script(tmp_path, text)
    done = processes.cli("profile", *words, cwd=tmp_path)
    if backend == "torch":
        assert named(report.read(tmp_path / "out"), "Linear").forward.calls == 6
    else:
        assert "forked process" in done.stderr


def test_the_scripts_own_profiler_is_blamed_and_not_skip(tmp_path):
    text = f"{SERVE}\n    with torch.profiler.profile(): serve()"
    words = "--backend=torch", *WINDOW, "python", processes.script(tmp_path, text)
    done = processes.cli("profile", *words, cwd=tmp_path, code=2)
    last_words = done.stderr.partition("never opened")[2]
    assert "torch.profiler was not free" in last_words
    assert "--skip" not in last_words
