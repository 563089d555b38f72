"""What every benchmark shares: the clock, the peak memory, and the baseline."""

import platform
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psutil
from scipy import fft

from shapespace.core.parallel import get_worker_count, run_tasks, split_range
from shapespace.distance.simd import LANES


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_gb: float  # of the whole process, without the pages of mapped files
    result: object


def measure_cost(function, repeats=1, *, children=False):
    """Return the cost of the quickest of ``repeats`` calls of ``function``.

    With ``children``, the memory is that of the processes that it starts.
    """
    measurements = (_measure_once(function, children) for _ in range(repeats))
    return min(measurements, key=lambda measurement: measurement.seconds)


def _get_allocated_bytes(children):
    this_process, total = psutil.Process(), 0
    for process in this_process.children(recursive=True) if children else [this_process]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


def _measure_once(function, children):
    stop_event, peak_bytes = threading.Event(), 0

    def poll_memory():
        nonlocal peak_bytes
        while not stop_event.wait(0.05 if children else 0.02):
            peak_bytes = max(peak_bytes, _get_allocated_bytes(children))

    polling_thread = threading.Thread(target=poll_memory)
    polling_thread.start()
    try:
        start = time.perf_counter()
        result = function()
        seconds = time.perf_counter() - start
    finally:
        stop_event.set()
        polling_thread.join()
    return Measurement(seconds, max(peak_bytes, _get_allocated_bytes(children)) / 1e9, result)


def time_baseline_pair(nodes):
    """Time BAM by batched complex64 SciPy FFTs on all cores, at the best batch size."""
    spectra = fft.fft(nodes[:512], norm="forward")
    energy = np.square(np.abs(spectra)).sum(axis=1)

    def time_batch_size(batch_size):
        def compare_row(row):
            for columns in split_range(len(spectra), batch_size):
                correlations = fft.ifft(
                    spectra[columns] * spectra[row].conj(), norm="forward", overwrite_x=True
                )
                np.sqrt(
                    np.maximum(
                        energy[row] + energy[columns] - 2 * np.abs(correlations).max(axis=1), 0
                    )
                )

        return measure_cost(lambda: run_tasks(compare_row, range(len(spectra))), repeats=2).seconds

    return min(map(time_batch_size, (64, 128, 256))) / len(spectra) ** 2


def describe_machine():
    processor = f"{platform.machine()}, {get_worker_count()} threads, {LANES} lanes"
    return f"{processor}, Python {platform.python_version()}"
