//! Nothing that a frame does not need can hold it up, at any number of threads.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Place, labels, start};
use crate::viewer::Served;

const THREADS: [u16; 3] = [1, 2, 4];

/// Waits for `is_done`. The limit only keeps a hang from lasting for ever.
fn until(mut is_done: impl FnMut() -> bool) {
    let mut tries = (0..12_000).inspect(|_| std::thread::sleep(Duration::from_millis(20)));
    assert!(tries.any(|_| is_done()));
}

fn health(place: &Place) -> Value {
    let bytes = std::fs::read(place.path("health.json")).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// Starts a run whose standard output and error are one pipe that is already full.
fn stalled(place: &Place, line: &str) -> (Child, std::io::PipeReader) {
    let (reader, mut writer) = std::io::pipe().unwrap();
    rustix::io::ioctl_fionbio(&writer, true).unwrap();
    while writer.write(b"\n").is_ok() {}
    rustix::io::ioctl_fionbio(&writer, false).unwrap();
    let mut command = place.command(&format!("{line} --scene none --json --health health.json"));
    command.stdin(Stdio::null()).stderr(writer.try_clone().unwrap()).stdout(writer);
    (command.spawn().unwrap(), reader)
}

fn terminate(mut run: Child) {
    let id = rustix::process::Pid::from_child(&run);
    rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
    until(|| run.try_wait().unwrap().is_some());
    assert!(run.wait().unwrap().success());
}

#[test]
fn a_stalled_reader_stops_neither_a_live_run_nor_its_end() {
    for threads in THREADS {
        let place = Place::new();
        place.write("small.toml", "[camera]\nwidth = 96\nheight = 72\nfps = 200");
        let (run, _unread) =
            stalled(&place, &format!("run realsense:sim --config small.toml --threads {threads}"));
        until(|| health(&place)["lost_lines"].as_u64() > Some(0));
        assert!(health(&place)["results"].as_u64() > Some(256));
        terminate(run);
    }
}

#[test]
fn a_replay_waits_for_its_reader_and_can_still_be_stopped() {
    let place = Place::new();
    let mut recorder = fathom::output::Recorder::create(&place.path("walk.mcap")).unwrap();
    let sim = fathom::source::sim::Sim::new(1).with_resolution(64, 48).unwrap();
    (0..400).for_each(|index| recorder.add_frame(sim.render(index).0.into()));
    recorder.finish().unwrap();
    for (threads, is_read) in THREADS.into_iter().flat_map(|n| [(n, true), (n, false)]) {
        let (run, reader) = stalled(&place, &format!("run walk.mcap --threads {threads}"));
        until(|| health(&place)["results"].as_u64() > Some(256));
        assert!(health(&place)["results"].as_u64() < Some(400));
        if is_read {
            let lines = BufReader::new(&reader).lines().map(Result::unwrap);
            let results = lines.filter_map(|line| serde_json::from_str::<Value>(&line).ok());
            assert!(results.map(|result| result["frame"].as_u64().unwrap()).eq(0..400));
            assert!(run.wait_with_output().unwrap().status.success());
        } else {
            terminate(run);
        }
        std::fs::remove_file(place.path("health.json")).unwrap();
    }
}

#[test]
fn a_live_run_is_taught_and_previewed_and_refreshes_its_labels() {
    for threads in THREADS {
        let place = Place::new();
        let line = format!("run realsense:sim --scene none --objects parts --threads {threads}");
        let served = Served::new(&place, &line);
        let id = served.result(|result| !labels(result).is_empty())["objects"][0]["id"].clone();
        let mut views = 0;
        while views < 2 {
            let lesson = json!({"label": "part", "id": id, "seconds": 3});
            views = served.json("POST /teach", lesson)["views"].as_u64().unwrap();
        }
        assert_eq!(served.ask("GET /preview?label=part&view=1", &[], "").0, 200);
        served.result(|result| labels(result).contains(&Some("part")));
    }
}

#[test]
fn a_replay_with_refreshes_is_the_same_and_starts_no_pool_but_its_own() {
    const GLOBAL_POOL: usize = 64;
    let place = Place::new();
    place.save_examples("parts", &fathom::source::sim::Kind::ALL[..3], 3, 1);
    let lines = THREADS.map(|threads| {
        let mut command = place.command(&format!("run sim --objects parts --threads {threads}"));
        let (mut run, lines) = start(command.env("RAYON_NUM_THREADS", GLOBAL_POOL.to_string()));
        let mut lines = lines.map(|line| (line["scene"].clone(), line["objects"].clone()));
        let first = Vec::from_iter(lines.by_ref().take(60));
        let running = std::fs::read_dir(format!("/proc/{}/task", run.id())).unwrap().count();
        assert!((usize::from(threads)..GLOBAL_POOL).contains(&running), "{running}");
        run.kill().and_then(|()| run.wait()).unwrap();
        first
    });
    assert!(lines.iter().all(|own| *own == lines[0]));
    // Two seconds on, the scene's label is younger than the run, so it has been refreshed.
    assert!((1..1000).contains(&lines[0][59].0["label_age_ms"].as_u64().unwrap()));
}
