"""Estimate the engine's speed on ARM without a board. Nothing here is a measured time.

    python boards/estimate.py MODEL.onnx...

It schedules the NEON inner loops with llvm-mca (LLVM 17 or later), and counts the instructions
of one run of each model under qemu, which must be a build with plugins. It needs numpy and onnx.
"""

import argparse
import json
import math
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

BOARDS = Path(__file__).resolve().parent
# LLVM has no model of the A76 itself. The Neoverse N1 is the same core.
CORES = {"A57": "cortex-a57", "A76": "neoverse-n1"}
# The module that holds a loop, and the instructions that tell it from the others there.
LOOPS = {
    "f32 product, 8 x 12": ("product", {"fmla": 24}),
    "int8 product, 8 x 12": ("product", {"sdot": 48}),
    "f16 product, 8 x 8": ("product", {"fmla": 32}),
    "depthwise 3x3, 8 pixels": ("depthwise", {"fmla": 24}),
    "depthwise 5x5, 8 pixels": ("depthwise", {"fmla": 40}),
    "SiLU, 16 values": ("activation", {"fmla": 24, "frecps": 8}),
    "coarse SiLU, 16 values": ("activation", {"fmla": 16, "frecps": 4}),
}
# Adds up the lengths of the blocks that qemu runs. It declares the little that it needs.
COUNTER = r"""
#include <stdint.h>
#include <stdio.h>
extern size_t qemu_plugin_tb_n_insns(void *);
extern void qemu_plugin_register_vcpu_tb_exec_cb(void *, void *, int, void *);
extern void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t, void *);
extern void qemu_plugin_register_atexit_cb(uint64_t, void *, void *);
int qemu_plugin_version = VERSION;
static size_t total;
static void ran(unsigned cpu, void *length) { total += (size_t)length; }
static void translated(uint64_t id, void *block) {
    qemu_plugin_register_vcpu_tb_exec_cb(block, ran, 0, (void *)qemu_plugin_tb_n_insns(block));
}
static void ended(uint64_t id, void *data) { fprintf(stderr, "%zu\n", total); }
int qemu_plugin_install(uint64_t id, void *info, int argc, char **argv) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, translated);
    qemu_plugin_register_atexit_cb(id, ended, NULL);
    return 0;
}
"""


def run(*command: Any, stdin: str = "") -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, input=stdin, capture_output=True, text=True, check=True)


def build() -> str:
    arguments = ["build", "--bench", "network", "--message-format=json"]
    arguments += ["--config", "profile.robot.package.fathom-rgbd-engine.strip=false"]
    lines = run(BOARDS / "cargo", *arguments).stdout.splitlines()
    built = (json.loads(line) for line in lines if '"bench"' in line)
    return str(next(item["executable"] for item in built if item.get("executable")))


def inner_loops(bench: str, llvm: str) -> Iterator[tuple[str, list[str]]]:
    """Each run of straight code in a kernel that branches back to its start, less the branch."""
    options = ["--disassemble", "--demangle", "--no-show-raw-insn", "--mattr=+dotprod,+fullfp16"]
    for function in run(f"llvm-objdump{llvm}", *options, bench).stdout.split("\n\n"):
        name = function.partition("\n")[0]
        body: list[tuple[str, str]] = []
        for address, text in re.findall(r"^ +(\w+):\s+(.*)", function, re.MULTILINE):
            if not re.match(r"(b|bl|b\.\w+|[ct]bn?z|ret)\b", text):
                body.append((address, text))
                continue
            starts = [i for i, (start, _) in enumerate(body) if f"0x{start} " in text]
            if starts and "::kernels::" in name:
                yield name, [text for _, text in body[starts[0] :]]
            body = []


def schedule(bench: str, llvm: str) -> None:
    loops = list(inner_loops(bench, llvm))
    for title, (module, wanted) in LOOPS.items():
        mixes = [(body, Counter(x.split()[0] for x in body)) for n, body in loops if module in n]
        body = min((b for b, mix in mixes if all(mix[x] == n for x, n in wanted.items())), key=len)
        row = f"{title:26} {len(body):3} instructions"
        for core, model in CORES.items():
            if core != "A57" or not title.startswith(("int8", "f16")):
                options = ["-mtriple=aarch64", f"-mcpu={model}", "-iterations=200"]
                report = run(f"llvm-mca{llvm}", *options, stdin="\n".join(body)).stdout
                cycles = int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / 200
                row += f"   {core} {cycles:5.1f} cycles"
        print(row)


def count(bench: str, qemu: str, model: Path, work: Path) -> None:
    major = int(re.findall(r"version (\d+)", run(qemu, "--version").stdout)[0])
    plugin, inputs = work / "counter.so", work / "inputs"
    options = ["-O2", "-shared", "-fPIC", f"-DVERSION={1 if major < 9 else 2}"]
    run("cc", *options, "-o", plugin, "-xc", "-", stdin=COUNTER)
    shapes = [given.type.tensor_type.shape.dim for given in onnx.load(model).graph.input]
    length = sum(math.prod(dim.dim_value for dim in shape) for shape in shapes)
    np.random.default_rng(0).standard_normal(2 * length, np.float32).tofile(inputs)
    for cpu, form in [("a57", "plain"), ("a57", "f32"), ("a76", "f16"), ("a76", "int8")]:
        command = [qemu, "-L", "/usr/aarch64-linux-gnu", "-cpu", f"cortex-{cpu}", "-plugin", plugin]
        command += [bench, model, inputs, work / "outputs", form, 1]
        # Loading is the same in both, so the difference is one run.
        once, twice = (int(run(*command, runs).stderr.split()[-1]) for runs in (1, 2))
        print(f"{model.stem} {form} on an {cpu.upper()}: {(twice - once) / 1e6:.0f} million")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--llvm", default="", help="what ends the tools' names, such as -19")
    parser.add_argument("--qemu", default="qemu-aarch64")
    options = parser.parse_args()
    bench = build()
    schedule(bench, options.llvm)
    with tempfile.TemporaryDirectory() as work:
        for model in options.models:
            count(bench, options.qemu, model, Path(work))


if __name__ == "__main__":
    main()
