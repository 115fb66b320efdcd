"""Times ROS 2 in and out against Cyclone DDS, in a network namespace with only loopback.

    python benches/ros.py COLOR.png DEPTH.png [--small-buffers] [--best-effort]

Recognition is turned off on the way in, so the times are those of carrying a frame and its result.
It needs root, and the packages in .ci/requirements.txt.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "tests/peers"))
from cyclone import RELIABLE, SENSOR, Camera, Peer, only_loopback, stamp_ns, until

FLAT = "/fathom/detections", "vision_msgs/Detection2DArray"
# Gives one process the receive buffers of an unprivileged user where net.core.rmem_max is 212,992.
SMALL_BUFFERS = """
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>
int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
    int most = 212992;
    if (level == SOL_SOCKET && (name == SO_RCVBUF || name == SO_RCVBUFFORCE)) value = &most;
    return syscall(SYS_setsockopt, fd, level, name, value, size);
}
"""


def start(line: str, preload: str = "") -> subprocess.Popen[bytes]:
    command = [str(ROOT / "target/release/fathom"), *line.split()]
    variables = os.environ | {"LD_PRELOAD": preload, "RUST_LOG": "off"}
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, env=variables)


def cpu_ms(pid: int, names: tuple[str, ...] = ("",)) -> float:
    threads = Path(f"/proc/{pid}/task").iterdir()
    named = (thread for thread in threads if (thread / "comm").read_text().startswith(names))
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in named) / 1e6


def frames_in(flags: argparse.Namespace, size: tuple[int, int], hz: int, preload: str) -> None:
    bgr, depth = cv2.imread(flags.color), cv2.imread(flags.depth, cv2.IMREAD_UNCHANGED)
    assert bgr is not None and depth is not None
    bgr, depth = cv2.resize(bgr, size), cv2.resize(depth, size)
    peer = Peer()
    camera = Camera(peer, qos=SENSOR if flags.best_effort else RELIABLE)
    results = peer.subscriber(*FLAT)
    child = start("run ros --ros --scene none --objects none", preload)

    def stream(seconds: int) -> list[float]:
        """The milliseconds from sending each frame to reading its result."""
        begun, waits = time.time_ns(), []
        for index in range(seconds * hz + hz // 2):
            if index < seconds * hz:
                camera.send(time.time_ns(), bgr, depth, [570, 570, size[0] / 2, size[1] / 2])
            while True:
                fresh = results()
                stamps = [stamp for stamp in map(stamp_ns, fresh) if stamp >= begun]
                waits += [(time.time_ns() - stamp) / 1e6 for stamp in stamps]
                fresh.clear()
                if time.time_ns() > begun + (index + 1) * 10**9 // hz:
                    break
                time.sleep(0.0005)
        return waits

    try:
        stream(4)
        before, waits = cpu_ms(child.pid), stream(10)
        cpu = (cpu_ms(child.pid) - before) / (10 * hz)
        peak_kb = Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    finally:
        child.terminate()
        child.wait()
        peer.close()
    median, slow = np.percentile(waits or [np.nan], [50, 99])
    print(
        f"in {size[0]}x{size[1]} at {hz} Hz: {len(waits)} of {10 * hz} answered, in {median:.1f} ms "
        f"(99th percentile {slow:.1f}); {cpu:.1f} ms of CPU a frame; {int(peak_kb) >> 10} MB"
    )


def results_out(subscribers: int) -> None:
    peers = [Peer() for _ in range(subscribers)]
    readers = [peer.subscriber(*FLAT) for peer in peers]
    child, threads = start("run sim --realtime --ros"), ("ros", "RustDDS")
    try:
        until(lambda: all(reader() for reader in readers))
        before, first = cpu_ms(child.pid, threads), len(readers[0]())
        time.sleep(5)
        cpu, count = cpu_ms(child.pid, threads) - before, len(readers[0]()) - first
    finally:
        child.terminate()
        child.wait()
        for peer in peers:
            peer.close()
    print(f"out to {subscribers}: {count} results in 5 s, {cpu / count:.2f} ms of CPU each")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("color")
    parser.add_argument("depth")
    parser.add_argument("--small-buffers", action="store_true", help="rmem_max = 212992")
    parser.add_argument("--best-effort", action="store_true", help="the driver never sends again")
    flags = parser.parse_args()
    with only_loopback(), tempfile.TemporaryDirectory() as folder:
        preload = f"{folder}/small.so" if flags.small_buffers else ""
        if preload:
            compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", preload]
            subprocess.run(compiler, input=SMALL_BUFFERS, text=True, check=True)
        for size, hz in [((640, 480), 30), ((1280, 720), 30), ((2048, 1536), 10)]:
            frames_in(flags, size, hz, preload)
        if not (flags.small_buffers or flags.best_effort):
            results_out(1)
            results_out(10)


if __name__ == "__main__":
    main()
