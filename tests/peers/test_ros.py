"""Cyclone DDS sends frames in and reads results out, in a namespace with only loopback."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import FATHOM
from cyclone import LATCHED, SENSOR, Camera, Peer, only_loopback, stamp_ns, until
from rosbags.highlevel import AnyReader
from test_recordings import messages

EPOCH_NS = 1_700_000_000 * 10**9
STAMPS = (EPOCH_NS + index * 33_333_333 for index in itertools.count())
FLAT = "/fathom/detections", "vision_msgs/Detection2DArray"
SOLID = "/fathom/detections_3d", "vision_msgs/Detection3DArray"
SCENE = "/fathom/scene", "vision_msgs/Classification"
DIAGNOSTICS = "/diagnostics", "diagnostic_msgs/DiagnosticArray"


@pytest.fixture(scope="module", autouse=True)
def namespace():
    if os.geteuid():
        pytest.skip("a network namespace needs root; run under `unshare -r`")
    with only_loopback():
        yield


@pytest.fixture
def join():
    """Makes peers, which leave with the test."""
    peers = []

    def make(*arguments):
        peers.append(Peer(*arguments))
        return peers[-1]

    yield make
    for peer in peers:
        peer.close()


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts the command in the background. Its lines go to out.json, and its log to log.txt."""
    monkeypatch.chdir(tmp_path)
    children = []

    def run(line, **variables):
        clean = {k: v for k, v in os.environ.items() if not k.startswith(("ROS_", "CYCLONE"))}
        with open("out.json", "w") as out, open("log.txt", "w") as log:
            command = [FATHOM, *line.split(), "--json"]
            children.append(
                subprocess.Popen(command, stdout=out, stderr=log, env=clean | variables)
            )
        return children[-1]

    yield run
    for child in children:
        child.kill()
        child.wait()
    if children:
        print(log())


def log():
    return Path("log.txt").read_text()


def lines():
    return [json.loads(line) for line in Path("out.json").read_text().split("\n")[:-1]]


def real_frames():
    if "FATHOM_DATA" not in os.environ:
        pytest.skip("FATHOM_DATA does not name the real data")
    for color in sorted(Path(os.environ["FATHOM_DATA"], "tabletop").glob("*-color.png")):
        depth = cv2.imread(str(color).replace("-color", "-depth"), cv2.IMREAD_UNCHANGED)
        yield (
            cv2.imread(str(color)),
            (depth / 10).round().astype(np.uint16),
            [570.3] * 2 + [320, 240],
        )


def at_720p(bgr, depth, pinhole):
    fx, fy, cx, cy = pinhole
    bgr, depth = (pixels.repeat(2, 0).repeat(2, 1)[120:840] for pixels in [bgr, depth])
    return bgr, depth, [2 * fx, 2 * fy, 2 * cx + 0.5, 2 * cy + 0.5 - 120]


def answered(camera, frame, *topics):
    """Sends a frame until there is a message for it on each of `topics`, and gives those."""
    sent = []

    def attempt():
        by_stamp = [{stamp_ns(message): message for message in topic()} for topic in topics]
        for stamp in sent:
            if all(stamp in seen for seen in by_stamp):
                return [seen[stamp] for seen in by_stamp]
        sent.append(next(STAMPS))
        camera.send(sent[-1], *frame)

    return until(attempt, 0.2)


def numbers(value, fields):
    return [getattr(value, field) for field in fields]


