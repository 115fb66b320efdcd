//! Putting a camera's separate topics back together as frames.
//!
//! Messages teach the [`Catalogue`] what each topic holds. [`choice`] picks a colour and a depth
//! topic from it, the [`Synchroniser`] pairs their images, and a [`Decoder`] makes frames of those.

mod catalogue;
mod choice;
mod frozen;
mod message;
mod names;
mod pair;
mod pixels;
mod subscriptions;
mod synchroniser;

use std::sync::Arc;

use catalogue::Catalogue;
use choice::{Candidate, Placement};
use message::Message;
pub(crate) use message::{Role, UNITS_TOPIC};
use names::Name;
use pair::StampedImage;
pub(super) use pair::{Decoder, Pair};
use pixels::Picture;
use synchroniser::{Arrival, Synchroniser};
pub(super) use synchroniser::{Reading, Stream};

pub(super) use super::TopicSettings;
use super::camera_info;
use crate::error::{Hint, Problem};
use crate::frame::Lens;
use crate::wire::{Packet, Topic};

const SECOND_NS: u64 = 1_000_000_000;
/// A RealSense's clock counts microseconds in 32 bits.
const WRAP_NS: u64 = 1000 << 32;

/// The two topics that are read.
#[derive(Clone)]
pub(super) struct Chosen {
    /// The namespace that both are in.
    pub camera: String,
    /// The colour and the depth topic, which may be one.
    pub carriers: [Arc<Topic>; 2],
    names: [String; 2],
}

/// How sure a choice of topics is.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Certainty {
    /// Its depth cannot be laid over its colour.
    Unusable,
    Uncalibrated,
    /// A topic that has not yet spoken may be better.
    Usable,
    Best,
}

/// One stream's last image.
#[derive(Default)]
struct Latest {
    picture: Option<Arc<Picture>>,
    wraps: u64,
}

/// Takes messages, and gives each colour image with its depth image, or the reason for none.
#[derive(Default)]
pub(super) struct Streams {
    settings: TopicSettings,
    catalogue: Catalogue,
    chosen: Option<Chosen>,
    synchroniser: Synchroniser<Arc<StampedImage>>,
    latest: [Latest; 2],
    warned_of_extrinsics: bool,
}

impl Chosen {
    fn of(candidate: Candidate) -> Self {
        let topics = [candidate.color, candidate.depth];
        Self {
            camera: candidate.camera().into(),
            carriers: topics.map(|topic| topic.carrier.clone()),
            names: topics.map(|topic| topic.name.clone()),
        }
    }
}

impl Streams {
    /// The most topics that are considered.
    pub const MAX_TOPICS: usize = 256;

    pub fn new(settings: TopicSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    /// The first camera that can be read, or else the first of all, by the messages so far.
    pub fn first_camera(&self) -> Option<(Chosen, Certainty)> {
        let certainty = |camera: &Candidate| match (camera.placement(), camera.infos()) {
            _ if choice::missing_info(&self.catalogue, &self.settings).is_some() => {
                Certainty::Unusable
            }
            _ if camera.is_beyond_doubt() => Certainty::Best,
            (Placement::Unknown, _) => Certainty::Unusable,
            (_, [None, None]) => Certainty::Uncalibrated,
            _ => Certainty::Usable,
        };
        let cameras = choice::cameras(&self.catalogue, &self.settings);
        let camera =
            cameras.iter().min_by_key(|camera| certainty(camera) == Certainty::Unusable)?;
        Some((Chosen::of(*camera), certainty(camera)))
    }

    /// Why no camera can be read.
    pub fn what_is_missing(&self) -> Problem {
        let Self { catalogue, settings, .. } = self;
        match choice::missing_info(catalogue, settings) {
            Some(lack) => lack.after("it has "),
            None if self.first_camera().is_some() => cannot_align(),
            None => choice::what_is_missing(catalogue, settings).after("it has "),
        }
    }

    /// From now on pairs the images of these topics, or of none. Says whether that is a change.
    pub fn read(&mut self, chosen: Option<Chosen>) -> bool {
        let is_new = self.chosen.as_ref().map(|c| &c.names) != chosen.as_ref().map(|c| &c.names);
        if is_new {
            (self.chosen, self.synchroniser, self.latest) =
                (chosen, Default::default(), Default::default());
        }
        is_new
    }

    fn candidate(&self) -> Option<Candidate<'_>> {
        let (Self { catalogue, settings, .. }, [color, depth]) =
            (self, &self.chosen.as_ref()?.names);
        Some(Candidate {
            catalogue,
            settings,
            color: catalogue.image(color)?,
            depth: catalogue.image(depth)?,
        })
    }

