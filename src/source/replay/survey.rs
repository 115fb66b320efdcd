//! A first look into a recording, which chooses its topics and the order to read them in.

use std::collections::HashMap;
use std::path::Path;

use crate::error::{Hint, Problem};
use crate::source::streams::{Certainty, Chosen, Role, Streams};
use crate::wire::{Packet, Recording, Topic};
use crate::{Error, Result};

/// A recorder subscribes to one topic after another. After this many frames, it has all that would
/// serve better...
const FRAMES_TO_SETTLE: u64 = 30;
/// ...and after this many, any calibration that it will ever have.
const FRAMES_TO_GIVE_UP: u64 = 300;
/// So many images of one stream before the other's first may be a file written topic by topic.
const FRAMES_APART: u64 = 2;

/// How far a topic has got: its number of images, and its first and last times.
#[derive(Clone, Copy, Default)]
struct Span {
    images: u64,
    logged_ns: [u64; 2],
    stamp_ns: [u64; 2],
}

/// The messages of the chosen topics, and all calibration, in the order in which they happened.
pub(super) struct Playlist {
    chosen: Chosen,
    /// One reader for everything, or one for colour and calibration and one for depth.
    readers: Vec<Reader>,
    /// Whether the logged times are only those of writing the file.
    by_stamp: bool,
}

struct Reader {
    recording: Recording,
    ahead: Option<Packet>,
    images: u64,
}

pub(super) fn damaged(path: &Path, why: &dyn std::fmt::Display) -> Error {
    Error::input(
        path,
        format!("cut short or damaged before its first frame ({why})").hint("copy it again"),
    )
}

/// Lets `streams` learn the topics and the calibration, and sets it to read the first camera.
pub(super) fn survey(path: &Path, streams: &mut Streams) -> Result<Playlist> {
    let (mut recording, mut spans) = (Recording::open(path)?, HashMap::<String, Span>::new());
    // The spans of the topics that had spoken, when each new one did.
    let mut before = HashMap::new();
    let (mut choice, mut bad_message) = (None, None);
    while let Some(packet) = recording.next(&|topic| Role::of(topic).is_some()) {
        let (name, logged_ns) = (&packet.topic.name, packet.logged_ns);
        let is_news = !spans.contains_key(name);
        if is_news && spans.len() >= Streams::MAX_TOPICS {
            continue;
        }
        let stamp_ns = streams.push(&packet).map_err(|why| bad_message = Some(why)).ok().flatten();
        if is_news && stamp_ns.is_some() {
            before.insert(name.clone(), spans.clone());
        }
        let span = spans.entry(name.clone()).or_default();
        if let Some(stamp_ns) = stamp_ns {
            let firsts = if span.images == 0 {
                (logged_ns, stamp_ns)
            } else {
                (span.logged_ns[0], span.stamp_ns[0])
            };
            *span = Span {
                images: span.images + 1,
                logged_ns: [firsts.0, logged_ns],
                stamp_ns: [firsts.1, stamp_ns],
            };
        }
        // Choosing weighs every pair of topics, so it is done ever more seldom.
        if is_news || span.images.is_power_of_two() {
            choice = streams.first_camera();
        }
        let Some((chosen, certainty)) = &choice else { continue };
        let frames =
            chosen.carriers.iter().map(|topic| spans[&topic.name].images).min().unwrap_or(0);
        let enough = match certainty {
            Certainty::Best => 0,
            Certainty::Usable => FRAMES_TO_SETTLE,
            _ if order(chosen, &spans, &before).is_some() => u64::MAX,
            _ => FRAMES_TO_GIVE_UP,
        };
        if frames >= enough {
            break;
        }
    }
    let usable = streams.first_camera().filter(|(_, certainty)| *certainty > Certainty::Unusable);
    let Some((chosen, _)) = usable else {
        let unreadable = recording.damage().or(bad_message.as_ref());
        let missing = || Error::input(path, streams.what_is_missing());
        return Err(unreadable.map_or_else(missing, |why| damaged(path, why)));
    };
    let apart = order(&chosen, &spans, &before);
    recording.rewind()?;
    let second = apart.map(|_| Recording::open(path)).transpose()?;
    let reader = |recording| Reader { recording, ahead: None, images: 0 };
    let readers = [recording].into_iter().chain(second).map(reader).collect();
    let [color, depth] = chosen.carriers.each_ref().map(|topic| &topic.name);
    log::debug!("{}: reading {color} and {depth}", path.display());
    streams.read(Some(chosen.clone()));
    Ok(Playlist { chosen, readers, by_stamp: apart == Some(Order::Stamps) })
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Logged,
    Stamps,
}

/// What puts the streams back side by side, if one was written ahead of the other.
fn order(
    chosen: &Chosen,
    spans: &HashMap<String, Span>,
    before: &HashMap<String, HashMap<String, Span>>,
) -> Option<Order> {
    let [color, depth] = chosen.carriers.each_ref().map(|topic| &topic.name);
    [(color, depth), (depth, color)].into_iter().find_map(|(early, late)| {
        let (early, late) = (before.get(late)?.get(early)?, spans.get(late)?);
        let overlaps = |[first, last]: [u64; 2], time: u64| time <= first.midpoint(last);
        if early.images < FRAMES_APART {
            None
        } else if overlaps(early.logged_ns, late.logged_ns[0]) {
            Some(Order::Logged)
        } else {
            let stamps = early.stamp_ns[0] < early.stamp_ns[1]
                && late.stamp_ns[0] + 1_000_000_000 > early.stamp_ns[0];
            (early.images >= FRAMES_TO_SETTLE
                && stamps
                && overlaps(early.stamp_ns, late.stamp_ns[0]))
            .then_some(Order::Stamps)
        }
    })
}

impl Playlist {
    pub fn topics(&self) -> [&str; 2] {
        self.chosen.carriers.each_ref().map(|topic| topic.name.as_str())
    }

    pub fn damage(&self) -> Option<&Problem> {
        self.readers.iter().find_map(|reader| reader.recording.damage())
    }

    pub fn next(&mut self) -> Option<Packet> {
        let (Self { chosen, by_stamp, .. }, alone) = (&*self, self.readers.len() == 1);
        let (carriers, by_stamp) = (chosen.carriers.clone(), *by_stamp);
        let is_image = |packet: &Packet| Role::of(&packet.topic).is_some_and(Role::has_pixels);
        for (reader, own) in self.readers.iter_mut().zip(0..).filter(|(r, _)| r.ahead.is_none()) {
            let wanted = |topic: &Topic| match Role::of(topic) {
                Some(role) if !role.has_pixels() => own == 0,
                Some(_) if alone => carriers.iter().any(|carrier| carrier.name == topic.name),
                _ => carriers[own].name == topic.name,
            };
            reader.ahead = reader.recording.next(&wanted);
            if let Some(packet) = reader.ahead.as_mut().filter(|p| by_stamp && is_image(p)) {
                packet.logged_ns = packet.stamp_ns().unwrap_or(packet.logged_ns);
            }
        }
        let turn = |reader: &&mut Reader| {
            reader.ahead.as_ref().map(|packet| (is_image(packet), packet.logged_ns, reader.images))
        };
        let reader = self.readers.iter_mut().filter(|r| r.ahead.is_some()).min_by_key(turn)?;
        let packet = reader.ahead.take()?;
        reader.images += u64::from(is_image(&packet));
        Some(packet)
    }
}