@pytest.mark.parametrize("distribution", ["humble", "jazzy"])
@pytest.mark.parametrize("data", ["simulated", "real", "real at 720p"])
def test_frames_in_give_what_the_same_files_give(
    fathom, start, join, simulated, data, distribution
):
    frames = [simulated] if data == "simulated" else list(real_frames())
    frames = [at_720p(*frame) for frame in frames[:3]] if "720p" in data else frames
    taught = "sim" if data == "simulated" else f"{os.environ['FATHOM_DATA']}/washington-five"
    for index, (bgr, depth, _) in enumerate(frames):
        cv2.imwrite(f"{index}-color.png", bgr)
        cv2.imwrite(f"{index}-depth.png", depth)
    flags = f"--objects {taught} --no-track"
    pinhole = ",".join(map(str, frames[0][2]))
    expected = fathom(f"run . {flags} --json --intrinsics {pinhole} --depth-scale 1000")

    peer = join(0, distribution)
    camera, topics = Camera(peer), [peer.subscriber(*topic) for topic in [FLAT, SOLID, SCENE]]
    start(f"run ros --ros {flags}")
    for frame, line in zip(frames, map(json.loads, expected.splitlines()), strict=True):
        flat, solid, scene = answered(camera, frame, *topics)
        assert {m.header.frame_id for m in [flat, solid, scene]} == {"head_color_optical"}
        assert scene.results[0].class_id == line["scene"]["label"]
        assert scene.results[0].score == pytest.approx(line["scene"]["confidence"], abs=1e-4)
        assert any(found["label"] for found in line["objects"])
        for found, box, body in zip(
            line["objects"], flat.detections, solid.detections, strict=True
        ):
            assert box.id == body.id == str(found["id"]) and box.header == flat.header
            for results, unknown in [(box.results, []), (body.results, [""])]:
                labels = [result.hypothesis.class_id for result in results]
                assert labels == ([found["label"]] if found["label"] else unknown)
                assert all(result.pose.pose == body.bbox.center for result in results)
            centre = np.array(numbers(box.bbox.center.position, "xy"))
            half = np.array([box.bbox.size_x, box.bbox.size_y]) / 2
            assert [*(centre - half), *(centre + half)] == found["box"]
            pose = body.bbox.center
            stated = numbers(pose.position, "xyz") + numbers(pose.orientation, "xyzw")
            assert stated + numbers(body.bbox.size, "xyz") == pytest.approx(
                found["position_m"] + found["orientation"] + found["size_m"], abs=1e-4
            )


def test_an_unknown_object_has_the_hypothesis_that_rviz_reads(start, join):
    peer = join()
    topics = [peer.subscriber(*topic) for topic in [FLAT, SOLID]]
    child = start("run sim --realtime --ros --scene none --record run.mcap")
    live = [until(topic)[0] for topic in topics]
    child.send_signal(signal.SIGINT)
    assert child.wait(90) == 0
    recorded = [messages("run.mcap", name)[0] for name, _ in [FLAT, SOLID]]
    for flat, solid in [live, recorded]:
        assert flat.detections and solid.detections
        assert not any(box.results for box in flat.detections)
        for body in solid.detections:
            (result,) = body.results
            assert (result.hypothesis.class_id, result.hypothesis.score) == ("", 0)
            assert result.pose.pose == body.bbox.center


@pytest.mark.parametrize("form", ["extrinsics", "tf"])
def test_depth_is_aligned_by_calibration_that_was_sent_before_it_started(start, join, form):
    peer = join()
    camera = Camera(peer, "/robot/front", aligned=False, qos=SENSOR)
    if form == "extrinsics":
        kind = "realsense2_camera_msgs/Extrinsics"
        sends = [peer.publisher("/robot/front/extrinsics/depth_to_color", kind, LATCHED)]
        sends[0](peer.new(kind, np.eye(3).ravel(), np.array([0.1, 0, 0])))
    else:
        sends = [peer.publisher("/tf_static", "tf2_msgs/TFMessage", LATCHED) for _ in range(2)]
        for send, child, x in zip(sends, ["depth", "color"], [0.3, 0.2], strict=True):
            shift = peer.new("geometry_msgs/Vector3", x, 0, 0)
            turn = peer.new("geometry_msgs/Quaternion", 0, 0, 0, 1)
            move = peer.new("geometry_msgs/Transform", shift, turn)
            fields = peer.header(0, "base"), f"head_{child}_optical", move
            link = peer.new("geometry_msgs/TransformStamped", *fields)
            send(peer.new("tf2_msgs/TFMessage", [link]))
    depth = np.zeros((60, 80), np.uint16)
    depth[:, :40] = 1000
    child = start("record ros:robot --frames 1 -o out.mcap")
    frame = np.zeros((60, 80, 3), np.uint8), depth, [100, 100, 40, 30]
    until(lambda: camera.send(next(STAMPS), *frame) or child.poll() is not None)
    with AnyReader([Path("out.mcap")]) as reader:
        *_, last = (reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages())
    # 0.1 m at 1 m is 10 pixels.
    assert np.flatnonzero(last.data.view(np.uint16).reshape(60, 80)[30]).max() in [49, 50]
    assert last.header.frame_id == "head_color_optical"


