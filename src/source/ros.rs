//! A camera that a ROS 2 driver owns, read from realsense-ros's topics.

mod choice;
mod subscription;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Source;
use super::live::{GLANCE, Live, Mailbox, Stop, Vitals};
use super::raw::Developer;
use super::streams::topics::{Role, Stream};
use super::streams::{Pair, Streams};
use crate::frame::{Calibration, Frame};
use crate::wire::dds::{self, Delivery, Node, Offer};
use crate::wire::{Packet, Problem};
use crate::{Error, Result};
use subscription::Subscription;

/// How often the offered topics are looked over.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long the topics must stay the same before a camera is chosen from them.
const SETTLE: Duration = Duration::from_millis(300);
/// How long frames may fail to come before it is a problem, and an image may wait for the rest of
/// its frame.
const PATIENCE: Duration = Duration::from_secs(2);
const ADVICE: &str = "try `sysctl net.core.rmem_max=8388608`, and start again";

/// A live source. It waits for a driver that is absent, and follows one that starts again.
pub(super) struct Subscriber {
    live: Live<Pair>,
    developer: Developer,
}

impl Subscriber {
    /// Reads the one camera in or below `namespace`.
    pub fn open(namespace: &str, calibration: Calibration, stop: Stop) -> Result<Self> {
        let namespace = match namespace.trim_matches('/') {
            "" => String::new(),
            name => dds::full_name(name)?,
        };
        let node = Node::join(&format!("fathom_source_{}", std::process::id()))?;
        let live = Live::start(stop, move |mailbox| Listener::new(node, namespace).run(mailbox))?;
        Ok(Self { live, developer: Developer::new(calibration) })
    }
}

impl Source for Subscriber {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let vitals = self.live.vitals();
        while let Some((pair, received)) = self.live.take()? {
            match pair.develop(&mut self.developer) {
                Ok(mut frame) => {
                    vitals.set_unusable(None);
                    frame.received = Some(received);
                    return Ok(Some(frame));
                }
                Err(problem) => {
                    vitals.dropped.fetch_add(1, Relaxed);
                    vitals.set_unusable(Some(format!("a frame cannot be used: {problem}")));
                }
            }
        }
        Ok(None)
    }

    fn vitals(&self) -> Option<Arc<Vitals>> {
        Some(self.live.vitals())
    }
}

struct Listener {
    subscriptions: Vec<Subscription>,
    node: Node,
    namespace: String,
    streams: Streams,
    started: Instant,
    /// The names of the topics to read, or why there are none, and since when.
    wanted: (Result<Vec<String>, Problem>, Instant),
    last_frame: Instant,
    /// What was wrong with a message since the last frame.
    bad_message: Option<Problem>,
    advised: bool,
}

impl Listener {
    fn new(node: Node, namespace: String) -> Self {
        let now = Instant::now();
        Self {
            subscriptions: Vec::new(),
            node,
            namespace,
            streams: Streams::default(),
            started: now,
            wanted: (Ok(Vec::new()), now),
            last_frame: now,
            bad_message: None,
            advised: false,
        }
    }

    fn run(mut self, mailbox: &Mailbox<Pair>) -> Result<()> {
        let mut next_look = Instant::now();
        while !mailbox.closed.is_requested() {
            if Instant::now() >= next_look {
                next_look = Instant::now() + LOOK_EVERY;
                self.follow_offers()?;
                self.node.tend();
                if self.last_frame.elapsed() > PATIENCE {
                    mailbox.vitals.trouble(self.why_no_frames());
                }
            }
            if !self.receive(mailbox) {
                std::thread::park_timeout(GLANCE);
            }
        }
        Ok(())
    }

