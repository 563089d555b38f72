"""Kill and interrupt real commands at seeded moments: python -m benchmarks.faults [MOMENTS]

After each kill the study must be in its old or its new state, and the same command must then give
the new one. The test suite checks the same at every change on disk, without processes.
"""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.data import ROI_SET
from tests.study.cases import write_movie
from tests.study.test_faults import read_state

# An edit is over in milliseconds, so this one is made, undone and made again until it is killed.
EDIT_SCRIPT = """
import shapespace as ss
edits = ss.Study.open("study").corrections
print(flush=True)
for _ in range(30):
    if edits.objects("a")["reason"].ne("").any():
        edits.undo()
    edits.exclude(0, "track")
"""
SHAPESPACE = [sys.executable, "-m", "shapespace"]
COMMANDS = {
    "run": [*SHAPESPACE, "run", "a.tif", "-o", "study"],
    "update": [*SHAPESPACE, "update", "study", "--n-components", "3", "--frames", "1:6"],
    "add": [*SHAPESPACE, "add", "study", "b.tif"],
    "edit": [sys.executable, "-c", EDIT_SCRIPT],
}


def start_command(command, directory):
    """Return the process once it has printed its first line, which is when its work begins."""
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    process = subprocess.Popen(command, cwd=directory, text=True, **streams)
    process.stdout.readline()
    return process


def run_to_completion(command, directory):
    """Return the seconds of work."""
    process, start_time = start_command(command, directory), time.perf_counter()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return time.perf_counter() - start_time


def kill_command(name, initial_directory, trial_count, rng):
    def copy_directory():
        return shutil.copytree(
            initial_directory, tempfile.mkdtemp(dir=initial_directory.parent), dirs_exist_ok=True
        )

    seconds = run_to_completion(COMMANDS[name], finished_directory := Path(copy_directory()))
    states, outcomes = (
        {read_state(initial_directory): "old", read_state(finished_directory): "new"},
        Counter(),
    )
    for delay in rng.uniform(0, 1.05 * seconds, trial_count):
        process = start_command(COMMANDS[name], directory := Path(copy_directory()))
        time.sleep(delay)
        process.kill()
        process.communicate()
        outcomes[states[read_state(directory)]] += 1
        run_to_completion(COMMANDS[name], directory)
        assert read_state(directory) == read_state(finished_directory)
    print(
        f"{name:<8}killed {trial_count} times, leaving {dict(outcomes)}; each then finished",
        flush=True,
    )
    return finished_directory


def interrupt_runs(directory, trial_count, rng):
    # A shell's background job ignores Ctrl-C, and would pass that on to the commands.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    command, delays = [*SHAPESPACE, "run", ROI_SET, "-o", "large"], []
    for delay in rng.uniform(0, 0.9 * run_to_completion(command, directory), trial_count):
        for path in directory.glob("*large*"):
            shutil.rmtree(path)
        process = start_command(command, directory)
        time.sleep(delay)
        process.send_signal(signal.SIGINT)
        start_time = time.perf_counter()
        output = process.communicate()[0]
        delays.append(time.perf_counter() - start_time)
        assert "Traceback" not in output, output
    print(f"Ctrl-C  {trial_count} times: stopped within {max(delays):.2f} s")


if __name__ == "__main__":
    count, random = int(sys.argv[1]) if sys.argv[1:] else 50, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as temporary_directory:
        inputs = Path(temporary_directory) / "données 1"
        write_movie(inputs / "a.tif")
        write_movie(inputs / "b.tif", seed=1)
        with_study = kill_command("run", inputs, count, random)
        for command in "update", "add", "edit":
            kill_command(command, with_study, count, random)
        interrupt_runs(inputs, count // 2, random)
