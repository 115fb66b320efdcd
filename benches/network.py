"""Time whole ONNX graphs in Fathom's engine, ONNX Runtime and OpenVINO, in one run.

    python benches/network.py MODEL.onnx... --images FOLDER

It needs numpy, opencv-python, onnx, onnxruntime, openvino and nncf. Each peer is tried in each
precision and threading set-up, and its fastest median is shown. Half of the images give the
ranges for int8 and the others are timed. A form's error is one minus the cosine of its last
output to that of ONNX Runtime in f32. A model that takes no images has its inputs in MODEL.npz.
"""

import argparse
import json
import logging
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
import onnxruntime as ort
import openvino as ov
from onnxruntime import quantization

ROOT = Path(__file__).resolve().parent.parent
ROUNDS = 3

Tensors = dict[str, Any]
Runner = Callable[[Tensors], Tensors]
# The time of each run in milliseconds, and the last output for each sample.
Trial = tuple[list[float], Any]


def read_samples(model: onnx.ModelProto, stored: Path, folder: Path, count: int) -> list[Tensors]:
    """The stored inputs, or else colour images from all over a folder, in every input."""
    if stored.exists():
        arrays = dict(np.load(stored))
        return [dict(zip(arrays, own, strict=True)) for own in zip(*arrays.values(), strict=True)]
    paths = sorted(p for p in folder.rglob("*color*") if p.suffix in (".png", ".jpg"))
    samples = []
    for index in np.linspace(0, len(paths) - 1, count).astype(int):
        image = np.asarray(cv2.imread(str(paths[index])))[..., ::-1] / 255
        image = (image - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        sample = {}
        for given in model.graph.input:
            height, width = (dim.dim_value for dim in given.type.tensor_type.shape.dim[2:])
            planes = cv2.resize(image, (width, height)).transpose(2, 0, 1)
            sample[given.name] = np.ascontiguousarray(planes[None], np.float32)
        samples.append(sample)
    return samples


def split_streams(path: Path) -> list[Path]:
    """Cuts a graph with two inputs into the part that each alone feeds, and the rest."""
    graph = onnx.load(path).graph
    if len(graph.input) != 2:
        return []
    sources = {given.name: {given.name} for given in graph.input}
    outputs = [output.name for output in graph.output]
    crossing = list(outputs)
    for node in graph.node:
        feeds = set[str]().union(*(sources.get(name, ()) for name in node.input))
        sources |= dict.fromkeys(node.output, feeds)
        crossing += node.input if len(feeds) == 2 else []
    cuts = [
        ([given.name], [n for n in dict.fromkeys(crossing) if sources.get(n) == {given.name}])
        for given in graph.input
    ]
    cuts.append((cuts[0][1] + cuts[1][1], outputs))
    parts = [path.with_suffix(f".{index}.onnx") for index in range(3)]
    for part, (inputs, ends) in zip(parts, cuts, strict=True):
        if not part.exists():
            onnx.utils.extract_model(path, part, inputs, ends, check_model=False)
    return parts


def quantize(source: Path, peer: str, samples: list[Tensors]) -> Path:
    """A graph in int8, made by the peer's own tool with a scale for each output channel."""
    target = source.with_suffix(".xml" if peer == "openvino" else f".{peer}.onnx")
    if target.exists():
        return target
    is_transformer = any(
        node.op_type == "LayerNormalization" for node in onnx.load(source).graph.node
    )
    if peer == "ort" and is_transformer:
        quantization.quantize_dynamic(source, target, ["MatMul", "Gemm"], per_channel=True)
    elif peer == "ort":
        remaining = iter(samples)
        reader = type("Reader", (), {"get_next": lambda _: next(remaining, None)})()
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(
            source, target, reader, per_channel=True, activation_type=unsigned
        )
    else:
        os.environ["NNCF_CI"] = "1"  # Turns its telemetry off.
        import nncf

        nncf.set_log_level(logging.ERROR)
        model, data = ov.Core().read_model(source), nncf.Dataset(samples)
        # OpenVINO cannot compile the bilinear products once they are quantised.
        kept = None if is_transformer else nncf.IgnoredScope(types=["MatMul"], validate=False)
        model = nncf.quantize(model, data, subset_size=len(samples), ignored_scope=kept)
        ov.save_model(model, target, compress_to_fp16=False)
    return target


def ort_runner(path: Path, threads: int) -> Runner:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = ort.InferenceSession(path, options)
    inputs = [given.name for given in session.get_inputs()]
    outputs = [output.name for output in session.get_outputs()]
    return lambda x: dict(zip(outputs, session.run(None, {n: x[n] for n in inputs}), strict=True))


def openvino_runner(precision: str, path: Path, threads: int) -> Runner:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        # Pinning would outlast the call, and confine whatever is timed next.
        "ENABLE_CPU_PINNING": False,
    }
    model = ov.Core().compile_model(path, "CPU", settings)
    request = model.create_infer_request()

    def run(x: Tensors) -> Tensors:
        inputs = [x[next(iter(port.names & x.keys()))] for port in model.inputs]
        results = request.infer(inputs, share_inputs=True, share_outputs=True)
        return {name: values for port, values in results.items() for name in port.names}

    return run


def in_parts(parts: list[Runner], threads: int) -> Runner:
    """Runs two streams, side by side if there are threads for that, and then the rest."""
    if threads == 1:
        return lambda x: parts[2](parts[0](x) | parts[1](x))
    helper = ThreadPoolExecutor(1)

    def run(x: Tensors) -> Tensors:
        other = helper.submit(parts[1], x)
        return parts[2](parts[0](x) | other.result())

    return run


