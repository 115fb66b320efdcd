"""Times depth-to-colour alignment against librealsense's, on one thread and the same frame.

python benches/alignment.py RECORDING.bag ...
"""

import os
import statistics
import subprocess
import sys
import time

import pyrealsense2 as rs


def librealsense_ms(path: str) -> float:
    config, pipeline, align = rs.config(), rs.pipeline(), rs.align(rs.stream.color)
    config.enable_device_from_file(path)
    pipeline.start(config)
    frames = pipeline.wait_for_frames()
    frames.keep()
    pipeline.stop()
    times = []
    for _ in range(300):
        start = time.perf_counter()
        align.process(frames)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main() -> None:
    bench = ["cargo", "bench", "--quiet", "--bench", "alignment"]
    subprocess.run([*bench, "--no-run"], check=True)
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for path in sys.argv[1:]:
        ours, theirs = float(subprocess.check_output([*bench, "--", path])), librealsense_ms(path)
        print(f"{path}: Fathom {ours:.2f} ms, librealsense {theirs:.2f} ms, {theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