    /// Takes a message of each topic, posts the frames that they complete, and says if any came.
    fn receive(&mut self, mailbox: &Mailbox<Pair>) -> bool {
        let (mut busy, mut announced, mut lost) = (false, false, 0);
        for subscription in &mut self.subscriptions {
            let Some((sample, lost_before)) = subscription.take() else { continue };
            busy = true;
            announced |= subscription.role == Some(Role::Lens(Stream::Color));
            if subscription.role == Some(Role::Image(Stream::Color)) {
                lost += lost_before;
            }
            let logged_ns = self.started.elapsed().saturating_sub(sample.age).as_nanos() as u64;
            let topic = subscription.topic.clone();
            let bytes = sample.cdr.map_err(|problem| format!("{}: {problem}", topic.name));
            let pushed =
                bytes.and_then(|bytes| self.streams.push(Packet { topic, logged_ns, bytes }));
            self.bad_message = pushed.err().or(self.bad_message.take());
        }
        if announced {
            self.subscriptions.iter_mut().for_each(Subscription::expect);
        }
        lost += std::mem::take(&mut self.streams.unpaired);
        mailbox.vitals.received.fetch_add(lost, Relaxed);
        mailbox.vitals.dropped.fetch_add(lost, Relaxed);
        loop {
            let at = |logged_ns| self.started + Duration::from_nanos(logged_ns);
            let waiting = self.streams.waiting_since_ns().map(at);
            match self.streams.next(waiting.is_some_and(|since| since.elapsed() > PATIENCE)) {
                Ok(Some(pair)) => {
                    (self.last_frame, self.bad_message) = (Instant::now(), None);
                    let received = at(pair.color.logged_ns);
                    mailbox.post(pair, received);
                }
                Ok(None) => return busy,
                Err(problem) => self.bad_message = Some(format!("{}: {problem}", self.namespace)),
            }
        }
    }

    /// Keeps the subscriptions in step with what is published.
    fn follow_offers(&mut self) -> Result<()> {
        let offers = self.node.offers();
        let cameras = choice::cameras(&offers, &self.namespace);
        let chosen = match cameras[..] {
            [camera] => choice::topics(&offers, camera),
            [] => Err(format!(
                "nothing publishes {}/…/color/image_raw in {}",
                self.namespace,
                self.node.reach()
            )),
            _ => {
                Err(format!("there are several cameras; name one: ros:{}", cameras.join(", ros:")))
            }
        };
        let name = |offer: &&Offer| offer.topic.name.clone();
        let names = chosen.as_ref().map(|offers| offers.iter().map(name).collect());
        let names = names.map_err(Clone::clone);
        if names != self.wanted.0 {
            self.wanted = (names, Instant::now());
        }
        if self.wanted.1.elapsed() < SETTLE {
            return Ok(());
        }
        match (chosen, &cameras[..]) {
            (Ok(chosen), [camera]) => {
                // Another camera that starts later does not take its place.
                self.namespace = (*camera).into();
                self.subscribe(&chosen)
            }
            (Err(problem), [_, _, ..]) => Err(Error::Ros { problem }),
            _ => self.subscribe(&[]),
        }
    }

    fn subscribe(&mut self, chosen: &[&Offer]) -> Result<()> {
        let names = self.subscriptions.iter().map(|subscription| &subscription.topic.name);
        if !names.eq(chosen.iter().map(|offer| &offer.topic.name)) {
            self.subscriptions.drain(..).for_each(|old| self.node.unsubscribe(old.reader));
            self.streams = Streams::default();
            for offer in chosen {
                let subscription =
                    Subscription::new(&mut self.node, offer, choice::delivery(offer))?;
                if subscription.is_image() {
                    log::info!("reading {} in {}", offer.topic.name, self.node.reach());
                }
                self.subscriptions.push(subscription);
                (self.last_frame, self.bad_message) = (Instant::now(), None);
            }
        }
        for (place, offer) in chosen.iter().enumerate() {
            let old = &self.subscriptions[place];
            let Some(delivery) = old.renewal(offer.delivery) else { continue };
            if (old.delivery, delivery) == (Delivery::Sensor, Delivery::Reliable) {
                log::warn!("{} loses images, so it is now read reliably; {ADVICE}", old.topic.name);
            } else if old.delivery == delivery && !std::mem::replace(&mut self.advised, true) {
                log::warn!("{} loses many images; {ADVICE}", old.topic.name);
            }
            self.node.unsubscribe(self.subscriptions.remove(place).reader);
            self.subscriptions.insert(place, Subscription::new(&mut self.node, offer, delivery)?);
        }
        Ok(())
    }

    fn why_no_frames(&self) -> Problem {
        let mut images = self.subscriptions.iter().filter(|subscription| subscription.is_image());
        match (&self.wanted.0, &self.bad_message, images.find(|image| image.is_silent())) {
            (Err(problem), ..) | (_, Some(problem), _) => problem.clone(),
            (.., Some(silent)) => format!(
                "no whole image comes on {}; if it is being sent, {ADVICE}",
                silent.topic.name
            ),
            _ => format!("{}: no colour image has a depth image near its time", self.namespace),
        }
    }
}
