"""Run every benchmark that needs no further package: python -m benchmarks"""

import subprocess
import sys

BENCHMARK_NAMES = (
    "interfaces explorer distances maps tracing segmentation features clusters statistics scale "
    "findings designs"
)

for name in BENCHMARK_NAMES.split():
    print(f"\n== {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