@pytest.mark.parametrize(
    ("color", "depth", "others", "flags"),
    [
        ("/zed/rgb/image_rect_color", "/zed/depth/depth_registered", ["/zed/right/image"], ""),
        ("/rgbd_camera/image", "/rgbd_camera/depth_image", ["/net/image", "/net/depth"], ""),
        ("/cam/color/image_raw", "/cam/depth/image_raw", ["/depth_net/depth"], ""),
        ("/oak/rgb/image_raw", "/oak/stereo/image_raw", ["/oak/left/image_raw"], ""),
        # The likelier name is on offer, and never speaks.
        ("/cam/rgb/image_raw", "/cam/depth/image_raw", ["/cam/depth_registered/image_raw"], ""),
        ("/a/b/c/one", "/d/e/f/two", [], "--color-topic a/b/c/one --depth-topic /d/e/f/two"),
    ],
)
def test_other_drivers_are_read_by_what_they_send(
    fathom, start, join, simulated, color, depth, others, flags
):
    (bgr, millimetres, pinhole), peer = simulated, join()
    expected = json.loads(fathom("run sim.mcap --scene none --json"))["objects"]
    sends = [peer.publisher(name, "sensor_msgs/Image") for name in [color, depth, *others]]
    info = peer.publisher(color.rpartition("/")[0] + "/camera_info", "sensor_msgs/CameraInfo")
    start(f"run ros --scene none {flags}")

    def attempt():
        header = peer.header(next(STAMPS), "optical")
        sends[0](peer.image(header, bgr, "bgr8"))
        sends[1](peer.image(header, (millimetres / 1000).astype("f4"), "32FC1"))
        info(peer.info(header, bgr, pinhole))
        return lines()

    assert until(attempt, 0.2)[0]["objects"] == expected


@pytest.mark.parametrize("trouble", ["no stamps", "depth stops", "depth freezes"])
def test_a_live_frame_never_has_the_depth_of_another(start, join, trouble):
    camera, frames = Camera(join()), itertools.count()
    child = start("record ros -o out.mcap")
    troubled_from, send_depth = None, camera.depth

    def send():
        nonlocal troubled_from
        number = next(frames)
        if troubled_from is None and Path("out.mcap").exists():
            troubled_from = number
        bgr = np.zeros((24, 32, 3), np.uint8)
        bgr[0, 0, :2], bgr[4:, number % 32] = divmod(number, 256), 255
        is_late = troubled_from is not None and trouble != "no stamps"
        depth = np.full((24, 32), 1000 + (troubled_from if is_late else number), np.uint16)
        camera.depth = (lambda _: None) if is_late and trouble == "depth stops" else send_depth
        camera.send(0 if trouble == "no stamps" else next(STAMPS), bgr, depth, [30, 30, 16, 12])
        return troubled_from is not None and number > troubled_from + 25

    until(send, 0.1)
    if trouble != "no stamps":
        until(lambda: send() and ("frozen" in log() or "no whole image" in log()), 0.1)
    child.send_signal(signal.SIGINT)
    assert child.wait(90) == 0
    with AnyReader([Path("out.mcap")]) as reader:
        read = [reader.deserialize(raw, c.msgtype) for c, _, raw in reader.messages()]
    colors = [256 * int(m.data[2]) + int(m.data[1]) for m in read[2::4]]
    depths = [int(m.data.view("u2")[0]) - 1000 for m in read[3::4]]
    # The stripe is back in its place every 32 frames, and then nothing has moved.
    assert colors and all(
        (color - depth) % 32 == 0 for color, depth in zip(colors, depths, strict=True)
    )


