//! Recording and replaying.

use std::path::Path;
use std::process::Command;

use fathom::Frame;
use fathom::frame::{Calibration, DepthScale};
use fathom::output::Recorder;
use fathom::source::sim::Sim;

use crate::support::{Place, start};

/// A recording's frames, less the name of their optical frame, which recording adds.
pub fn frames(path: &Path) -> Vec<Frame> {
    let mut source = fathom::source::open(path.to_str().unwrap(), &Default::default()).unwrap();
    let unnamed = |mut frame: Frame| {
        frame.optical_frame = None;
        frame
    };
    std::iter::from_fn(|| source.next_frame().unwrap()).map(unnamed).collect()
}

fn record(path: &Path, frames: &[Frame]) {
    let mut recorder = Recorder::create(path).unwrap();
    frames.iter().for_each(|frame| recorder.add_frame(frame.clone().into()));
    assert_eq!(recorder.finish().unwrap(), frames.len() as u64);
}

fn small_frames(count: u64) -> Vec<Frame> {
    let sim = Sim::new(1).with_resolution(160, 120).unwrap();
    (0..count).map(|index| sim.render(index).0).collect()
}

#[test]
fn a_recording_is_lossless_in_any_unit_and_with_no_calibration() {
    let (place, mut originals) = (Place::new(), small_frames(3));
    let calibrated = originals[0].calibration;
    let fine = Calibration { depth_scale: DepthScale::new(10_000.0).ok(), ..calibrated };
    for (name, calibration) in
        [("mm", calibrated), ("fine", fine), ("none", Calibration::default())]
    {
        originals.iter_mut().for_each(|frame| frame.calibration = calibration);
        let path = place.path(&format!("{name}.mcap"));
        record(&path, &originals);
        assert!(frames(&path) == originals, "{name}");
    }
    place.refuses("record sim --frames 1 -o mm.mcap", 1, &["mm.mcap", "exists already"]);
    assert_eq!(place.json("inspect mm.mcap")[0]["frames"], 3);
}

#[test]
fn a_replay_gives_the_recorded_results_at_any_thread_count() {
    let place = Place::new();
    let live = place.json("run sim --frames 40 --objects sim --record walk.mcap --threads 2");
    for threads in [1, 2, 4] {
        assert!(live == place.json(&format!("run walk.mcap --objects sim --threads {threads}")));
    }
}

#[test]
fn a_cut_or_damaged_recording_gives_only_true_frames_and_says_so() {
    let (place, originals) = (Place::new(), small_frames(130));
    record(&place.path("whole.mcap"), &originals);
    let mut bytes = place.read("whole.mcap");
    place.write("cut.mcap", &bytes[..bytes.len() * 3 / 4]);
    let at = bytes.len() * 3 / 4;
    bytes[at] ^= 0x10;
    place.write("damaged.mcap", &bytes);
    for name in ["cut.mcap", "damaged.mcap"] {
        let before = frames(&place.path(name));
        assert!((40..130).contains(&before.len()) && originals.starts_with(&before), "{name}");
        assert!(place.run(&format!("run {name} --scene none")).1.contains("cut short or damaged"));
    }
    place.write("stub.mcap", &bytes[..60]);
    place.refuses("run stub.mcap", 1, &["stub.mcap", "before its first frame"]);
    place.write("text.bag", "not a bag");
    place.refuses("run text.bag", 1, &["text.bag", "not a ROS 1 bag"]);
}

#[test]
fn a_kill_keeps_what_was_flushed() {
    let place = Place::new();
    place.write("small.toml", "[camera]\nwidth = 96\nheight = 72");
    let line = "run realsense:sim --config small.toml --scene none --record killed.mcap";
    let (mut child, mut lines) = start(&mut place.command(line));
    let first = lines.next().unwrap()["stamp_ns"].clone();
    // Far less than a chunk is recorded, so only the timed flush can have put it on the disk.
    lines.by_ref().take(150).for_each(drop);
    child.kill().unwrap();
    child.wait().unwrap();
    assert_eq!(first, frames(&place.path("killed.mcap"))[0].stamp_ns);
}

#[test]
fn recognition_goes_on_when_the_disk_is_full() {
    let place = Place::new();
    let mut limited = Command::new("bash");
    let script =
        "ulimit -f 6000; exec \"$0\" run sim --frames 40 --scene none --json --record \"$1\"";
    let output = limited
        .args(["-c", script, env!("CARGO_BIN_EXE_fathom")])
        .arg(place.path("full.mcap"))
        .output()
        .unwrap();
    assert_eq!(
        (String::from_utf8_lossy(&output.stdout).lines().count(), output.status.code()),
        (40, Some(1))
    );
    assert!(String::from_utf8_lossy(&output.stderr).contains("recording stopped early"));
    assert!((1..40).contains(&frames(&place.path("full.mcap")).len()));
}

#[test]
fn a_paced_source_drops_and_counts_what_its_reader_misses() {
    let (place, mut options) = (Place::new(), fathom::source::SourceOptions::default());
    let originals = small_frames(6);
    record(&place.path("short.mcap"), &originals);
    options.realtime = true;
    let mut source =
        fathom::source::open(place.path("short.mcap").to_str().unwrap(), &options).unwrap();
    let vitals = source.vitals().unwrap();
    let count =
        |counter: &std::sync::atomic::AtomicU64| counter.load(std::sync::atomic::Ordering::Relaxed);
    while count(&vitals.dropped) < 5 {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let taken: Vec<_> = std::iter::from_fn(|| source.next_frame().unwrap()).collect();
    assert!(taken.iter().all(|frame| frame.stamp_ns == originals[5].stamp_ns));
    assert_eq!(count(&vitals.dropped) + taken.len() as u64, 6);
}

#[test]
fn logged_times_rise_while_stamps_repeat_or_go_back() {
    let (place, mut originals) = (Place::new(), small_frames(8));
    for (frame, stamp_ms) in originals.iter_mut().zip([0, 0, 0, 900, 933, 100, 133, 133]) {
        frame.stamp_ns = stamp_ms * 1_000_000;
    }
    record(&place.path("reset.mcap"), &originals);
    let bytes = place.read("reset.mcap");
    let messages = mcap::MessageStream::new(&bytes).unwrap().map(Result::unwrap);
    let colors = messages.filter(|message| message.channel.topic == "/camera/color/image_raw");
    assert!(colors.map(|message| message.log_time).is_sorted_by(|a, b| a < b));
    assert!(frames(&place.path("reset.mcap")) == originals);
}

#[test]
fn a_recording_that_cannot_be_made_stops_a_live_run() {
    let place = Place::new();
    let run = |file| place.command(&format!("run realsense:sim --scene none --record {file}"));
    crate::support::refused(&mut run("walk"), 2, &["must end in .mcap"]);
    let ended = run("/proc/walk.mcap").output().unwrap();
    assert!(
        !ended.status.success() && String::from_utf8_lossy(&ended.stderr).contains("walk.mcap")
    );
}
