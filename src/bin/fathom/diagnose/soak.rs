//! Long runs on simulated frames: the pipeline's throughput, its memory, and its recovery from faults.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fathom::dataset::Dataset;
use fathom::frame::Frame;
use fathom::model::{ModelFile, ModelName};
use fathom::runtime::{HealthReport, Latency, Usage};
use fathom::source::camera::{CameraSettings, Fault, FaultKind};
use fathom::source::sim::{Kind, Sim};
use fathom::source::{self, Paced, Source, SourceOptions, Stop};
use fathom::{
    Classifier, Error, ErrorKind, Model, ModelOptions, Objects, Pipeline, Result, Task, Threads,
    Workers,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde::Serialize;

/// So many frames are rendered, and then played to and fro.
const LOOP: u64 = 60;
const RECOVERY_LIMIT: Duration = Duration::from_secs(2);
const GROWTH_LIMIT: f64 = 0.02;
/// Each simulated camera suffers this many faults, and up to the next many run side by side.
const FAULTS_A_CAMERA: usize = 10;
const CAMERAS: usize = 20;

/// Five objects under a swaying camera, rendered beforehand so that they cost only a copy.
struct Looped {
    frames: Vec<Frame>,
    indices: std::ops::Range<u64>,
}

impl Looped {
    fn new([width, height]: [usize; 2], count: u64, threads: Threads) -> Result<Self> {
        let mut sim = Sim::new(0).with_resolution(width, height)?;
        sim.objects_mut().truncate(5);
        Ok(Self {
            frames: (0..LOOP).map(|index| sim.render_on(threads, index).0).collect(),
            indices: 0..count,
        })
    }
}

impl Source for Looped {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        Ok(self.indices.next().map(|index| {
            let mut frame =
                self.frames[(index % (2 * LOOP - 2)).abs_diff(LOOP - 1) as usize].clone();
            frame.stamp_ns = index * 1_000_000_000 / 30;
            frame
        }))
    }
}

/// The built-in scene model, and objects taught from simulated views that are not in `sim`.
pub fn simulated_pipeline(
    embedding: &ModelName,
    options: &ModelOptions,
    task: Task,
) -> Result<Pipeline> {
    let scene = Classifier::new(Model::load("scene", options)?)?;
    let examples = Dataset::simulated(&Kind::ALL, 8, 1000, task.threads);
    let objects =
        Classifier::teach(Model::new(&ModelFile::named(embedding)?, options)?, &examples, task)?;
    Pipeline::new(Some(scene), Objects::Name(objects))
}

/// The whole pipeline's pace at one size.
#[derive(Clone, Debug, Serialize)]
pub struct Throughput {
    /// Results a second when frames never run out.
    pub flat_out_hz: f64,
    /// The same frames at 30 Hz.
    pub at_30_hz: HealthReport,
}

/// Times `frames` frames of `size` flat out, and again from a 30 Hz source.
pub fn throughput(
    pipeline: impl Fn() -> Result<Pipeline>,
    size: [usize; 2],
    frames: u64,
    threads: Threads,
) -> Result<Throughput> {
    let results = pipeline()?.run(Box::new(Looped::new(size, frames, threads)?));
    let start = Instant::now();
    results.into_iter().try_for_each(|result| result.map(drop))?;
    let flat_out_hz = (frames as f64 / start.elapsed().as_secs_f64()).round();

    let (pipeline, source) = (pipeline()?, Box::new(Looped::new(size, frames, threads)?));
    let mut results = pipeline.run(Box::new(Paced::new(source, Stop::default())?));
    results.try_for_each(|result| result.map(drop))?;
    Ok(Throughput { flat_out_hz, at_30_hz: results.health().report() })
}

/// What a process holds.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Holdings {
    /// Resident memory in KiB.
    pub memory_kib: u64,
    /// Open file descriptors.
    pub descriptors: usize,
    /// Child processes, dead or alive.
    pub children: usize,
}

impl Holdings {
    fn now() -> Result<Self> {
        let processes = std::fs::read_dir("/proc").map_err(Error::system("read /proc"))?;
        let parents = processes.flatten().filter_map(|e| Usage::status_field(&e.path(), "PPid:"));
        let children = parents.filter(|&parent| parent == u64::from(std::process::id())).count();
        let Usage { memory_kib, descriptors, .. } = Usage::now();
        Ok(Self { memory_kib, descriptors, children })
    }
}

/// How a long run went.
#[derive(Clone, Debug, Serialize)]
pub struct Soak {
    /// Whether nothing leaked, memory grew by 2% at most, and every recovery took 2 s at most.
    pub passed: bool,
    /// The results that came.
    pub results: u64,
    /// The faults that were injected.
    pub faults: usize,
    /// Those after which results came again.
    pub recovered: usize,
    /// The time from the end of each fault to the next result, in milliseconds.
    pub recovery_ms: Latency,
    /// Results whose stamp was not later than the one before, or not within 2 s of the clock.
    pub bad_stamps: usize,
    /// After the first fifth of the frames, or before the first fault.
    pub before: Holdings,
    /// At the end.
    pub after: Holdings,
}

