"""Step 2 of the CUDA benchmark. It needs only numpy and onnxruntime-gpu, on Python 3.12 or later:

    python cuda_measure.py DIRECTORY [--device cpu]

It checks each file that cuda_prepare.py wrote against its expected output, and times it. Each file
runs in a process of its own. Memory is what opening and running the file add on the device.
"""

import argparse
import multiprocessing
import os
import statistics
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime as ort

PROVIDERS = {"cuda": ("CUDAExecutionProvider", {"use_tf32": "0"}), "cpu": "CPUExecutionProvider"}
TOLERANCE = 1e-4  # relative to the largest logit, where that is above 1
TIME_BUDGET = 0.5  # seconds for each median


def query_gpu(field):
    command = ["nvidia-smi", "--id=0", f"--query-gpu={field}", "--format=csv,noheader,nounits"]
    return subprocess.check_output(command, text=True).strip()


def get_memory_mib(device):
    """onnxruntime's arena never shrinks, so the memory in use after a run is its peak."""
    if device == "cuda":
        return float(query_gpu("memory.used"))
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def measure_median_ms(run):
    seconds = []
    while len(seconds) < 7 or sum(seconds[2:]) < TIME_BUDGET:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds[2:])  # the first two runs allocate memory


def measure_file(path, device):
    """Return ms with inputs and outputs on the device, ms from host to host, and MiB."""
    if device == "cuda":
        ort.preload_dlls()
    ort.set_default_logger_severity(3)
    arrays = {file.stem: np.load(file) for file in path.parents[1].glob("*.npy")}
    on_device = {name: ort.OrtValue.ortvalue_from_numpy(a, device) for name, a in arrays.items()}
    initial_memory = get_memory_mib(device)
    session = ort.InferenceSession(path, providers=[PROVIDERS[device]], enable_fallback=False)
    if device == "cuda" and "CUDAExecutionProvider" not in session.get_providers():
        raise RuntimeError("onnxruntime cannot use CUDA. Install onnxruntime-gpu.")
    inputs = {declared.name: arrays[declared.name] for declared in session.get_inputs()}
    binding = session.io_binding()
    for name in inputs:
        binding.bind_ortvalue_input(name, on_device[name])
    binding.bind_output("logits", device)

    def run_on_device():
        session.run_with_iobinding(binding)
        binding.synchronize_outputs()

    device_ms = measure_median_ms(run_on_device)
    memory = get_memory_mib(device) - initial_memory
    expected = np.load(path.with_suffix(".npz"))
    np.testing.assert_allclose(
        binding.copy_outputs_to_cpu()[0][expected["rows"]],
        expected["logits"],
        atol=TOLERANCE * max(1, np.abs(expected["logits"]).max()),
        err_msg=str(path),
    )
    return device_ms, measure_median_ms(lambda: session.run(["logits"], inputs)), memory


def measure_in_subprocess(path, device):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure_file, path, device).result()


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--device", choices=list(PROVIDERS), default="cuda")
    args = parser.parse_args()
    if not (peer_paths := sorted(args.directory.glob("*/*/pyg.onnx"))):
        parser.error(f"{args.directory} holds no files from cuda_prepare.py")
    print(query_gpu("name") if args.device == "cuda" else "CPU", "- onnxruntime", ort.__version__)
    print("\n| workload | model | file | ms on the device | x PyG | ms, host to host | MiB |")
    print("| --- " * 7 + "|")
    for peer_path in peer_paths:
        results = {}
        for path in sorted(peer_path.parent.glob("*.onnx"), reverse=True):  # PyG's comes first
            device_ms, host_ms, memory = results[path] = measure_in_subprocess(path, args.device)
            print(
                f"| {path.parents[1].name} | {path.parent.name} | {path.stem} | {device_ms:.3g} "
                f"| {results[peer_path][0] / device_ms:.2f} | {host_ms:.3g} | {memory:.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
