//! Results and health as ROS 2 topics, and teaching as services.

mod diagnostics;
mod teaching;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use teaching::Teaching;

use super::{Output, messages};
use crate::runtime::{Health, Recognition, Teacher};
use crate::source::Stop;
use crate::wire::dds::{self, Node, Writer};
use crate::wire::messages::{Classification, Detection2DArray, Detection3DArray, DiagnosticArray};
use crate::{Error, Result};

/// Results that may wait for the sending thread. More are left out.
const QUEUE: usize = 32;
const DIAGNOSE_EVERY: Duration = Duration::from_secs(1);
const TEND_EVERY: Duration = Duration::from_millis(100);
/// How long the end of a run waits for subscribers to get its last results.
const LINGER: Duration = Duration::from_millis(500);

/// How to appear in ROS 2.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RosSettings {
    /// The node's full name. Its topics and services lie below it.
    pub name: String,
    /// The `frame_id` of results, in place of the source's.
    pub optical_frame: Option<String>,
}

impl Default for RosSettings {
    fn default() -> Self {
        Self { name: "/fathom".into(), optical_frame: None }
    }
}

type Messages = (Detection2DArray, Detection3DArray, Option<Classification>);

/// A ROS 2 node that publishes a run, until it is dropped. No subscriber can hold it up.
pub struct Ros {
    queue: Option<SyncSender<Messages>>,
    threads: Vec<JoinHandle<()>>,
    done: Stop,
    optical_frame: Option<String>,
}

impl Ros {
    /// Joins the domain that `ROS_DOMAIN_ID` names. With a `teacher`, it offers the services too.
    pub fn start(settings: &RosSettings, health: Health, teacher: Option<Teacher>) -> Result<Self> {
        let name = dds::full_name(&settings.name)?;
        let mut node = Node::join(&name)?;
        log::info!("publishing {name}/detections in {}", node.reach());
        let teaching = teacher.clone().map(|teacher| Teaching::offer(&mut node, &name, teacher));
        let teaching = teaching.transpose()?;
        let topics = Topics {
            flat: node.advertise::<Detection2DArray>(&format!("{name}/detections"))?,
            solid: node.advertise::<Detection3DArray>(&format!("{name}/detections_3d"))?,
            scene: node.advertise::<Classification>(&format!("{name}/scene"))?,
            diagnostics: node.advertise::<DiagnosticArray>("/diagnostics")?,
            node,
            name,
            health,
            teacher,
        };
        let (queue, results) = sync_channel(QUEUE);
        let (mut threads, done) =
            (vec![spawn("ros", move || topics.send(&results))?], Stop::default());
        if let Some(teaching) = teaching {
            let done = done.clone();
            threads.push(spawn("ros teaching", move || teaching.serve(&done))?);
        }
        let optical_frame = settings.optical_frame.clone();
        Ok(Self { queue: Some(queue), threads, done, optical_frame })
    }

    /// Hands a result over to be sent, and returns at once.
    pub fn publish(&self, result: &Recognition) {
        let mut header = messages::header(&result.frame);
        if let Some(name) = &self.optical_frame {
            header.frame_id.clone_from(name);
        }
        let all = (
            messages::detections_2d(result, &header),
            messages::detections_3d(result, &header),
            messages::scene(result, &header),
        );
        if self.queue.as_ref().is_some_and(|queue| queue.try_send(all).is_err()) {
            log::debug!("result {} is not published", result.index);
        }
    }
}

impl Output for Ros {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        self.publish(result);
        Ok(())
    }

    fn may_wait(&self) -> bool {
        false
    }
}

impl Drop for Ros {
    fn drop(&mut self) {
        self.queue = None;
        self.done.request();
        for thread in self.threads.drain(..) {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let thread = std::thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(Error::system("start a thread"))
}

struct Topics {
    flat: Writer,
    solid: Writer,
    scene: Writer,
    diagnostics: Writer,
    node: Node,
    name: String,
    health: Health,
    teacher: Option<Teacher>,
}

impl Topics {
    fn diagnose(&self) {
        let warnings = self.teacher.as_ref().map(Teacher::problems).unwrap_or_default();
        self.diagnostics.send(&diagnostics::message(&self.name, &self.health.report(), &warnings));
    }

    fn send(mut self, results: &Receiver<Messages>) {
        let (mut diagnosed, mut blocked) = (Instant::now(), false);
        loop {
            match results.recv_timeout(TEND_EVERY) {
                Ok((flat, solid, scene)) => {
                    let sent = self.flat.send(&flat)
                        & self.solid.send(&solid)
                        & scene.is_none_or(|scene| self.scene.send(&scene));
                    if !std::mem::replace(&mut blocked, !sent) && !sent {
                        log::warn!("a reliable subscriber takes nothing, so results are left out");
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.node.tend();
            if diagnosed.elapsed() >= DIAGNOSE_EVERY {
                diagnosed = Instant::now();
                self.diagnose();
            }
        }
        self.diagnose();
        let deadline = Instant::now() + LINGER;
        for writer in [&self.flat, &self.solid, &self.scene, &self.diagnostics] {
            writer.flush(deadline.saturating_duration_since(Instant::now()));
        }
    }
}