    /// Learns from a message, and queues it if it is an image that is read. Gives an image's stamp.
    pub fn push(&mut self, packet: &Packet) -> Result<Option<u64>, Problem> {
        let messages = message::read(packet)
            .map_err(|why| why.after(format_args!("{}: ", packet.topic.name)))?;
        let mut stamp_ns = None;
        for (name, message) in messages {
            self.catalogue.note(&name, &packet.topic, &message);
            let Message::Image(picture) = message else { continue };
            stamp_ns = Some(picture.header().stamp.nanoseconds());
            match self.chosen.as_ref().and_then(|own| own.names.iter().position(|n| *n == name)) {
                Some(0) => self.queue(Stream::Color, name, picture, packet.logged_ns),
                Some(_) => self.queue(Stream::Depth, name, picture, packet.logged_ns),
                None => {}
            }
        }
        Ok(stamp_ns)
    }

    fn queue(&mut self, stream: Stream, topic: String, picture: Picture, logged_ns: u64) {
        // Calibration may change from frame to frame, while this image waits for its partner.
        let info =
            self.candidate().and_then(|camera| camera.infos()[stream as usize]?.message.cloned());
        let (picture, latest) = (Arc::new(picture), &mut self.latest[stream as usize]);
        let (stamp_ns, last) =
            (picture.header().stamp.nanoseconds(), latest.picture.replace(picture.clone()));
        let last_ns = last.as_ref().map_or(0, |last| last.header().stamp.nanoseconds());
        latest.wraps +=
            u64::from(last_ns.saturating_sub(stamp_ns).abs_diff(WRAP_NS) < 10 * SECOND_NS);
        let stamp_ns = stamp_ns.saturating_add(latest.wraps.saturating_mul(WRAP_NS));
        let (unchanged, bytes) =
            (last.is_some_and(|last| last.data() == picture.data()), picture.data().len());
        let unit = self.catalogue.unit(&topic);
        let image = Arc::new(StampedImage { topic, picture, stamp_ns, logged_ns, info, unit });
        self.synchroniser.push(stream, Arrival { stamp_ns, logged_ns, unchanged, bytes, image });
    }

    /// The fate of the next colour image, if it is decided yet. The words of an error follow
    /// "colour images".
    pub fn next(&mut self, progress: Reading) -> Option<Result<Pair, Problem>> {
        Some(match self.synchroniser.next(progress)? {
            Ok((color, depth)) => self.pair(color, depth).map_err(unusable),
            Err(unpaired) => Err(unpaired.reason().into()),
        })
    }

    fn pair(
        &mut self,
        color: Arc<StampedImage>,
        depth: Arc<StampedImage>,
    ) -> Result<Pair, Problem> {
        let camera = self.candidate().ok_or("their topic has gone")?;
        let (placement, infos, names) = (camera.placement(), camera.infos(), camera.own_names());
        let lenses = |shot: &StampedImage, place: usize| -> Result<Vec<Lens>, Problem> {
            // The message that goes with an image may come before it, or after.
            let messages = shot.info.iter().chain(infos[place].and_then(|info| info.message));
            let read = messages.map(|info| camera_info::lens(info, names[place].says_rectified()));
            read.filter_map(Result::transpose).collect::<crate::Result<_>>().map_err(Problem::from)
        };
        let lenses = [lenses(&color, 0), lenses(&depth, 1)];
        if let Placement::Apart { disputed: true, .. } = placement
            && !std::mem::replace(&mut self.warned_of_extrinsics, true)
        {
            log::warn!(
                "extrinsics/depth_to_color and /tf_static disagree; /tf_static is used, since some \
                 versions of realsense-ros invert the first"
            );
        }
        Ok(Pair { is_native: Name(&color.topic).is_native(), color, depth, lenses, placement })
    }
}

/// `problem` in words that follow "colour images".
pub(super) fn unusable(problem: Problem) -> Problem {
    problem.after("that cannot be used: ")
}

pub(super) fn cannot_align() -> Problem {
    "its depth is not aligned, and it lacks the camera_info, extrinsics or tf_static to align it"
        .hint(
            "add those topics, or set align_depth.enable. If it is aligned after all, say \
         `aligned = true` under [topics] in the configuration file",
        )
}