def test_each_trouble_is_named_in_diagnostics_and_passes(start, join, simulated):
    watcher = join()
    reports, flat = watcher.subscriber(*DIAGNOSTICS), watcher.subscriber(*FLAT, SENSOR)
    child = start("run ros --ros --scene none")

    def reported(level, words, send=lambda: None):
        reports().clear()

        def found():
            send()
            statuses = [report.status[0] for report in reports()]
            return [s for s in statuses if s.level == level and words in s.message]

        return {pair.key: pair.value for pair in until(found, 0.2)[0].values}

    reported(2, "nothing publishes")
    driver = join()
    camera = Camera(driver)
    reported(2, "no whole image comes on /camera/camera/")
    reported(0, "streaming", lambda: camera.send(next(STAMPS), *simulated))
    reported(2, "bayer_rggb8", lambda: camera.send(next(STAMPS), *simulated, "bayer_rggb8"))
    answered(camera, simulated, flat)
    reported(2, "/camera/camera/color/image_raw: ", lambda: camera.color(b"\0\1\0\0cut!"))
    answered(camera, simulated, flat)
    driver.close()
    reported(2, "nothing publishes")
    camera = Camera(join())
    values = reported(0, "streaming", lambda: camera.send(next(STAMPS), *simulated))
    assert values["state"] == "streaming" and float(values["latency_ms.p50"]) > 0
    child.send_signal(signal.SIGINT)
    assert child.wait() == 0
    until(lambda: [report for report in reports() if report.status[0].level == 3])


def test_a_message_over_the_limit_is_refused_and_frames_go_on(start, join, simulated):
    peer = join()
    camera, flat = Camera(peer), peer.subscriber(*FLAT)
    start("run ros --ros --scene none")
    answered(camera, simulated, flat)
    huge = b"\0\1\0\0" + bytes(65 << 20)
    # Such a burst overflows the socket. Calibration with no images makes Fathom ask for repeats.
    info = peer.info(peer.header(0, ""), simulated[0], simulated[2])
    until(lambda: "now read reliably" in log() or camera.infos["color"](info))
    until(lambda: "over the limit of 64 MiB" in log() or camera.color(huge), 3)
    answered(camera, simulated, flat)


def test_one_of_several_cameras_must_be_named(start, join, simulated):
    peer = join()
    left, right = (Camera(peer, f"/robot/{side}") for side in ["left", "right"])
    assert start("run ros --scene none").wait(90) == 1
    assert "ros:/robot/left, ros:/robot/right" in log()
    flat = peer.subscriber("/eyes/right/detections", FLAT[1])
    start("run ros:/robot/right/ --scene none --ros=eyes/right --ros-frame gripper")
    until(lambda: left.send(1, *simulated) or "reading" in log())
    assert answered(right, simulated, flat)[0].header.frame_id == "gripper"
    assert all(line["stamp_ns"] >= EPOCH_NS for line in lines())


@pytest.mark.parametrize(
    "variable", [{}, {"ROS_LOCALHOST_ONLY": "1"}, {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}]
)
def test_the_domain_and_localhost_only_are_honoured(start, join, simulated, variable):
    elsewhere, peer = join(0).subscriber(*FLAT), join(17)
    child = start("run ros --ros --scene none", ROS_DOMAIN_ID="17", **variable)
    answered(Camera(peer), simulated, peer.subscriber(*FLAT))
    assert not elsewhere()
    sockets = subprocess.check_output(["ss", "-Huanp"], text=True).splitlines()
    own = [line for line in sockets if f"pid={child.pid}," in line]
    assert len(own) >= 10 and all(("%lo:" in line) == bool(variable) for line in own), own


def test_what_cannot_be_honoured_is_refused(start):
    for source in ["ros", "sim --ros"]:
        child = start(f"run {source} --scene none", ROS_AUTOMATIC_DISCOVERY_RANGE="OFF")
        assert child.wait(90) == 2 and "ROS_AUTOMATIC_DISCOVERY_RANGE" in log()
    assert start("run ros:my-camera --scene none").wait(90) == 2 and "my-camera" in log()