def peers(
    path: Path, samples: list[Tensors], threads: int, is_limited: bool
) -> Iterator[tuple[str, Runner]]:
    """Each peer in each set-up. ONNX Runtime cannot be limited to an instruction set."""
    f32, bf16 = partial(openvino_runner, "f32"), partial(openvino_runner, "bf16")
    forms: list[tuple[str, Callable[[Path, int], Runner], str]] = [
        ("OpenVINO f32", f32, ""),
        ("OpenVINO int8", f32, "openvino"),
    ]
    if not is_limited:
        forms += [("ONNX Runtime f32", ort_runner, ""), ("ONNX Runtime int8", ort_runner, "ort")]
        if "BF16" in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
            forms.append(("OpenVINO bf16", bf16, ""))
    parts = split_streams(path)
    for name, load, tool in forms:
        yield name, load(quantize(path, tool, samples) if tool else path, threads)
        if parts:
            streams = [
                quantize(p, tool, stream_samples(p, samples)) if tool else p for p in parts[:2]
            ]
            runners = [load(stream, max(threads // 2, 1)) for stream in streams]
            yield name, in_parts([*runners, load(parts[2], 1)], threads)


def stream_samples(part: Path, samples: list[Tensors]) -> list[Tensors]:
    name = onnx.load(part).graph.input[0].name
    return [{name: sample[name]} for sample in samples]


def time_peer(run: Runner, samples: list[Tensors], output: str, runs: int) -> Trial:
    times_ms, results = [], []
    for index in range(runs):
        start = time.perf_counter()
        outputs = run(samples[index % len(samples)])
        times_ms.append((time.perf_counter() - start) * 1e3)
        results.append(outputs[output].flatten())
    time.sleep(0.1)  # Lets its threads stop spinning.
    return times_ms, np.array(results[: len(samples)])


def time_fathom(command: list[Any], written: Path, shape: tuple[int, int], profile: bool) -> Trial:
    report = json.loads(subprocess.check_output([str(word) for word in command]))
    if profile:
        print(command[4], *(f"{kind} {ms:.1f}" for kind, ms in report["steps_ms"]), sep="; ")
    return report["times_ms"], np.fromfile(written, np.float32).reshape(shape[0], -1)[
        :, -shape[1] :
    ]


def build() -> str:
    command = ["cargo", "build", "--release", "--bench", "network", "--message-format=json"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    built = (json.loads(line) for line in lines if '"bench"' in line)
    return str(next(item["executable"] for item in built if item.get("executable")))


def compare(source: Path, work: Path, bench: str, options: argparse.Namespace) -> None:
    model = onnx.load(source)
    path, inputs, written = (work / f"{source.stem}.{end}" for end in ("onnx", "in", "out"))
    onnx.save(model, path)
    samples = read_samples(model, source.with_suffix(".npz"), options.images, options.samples)
    half = len(samples) // 2
    np.concatenate([x.ravel() for sample in samples for x in sample.values()]).tofile(inputs)
    calibration, timed, output = samples[:half], samples[half:], model.graph.output[-1].name
    expected = time_peer(ort_runner(path, 1), timed, output, len(timed))[1]

    for threads in options.threads:
        trials: list[tuple[str, Callable[[], Trial]]] = []
        for form in ["f32", "int8"] + ["plain"] * options.plain:
            command = [bench, path, inputs, written, form, threads, options.runs]
            command += [options.instructions] if options.instructions else []
            name = "tract as it comes" if form == "plain" else f"Fathom {form}"
            trials.append(
                (name, partial(time_fathom, command, written, expected.shape, options.profile))
            )
        for name, run in peers(path, calibration, threads, bool(options.instructions)):
            trials.append((name, partial(time_peer, run, timed, output, options.runs)))

        # Taking turns spreads any disturbance of the machine over all of them.
        rounds = [[trial() for _, trial in trials] for _ in range(ROUNDS)]
        best: dict[str, tuple[float, float]] = {}
        for (name, _), results in zip(trials, zip(*rounds, strict=True), strict=True):
            median = min(statistics.median(times_ms[2:]) for times_ms, _ in results)
            actual = results[0][1]
            norms = np.linalg.norm(actual, axis=1) * np.linalg.norm(expected, axis=1)
            error = abs(1 - float(np.mean(np.sum(actual * expected, axis=1) / norms)))
            best[name] = min(best.get(name, (np.inf, 0.0)), (median, error))
        print(f"\n{source.stem}, {threads} thread(s)")
        for name, (median, error) in best.items():
            ours = best["Fathom f32" if "f32" in name or "tract" in name else "Fathom int8"][0]
            print(f"  {name:18} {median:7.2f} ms  {median / ours:5.2f}x  error {error:.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--images", type=Path, required=True, help="has files named *color*")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--runs", type=int, default=48, help="in each of three rounds")
    parser.add_argument("--instructions", choices=["avx2"], help="limits Fathom and OpenVINO")
    parser.add_argument("--samples", type=int, default=32, help="an even number of images")
    parser.add_argument("--profile", action="store_true", help="prints each kind of step's time")
    parser.add_argument("--bench", help="the program to time, if it is built already")
    parser.add_argument("--plain", action="store_true", help="also times tract as it comes")
    parser.add_argument("--work", type=Path, help="keeps the peers' int8 models for another run")
    options = parser.parse_args()
    options.runs = max(options.runs, options.samples // 2)
    if options.instructions:
        os.environ["ONEDNN_MAX_CPU_ISA"] = options.instructions.upper()
    logging.disable(logging.WARNING)
    bench = options.bench or build()
    with tempfile.TemporaryDirectory() as temporary:
        work = options.work or Path(temporary)
        work.mkdir(parents=True, exist_ok=True)
        for source in options.models:
            compare(source, work, bench, options)


if __name__ == "__main__":
    main()
