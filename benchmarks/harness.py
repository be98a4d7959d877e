"""Time and memory measurement, and Markdown table output."""

import multiprocessing
import os
import platform
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

PRINT_PEAK_MEMORY = "; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
ROUND_COUNT, ROUND_SECONDS = 5, 0.08

_jobs = {}  # of the contender that this process runs


def measure_seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def measure_median_seconds(function, budget=2.0, at_least=3, warm_up=1):
    for _ in range(warm_up):
        function()
    times = []
    while len(times) < at_least or (sum(times) < budget and len(times) < 20_000):
        times.append(measure_seconds(function))
    return statistics.median(times)


def run_isolated(function, *args):
    """Run in a new process, so that no measurement inherits spinning threads or memory."""
    with _start_process() as process:
        return process.submit(function, *args).result()


def measure_interleaved(contenders, *args):
    """Time the contenders' jobs in alternation, so that drift in the machine's speed affects all.

    Each contender runs in its own process, and returns a dict of its own results and a dict of
    jobs. Return each one's results, with the median seconds of its jobs added.
    """
    with ExitStack() as stack:
        processes = [stack.enter_context(_start_process()) for _ in contenders]
        results = [
            process.submit(_prepare_jobs, contender, *args).result()
            for process, contender in zip(processes, contenders, strict=True)
        ]
        rounds = [
            [process.submit(_measure_jobs).result() for process in processes]
            for _ in range(ROUND_COUNT)
        ]
    for result, samples in zip(results, zip(*rounds, strict=True), strict=True):
        result |= {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}
    return results


def _start_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _prepare_jobs(contender, *args):
    results, jobs = contender(*args)
    _jobs.update(jobs)
    return results


def _measure_jobs():
    seconds = {key: measure_median_seconds(job, ROUND_SECONDS, 1) for key, job in _jobs.items()}
    time.sleep(0.02)  # until this process's idle threads stop spinning
    return seconds


def measure_processes(programs, directory, repeats):
    """Return each program's median seconds and peak MiB, over interleaved runs."""
    environment = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }

    def run_program(program):
        outputs = []
        command = [sys.executable, "-c", program + PRINT_PEAK_MEMORY]
        elapsed = measure_seconds(
            lambda: outputs.append(subprocess.check_output(command, cwd=directory, env=environment))
        )
        return elapsed, int(outputs[0].split()[-1]) / 1024

    rounds = [[run_program(program) for program in programs] for _ in range(repeats + 1)]
    return np.median(rounds[1:], axis=0)


def get_memory_mib(field="VmHWM"):
    """Return the peak resident memory, or the current one for VmRSS. Linux only."""
    status = Path("/proc/self/status")
    if not status.exists():
        return float("nan")
    return int(status.read_text().split(field + ":")[1].split()[0]) / 1024


def reset_peak_memory():
    if (refs := Path("/proc/self/clear_refs")).exists():
        refs.write_text("5")


def format_duration(elapsed):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if elapsed >= size or unit == "µs":
            return f"{elapsed / size:.3g} {unit}"


def print_header(*titles):
    print_row(*titles)
    print_row(*["---"] * len(titles))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def describe_machine(*packages):
    cpu = platform.processor()
    if (info := Path("/proc/cpuinfo")).exists() and "model name" in info.read_text():
        cpu = info.read_text().split("model name")[1].split("\n")[0].strip("\t: ")
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", *packages))
    print(f"{cpu}, {os.cpu_count()} cores; {versions}\n")