@pytest.mark.parametrize("distribution", ["humble", "jazzy"])
def test_the_node_is_listed_in_the_form_of_its_peers(start, join, distribution):
    peer = join(0, distribution)
    topic = "ros_discovery_info", "rmw_dds_common/ParticipantEntitiesInfo", LATCHED
    gid = np.zeros(24 if distribution == "humble" else 16, np.uint8)
    gid[:16] = list(peer.participant.guid.bytes)
    node = peer.new("rmw_dds_common/NodeEntitiesInfo", "/", "peer", [], [])
    send, heard = peer.publisher(*topic), peer.subscriber(*topic)
    send(peer.new(topic[1], peer.new("rmw_dds_common/Gid", gid), [node]))
    start("run sim --realtime --scene none --ros=/robot/eyes")
    (own,) = until(lambda: [m for m in heard() if m.node_entities_info_seq[0].node_name == "eyes"])
    (node,) = own.node_entities_info_seq
    assert node.node_namespace == "/robot" and len(node.writer_gid_seq) >= 4
    assert all((writer.data[:12] == own.gid.data[:12]).all() for writer in node.writer_gid_seq)


def test_a_frozen_subscriber_holds_up_neither_the_run_nor_the_others(start, join):
    script = (
        "import os, cyclone\n"
        f"seen = cyclone.Peer().subscriber(*{FLAT})\n"
        "cyclone.until(seen)\n"
        f"os.kill(os.getpid(), {signal.SIGSTOP:d})"
    )
    frozen = subprocess.Popen([sys.executable, "-B", "-c", script], cwd=Path(__file__).parent)
    try:
        flat = join().subscriber(*FLAT)
        child = start("run sim --ros --scene none")
        assert os.WIFSTOPPED(os.waitpid(frozen.pid, os.WUNTRACED)[1])
        until(flat)
        first = len(lines())
        until(lambda: len(lines()) > first + 100)
        child.send_signal(signal.SIGINT)
        assert child.wait(90) == 0
        printed = {line["stamp_ns"] for line in lines()[first:]}
        until(lambda: printed <= {stamp_ns(message) for message in flat()})
    finally:
        frozen.kill()
        frozen.wait()


def client(peer, name):
    """Calls a service as rmw_cyclonedds does. Each value is its ROS type's number and its field."""
    kind = "rcl_interfaces::srv::dds_::SetParametersAtomically"
    send = peer.publisher(f"rq{name}Request", "rcl_interfaces/Request", dds_type=f"{kind}_Request_")
    replies = peer.subscriber(
        f"rr{name}Reply", "rcl_interfaces/Response", dds_type=f"{kind}_Response_"
    )
    calls = itertools.count(1)

    def parameter(name, given):
        fields = [False, 0, 0.0, "", *(np.zeros(0, t) for t in ["u1", "?", "i8", "f8"]), []]
        number = {bool: 1, int: 2, float: 3, str: 4, list: 7}[type(given)]
        fields[number - 1] = np.array(given) if number == 7 else given
        value = peer.new("rcl_interfaces/ParameterValue", number, *fields)
        return peer.new("rcl_interfaces/Parameter", name, value)

    def call(change=lambda request: request, **values):
        number, parameters = next(calls), [parameter(*pair) for pair in values.items()]
        request = change(peer.new("rcl_interfaces/Request", 77, number, parameters))
        # The first call is repeated until the service has been discovered.
        if number > 1:
            send(request)
        reply, *_ = until(
            lambda: [r for r in replies() if r.number == number] or (number == 1 and send(request)),
            0.005,
        )
        replies().clear()
        assert reply.client == 77
        return reply.result.successful, reply.result.reason

    assert call() == (False, "label is missing")
    return call