/// Runs `frames` frames flat out. The rendered frames are not counted as the pipeline's memory.
pub fn soak_frames(pipeline: Pipeline, frames: u64, task: Task) -> Result<Soak> {
    let source = Looped::new([640, 480], frames, task.threads)?;
    let rendered_kib =
        source.frames.iter().map(|frame| 5 * frame.bounds().area() as u64 / 1024).sum();
    let holdings = || {
        Holdings::now()
            .map(|all| Holdings { memory_kib: all.memory_kib.saturating_sub(rendered_kib), ..all })
    };
    let (mut results, mut before) = (pipeline.run(Box::new(source)), Holdings::default());
    task.begin("soaking", frames as usize);
    for result in &mut results {
        if result?.index == frames / 5 {
            before = holdings()?;
        }
        task.step();
    }
    let after = holdings()?;
    let flat = after.memory_kib as f64 <= (1.0 + GROWTH_LIMIT) * before.memory_kib as f64;
    let passed = flat && after.descriptors <= before.descriptors;
    Ok(Soak {
        passed,
        results: frames,
        faults: 0,
        recovered: 0,
        recovery_ms: Latency::default(),
        bad_stamps: 0,
        before,
        after,
    })
}

/// Injects `count` faults of every kind in turn, with seeded times, into small simulated cameras.
pub fn soak_faults(camera: &CameraSettings, count: usize, seed: u64, task: Task) -> Result<Soak> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut plan = |faults: usize| -> Vec<Fault> {
        let (mut at_s, first) =
            (random.random_range(1.0..2.0), random.random_range(0..FaultKind::ALL.len()));
        let fault = |&kind| {
            let fault = Fault::new(kind, at_s, random.random_range(0.1..2.0));
            at_s += fault.for_s + random.random_range(2.1..2.4);
            fault
        };
        FaultKind::ALL.iter().cycle().skip(first).take(faults).map(fault).collect()
    };
    let each = count.div_ceil(CAMERAS).clamp(1, FAULTS_A_CAMERA);
    let plans: Vec<_> = (0..count).step_by(each).map(|done| plan(each.min(count - done))).collect();
    let (before, mut all) = (Holdings::now()?, Endured::default());
    task.begin("injecting faults", plans.len());
    for side_by_side in plans.chunks(CAMERAS) {
        let outcomes: Vec<_> = std::thread::scope(|scope| {
            let threads: Vec<_> =
                side_by_side.iter().map(|plan| scope.spawn(|| endure(camera, plan))).collect();
            threads.into_iter().map(|thread| thread.join().inspect(|_| task.step())).collect()
        });
        for outcome in outcomes {
            let endured = outcome
                .map_err(|_| Error::new(ErrorKind::Camera, "a fault made the pipeline panic"))??;
            all.recoveries.extend(endured.recoveries);
            (all.results, all.bad_stamps) =
                (all.results + endured.results, all.bad_stamps + endured.bad_stamps);
        }
    }
    let (after, Endured { results, bad_stamps, recoveries }) = (Holdings::now()?, all);
    let recovered =
        recoveries.len() == count && recoveries.iter().all(|&time| time <= RECOVERY_LIMIT);
    let passed = recovered
        && bad_stamps == 0
        && after.descriptors <= before.descriptors
        && after.children <= before.children;
    Ok(Soak {
        passed,
        results,
        faults: count,
        recovered: recoveries.len(),
        recovery_ms: Latency::of(recoveries),
        bad_stamps,
        before,
        after,
    })
}

#[derive(Default)]
struct Endured {
    results: u64,
    bad_stamps: usize,
    recoveries: Vec<Duration>,
}

/// Runs one camera through its faults. One that never recovers is stopped and comes up short.
fn endure(camera: &CameraSettings, plan: &[Fault]) -> Result<Endured> {
    let (mut options, start) = (SourceOptions::default(), Instant::now());
    options.camera = camera.clone();
    (options.camera.width, options.camera.height, options.camera.faults) = (96, 72, plan.into());
    let ends: Vec<_> = plan
        .iter()
        .map(|fault| start + Duration::from_secs_f64(fault.at_s + fault.for_s))
        .collect();
    let results = Pipeline::new(None, Objects::Find)?
        .with_workers(Workers::new(1)?)
        .run(source::open("realsense:sim", &options)?);
    let (stop, mut endured, mut last_ns) = (&options.stop, Endured::default(), 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            stop.sleep_until(*ends.last().unwrap_or(&start) + 5 * RECOVERY_LIMIT)
                .then(|| stop.request())
        });
        let mut frames = results.map(|result| result.map(|result| result.frame));
        let outcome = frames.try_for_each(|frame| {
            let frame: Arc<Frame> = frame?;
            let clock_ns = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let timely = clock_ns.abs_diff(frame.stamp_ns.into()) < RECOVERY_LIMIT.as_nanos();
            endured.bad_stamps += usize::from(
                !timely || frame.stamp_ns <= std::mem::replace(&mut last_ns, frame.stamp_ns),
            );
            endured.results += 1;
            let over = ends[endured.recoveries.len()..]
                .iter()
                .take_while(|&&end| frame.received > Some(end));
            endured.recoveries.extend(over.map(Instant::elapsed));
            if endured.recoveries.len() == ends.len() {
                stop.request();
            }
            Ok(())
        });
        stop.request();
        outcome
    })?;
    Ok(endured)
}
