//! A camera that a ROS 2 driver owns, read from its topics.

mod subscription;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use subscription::Subscription;

use super::live::{Live, Mailbox, POLL_EVERY, Vitals};
use super::streams::{Decoder, Pair, Reading, Role, Streams};
use super::{Source, SourceOptions};
use crate::error::Hint;
use crate::frame::Frame;
use crate::wire::Packet;
use crate::wire::dds::{self, Delivery, Node, Offer};
use crate::{Error, Result};

/// How often the offered topics are looked over.
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// How long the topics must stay the same before a camera is chosen from them.
const SETTLE: Duration = Duration::from_millis(300);
/// How long frames may fail to come before it is a problem, and the first may wait for calibration.
const PATIENCE: Duration = Duration::from_secs(2);
const ADVICE: &str = "try `sysctl net.core.rmem_max=8388608`, and start again";

/// A live source. It waits for a driver that is absent, and follows one that starts again.
pub(super) struct Subscriber {
    live: Live<Pair>,
    decoder: Decoder,
    /// Whether a frame has had all of its calibration.
    was_calibrated: bool,
}

impl Subscriber {
    /// Reads the one camera in or below `namespace`.
    pub fn open(namespace: &str, options: &SourceOptions) -> Result<Self> {
        let namespace = match namespace.trim_matches('/') {
            "" => String::new(),
            name => dds::full_name(name)?,
        };
        let node = Node::join(&format!("fathom_source_{}", std::process::id()))?;
        let streams = Streams::new(options.topics.clone());
        let listen = move |mailbox: &_| Listener::new(node, namespace, streams).run(mailbox);
        Ok(Self {
            live: Live::start(options.stop.clone(), listen)?,
            decoder: Decoder::new(options),
            was_calibrated: false,
        })
    }
}