def test_teaching_is_a_service(start, join):
    peer = join()
    flat = peer.subscriber(*FLAT)
    start("run sim --realtime --ros --scene none --objects parts")
    teach, forget = client(peer, "/fathom/teach"), client(peer, "/fathom/forget")

    def named():
        flat().clear()
        detections = until(lambda: flat()[2:])[-1].detections
        return {r.hypothesis.class_id: found for found in detections for r in found.results}

    first, second, *_ = until(flat)[-1].detections
    assert not named()
    successful, reason = teach(label="tasse à café", id=first.id)
    assert successful and "tasse à café" in reason, reason
    assert until(lambda: named().get("tasse à café")).id == first.id

    (box,) = (found.bbox for found in flat()[-1].detections if found.id == second.id)
    centre, half = numbers(box.center.position, "xy"), np.array([box.size_x, box.size_y]) / 2
    assert teach(label="../x", box=[int(n) for n in [*(centre - half), *(centre + half)]])[0]
    assert until(lambda: named().get("../x")).id == second.id
    assert len([path for path in Path("parts").iterdir() if path.name[0] != "."]) == 2

    for call, values, words in [
        (teach, {"lable": "cup"}, '"lable" is not one of'),
        (teach, {"label": 3}, "string_value"),
        (teach, {"label": "cup", "id": -1}, "id needs"),
        (teach, {"label": "cup", "box": [5, 5, 1]}, "x0, y0, x1, y1"),
        (teach, {"label": "cup", "id": 1, "place": True}, "only one of"),
        (teach, {"label": "cup", "seconds": 61.0}, "at most 60"),
        (teach, {"label": "hall", "place": True}, "--scene DIR"),
        (teach, {"label": "x" * 70_000}, "over 64 KiB"),
        (forget, {"label": "cup"}, "cup"),
        (forget, {"label": "../x", "id": 1}, '"id" is not one of'),
    ]:
        successful, reason = call(**values)
        assert not successful and words in reason, reason
    assert forget(label="../x")[0]
    until(lambda: "../x" not in named())
    assert client(peer, "/fathom/restore")(label="../x")[0]
    until(lambda: "../x" in named())


def test_damaged_messages_and_requests_never_end_the_run(start, join, simulated):
    """FATHOM_FUZZ_SECONDS makes it go on for that long."""
    peer, random = join(), np.random.default_rng(0)
    camera, flat = Camera(peer, aligned=False), peer.subscriber(*FLAT, SENSOR)
    kind = "realsense2_camera_msgs/Extrinsics"
    extrinsics = peer.publisher("/camera/camera/extrinsics/depth_to_color", kind, LATCHED)
    pose = peer.new(kind, np.eye(3).ravel(), np.array([0.015, 0, 0]))
    graph = "ros_discovery_info", "rmw_dds_common/ParticipantEntitiesInfo", LATCHED
    nodes = peer.new(graph[1], peer.new("rmw_dds_common/Gid", np.ones(24, np.uint8)), [])
    extrinsics(pose)
    child = start("run ros --ros --scene none --objects parts", RUST_LOG="fathom=error")
    teach, forget = client(peer, "/fathom/teach"), client(peer, "/fathom/forget")
    bgr, depth, pinhole = simulated
    frame = bgr[::8, ::8], depth[::8, ::8], [number / 8 for number in pinhole]
    answered(camera, frame, flat)

    def damaged(message, keep=8):
        cdr = bytearray(peer.store.serialize_cdr(message, message.__msgtype__))
        for _ in range(random.integers(1, 4)):
            at = random.integers(keep, min(len(cdr), 200) + 1)
            edge = int(random.choice([0, 1, 8193, 2**31 - 1, 2**32 - 1])).to_bytes(4, "little")
            real = np.float64(random.choice([np.nan, np.inf, 1e30, 1e-30, -1])).tobytes()
            new = [random.bytes(1), edge, real, b""][random.integers(4)]
            cdr[at : at + len(new) if new else None] = new
        return bytes(cdr)

    tell, refusals = peer.publisher(*graph), 0
    end = time.monotonic() + int(os.environ.get("FATHOM_FUZZ_SECONDS", "0"))
    for rounds in itertools.count(1):
        header = peer.header(next(STAMPS), "head")
        sound = [
            *((send, peer.info(header, frame[0], frame[2])) for send in camera.infos.values()),
            (extrinsics, pose),
            (tell, nodes),
            (camera.color, peer.image(header, frame[0], "bgr8")),
            (camera.depth, peer.image(header, frame[1], "16UC1")),
        ]
        for send, message in sound:
            send(damaged(message) if random.random() < 0.3 else message)
        # The first 20 bytes match the reply to its call.
        call, values = [(teach, {"box": [0, 0, 2, 2], "id": 1}), (forget, {})][rounds % 2]
        refusals += not call(lambda request: damaged(request, 20), label="cup", **values)[0]
        flat().clear()
        assert child.poll() is None
        if rounds >= 100 and time.monotonic() > end:
            break
    print(f"{rounds} rounds of six messages and a request; {refusals} requests refused")
    extrinsics(pose)
    answered(camera, frame, flat)
    assert refusals and "panicked" not in log()