impl Source for Subscriber {
    fn next_frame(&mut self) -> Result<Option<Frame>> {
        let vitals = self.live.vitals();
        while let Some((pair, received)) = self.live.take()? {
            let frame = self.decoder.frame(&pair).and_then(|frame| {
                let is_calibrated = frame.camera("reading it").is_ok();
                self.was_calibrated |= is_calibrated;
                let is_usable = is_calibrated || !self.was_calibrated;
                is_usable.then_some(frame).ok_or("whose camera_info no longer fits them".into())
            });
            match frame {
                Ok(mut frame) => {
                    vitals.set_unusable(None);
                    frame.received = Some(received);
                    return Ok(Some(frame));
                }
                Err(reason) => {
                    vitals.dropped.fetch_add(1, Relaxed);
                    vitals.set_unusable(Some(format!("dropping colour images {reason}")));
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
    /// The names of the topics to read, and since when.
    wanted: (Vec<String>, Instant),
    /// The chosen colour topic.
    color: Option<String>,
    /// When its first image came.
    first_image: Option<Instant>,
    last_frame: Instant,
    /// Why a message or an image was of no use, since the last frame.
    last_problem: Option<String>,
    advised: bool,
}

impl Listener {
    fn new(node: Node, namespace: String, streams: Streams) -> Self {
        let now = Instant::now();
        Self {
            subscriptions: Vec::new(),
            node,
            namespace,
            streams,
            started: now,
            wanted: (Vec::new(), now),
            color: None,
            first_image: None,
            last_frame: now,
            last_problem: None,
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
                std::thread::park_timeout(POLL_EVERY);
            }
        }
        Ok(())
    }

    /// Takes a message of each topic, posts the frames that they complete, and says if any came.
    fn receive(&mut self, mailbox: &Mailbox<Pair>) -> bool {
        let (mut packets, mut lost, now) = (Vec::new(), 0, self.started.elapsed());
        let (mut busy, mut announced) = (false, false);
        for subscription in &mut self.subscriptions {
            let Some((sample, lost_before)) = subscription.take() else { continue };
            let topic = subscription.topic.clone();
            busy = true;
            announced |= subscription.role == Some(Role::CameraInfo);
            if self.color.as_ref() == Some(&topic.name) {
                lost += lost_before;
                self.first_image.get_or_insert_with(Instant::now);
            }
            let logged_ns = self.started.elapsed().saturating_sub(sample.age).as_nanos() as u64;
            match sample.cdr {
                Ok(bytes) => packets.push(Packet { topic, logged_ns, bytes }),
                Err(problem) => self.last_problem = Some(format!("{}: {problem}", topic.name)),
            }
        }
        packets.sort_by_key(|packet| packet.logged_ns);
        for packet in &packets {
            self.last_problem = self
                .streams
                .push(packet)
                .err()
                .map(|why| why.to_string())
                .or(self.last_problem.take());
        }
        if announced {
            self.subscriptions.iter_mut().for_each(Subscription::expect);
        }
        // While messages are coming, more of the same age may lie behind them.
        let heard_to = packets.first().map_or(now.as_nanos() as u64, |packet| packet.logged_ns);
        let has_waited = self.first_image.is_some_and(|first| first.elapsed() > PATIENCE);
        if has_waited || self.is_calibrated() {
            while let Some(fate) = self.streams.next(Reading::Live(heard_to)) {
                match fate {
                    Ok(pair) => {
                        (self.last_frame, self.last_problem) = (Instant::now(), None);
                        let received = self.started + Duration::from_nanos(pair.logged_ns());
                        mailbox.post(pair, received);
                    }
                    Err(reason) => {
                        lost += 1;
                        self.last_problem.get_or_insert(format!("dropping colour images {reason}"));
                    }
                }
            }
        }
        mailbox.vitals.received.fetch_add(lost, Relaxed);
        mailbox.vitals.dropped.fetch_add(lost, Relaxed);
        busy
    }

    /// Whether all the calibration has come, with the `/tf_static` that overrules extrinsics.
    fn is_calibrated(&self) -> bool {
        let is_awaited = |own: &Subscription| {
            own.delivery == Delivery::Latched && !own.has_spoken() && self.streams.needs(&own.topic)
        };
        self.streams.is_calibrated() && !self.subscriptions.iter().any(is_awaited)
    }

    /// Keeps the subscriptions in step with what is published.
    fn follow_offers(&mut self) -> Result<()> {
        let mut offers = self.node.offers();
        offers.sort_by_key(|offer| (offer.topic.name.clone(), offer.delivery != Delivery::Latched));
        offers.dedup_by(|a, b| a.topic.name == b.topic.name);
        let images = || self.subscriptions.iter().filter(|own| own.is_image());
        if images().any(|image| !image.is_silent() && image.has_spoken()) {
            let silent = images().filter(|image| image.is_silent());
            silent.for_each(|image| self.streams.give_up_on(&image.topic.name));
        }
        let topics: Vec<_> = offers.iter().map(|offer| &offer.topic).collect();
        let cameras = self.streams.cameras(&topics, &self.namespace);
        let camera = cameras.first().filter(|_| cameras.len() == 1);
        if self.streams.read(camera.cloned()) {
            self.color = camera.map(|camera| camera.carriers[0].name.clone());
            (self.first_image, self.last_problem) = (None, None);
        }
        offers.retain(|offer| cameras.len() < 2 && self.streams.needs(&offer.topic));
        let names = offers.iter().map(|offer| offer.topic.name.clone());
        let names: Vec<_> = names.chain(cameras.iter().map(|own| own.camera.clone())).collect();
        if names != self.wanted.0 {
            self.wanted = (names, Instant::now());
        }
        if self.wanted.1.elapsed() < SETTLE {
            return Ok(());
        } else if cameras.len() > 1 {
            let names: Vec<_> = cameras.iter().map(|own| format!("ros:{}", own.camera)).collect();
            let hint = format!(
                "name one ({}), or pass `topics.color` and `topics.depth`",
                names.join(", ")
            );
            let problem = "there are several cameras".hint(hint);
            return Err(Error::ros(problem));
        }
        if let Some(camera) = camera.filter(|own| own.camera.starts_with(&self.namespace)) {
            // Another camera that starts later does not take its place.
            self.namespace.clone_from(&camera.camera);
        }
        self.subscribe(&offers)
    }

    fn subscribe(&mut self, wanted: &[Offer]) -> Result<()> {
        let mut old = std::mem::take(&mut self.subscriptions);
        for offer in wanted {
            let kept = old.extract_if(.., |own| own.topic.name == offer.topic.name).next();
            let delivery = match kept.map(|kept| (kept.renewal(offer.delivery), kept)) {
                Some((None, kept)) => {
                    self.subscriptions.push(kept);
                    continue;
                }
                Some((Some(delivery), old)) => {
                    let name = &old.topic.name;
                    if (old.delivery, delivery) == (Delivery::Sensor, Delivery::Reliable) {
                        log::warn!("{name} loses images, so it is now read reliably; {ADVICE}");
                    } else if old.delivery == delivery
                        && !std::mem::replace(&mut self.advised, true)
                    {
                        log::warn!("{name} loses many images; {ADVICE}");
                    }
                    self.node.unsubscribe(old.reader);
                    delivery
                }
                None if Role::of(&offer.topic).is_some_and(Role::has_pixels) => {
                    log::info!("reading {} in {}", offer.topic.name, self.node.reach());
                    self.last_frame = Instant::now();
                    Delivery::Sensor
                }
                // Calibration may be sent once, and kept.
                None if offer.delivery == Delivery::Latched => Delivery::Latched,
                None => Delivery::Sensor,
            };
            self.subscriptions.push(Subscription::new(&mut self.node, offer, delivery)?);
        }
        old.into_iter().for_each(|old| self.node.unsubscribe(old.reader));
        Ok(())
    }

    fn why_no_frames(&self) -> String {
        let Self { namespace, node, streams, .. } = self;
        let silent = self.subscriptions.iter().find(|own| own.is_image() && own.is_silent());
        let is_unpaired = |problem: &&String| problem.starts_with("dropping") && silent.is_some();
        match (&self.color, self.last_problem.as_ref().filter(|p| !is_unpaired(p)), silent) {
            (None, ..) => format!(
                "nothing publishes colour and depth below {namespace}/ in {}: {}",
                node.reach(),
                streams.what_is_missing()
            ),
            (_, Some(problem), _) => problem.clone(),
            (.., Some(silent)) => format!(
                "no whole image comes on {}; if it is being sent, {ADVICE}",
                silent.topic.name
            ),
            _ => format!("{namespace}: no colour image has a depth image near its time"),
        }
    }
}
