//! Putting a camera's separate topics back together as frames.

mod pixels;
pub(super) mod topics;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use glam::Affine3A;

use crate::frame::{Calibration, DepthScale, Distortion, Frame, Lens, Rig};
use crate::source::raw::{Developer, Geometry, RawFrame};
use crate::wire::messages::{Header, TransformStamped, from_cdr};
use crate::wire::ros1::Fields;
use crate::wire::{Packet, Problem};
use topics::{Role, Stream};

/// An image waits for its partner and calibration while at most this many others arrive...
const MAX_WAITING: usize = 64;
/// ...or this many bytes of them.
const MAX_WAITING_BYTES: usize = 256 << 20;
const MAX_FRAME_NAMES: usize = 4096;
const SECOND_NS: u64 = 1_000_000_000;
/// A RealSense's clock counts microseconds in 32 bits.
const WRAP_NS: u64 = 1000 << 32;

/// The images of one stream, from one topic, in their order of arrival.
#[derive(Default)]
struct Queue {
    topic: Option<String>,
    waiting: VecDeque<Waiting>,
    last_stamp_ns: u64,
    wraps: u64,
    /// The last two times between images.
    intervals_ns: [u64; 2],
    lens: Option<(Lens, String)>,
    pose: Option<Affine3A>,
}

struct Waiting {
    stamp_ns: u64,
    frame_id: String,
    packet: Arc<Packet>,
}

/// A colour image and its depth image, not yet decoded: a live source drops many unread.
pub(super) struct Pair {
    pub color: Arc<Packet>,
    depth: Arc<Packet>,
    stamp_ns: u64,
    optical_frame: Option<Arc<str>>,
    lens: Option<Lens>,
    depth_scale: Option<DepthScale>,
    /// Where the depth is not aligned.
    rig: Option<Rig>,
}

impl Pair {
    pub fn decode(&self) -> Result<RawFrame, Problem> {
        let units_per_metre = self.depth_scale.unwrap_or(DepthScale::MILLIMETRES).units_per_metre();
        let (color, depth) = rayon::join(
            || pixels::color(&self.color),
            || pixels::depth(&self.depth, units_per_metre),
        );
        let (color, (depth, metric)) = (color?, depth?);
        let lens =
            self.lens.filter(|lens| (lens.width, lens.height) == (color.width(), color.height()));
        let aligned = Geometry::Aligned(Calibration {
            intrinsics: lens.map(|lens| lens.intrinsics),
            depth_scale: self.depth_scale.or(metric.then_some(DepthScale::MILLIMETRES)),
        });
        let geometry = self.rig.map_or(aligned, Geometry::Apart);
        Ok(RawFrame { color, depth, geometry, stamp_ns: self.stamp_ns })
    }

    pub fn develop(&self, developer: &mut Developer) -> Result<Frame, Problem> {
        let mut frame = developer.develop(self.decode()?).map_err(|error| error.to_string())?;
        frame.optical_frame.clone_from(&self.optical_frame);
        Ok(frame)
    }
}

impl Queue {
    fn push(&mut self, packet: Packet) -> Result<(), Problem> {
        // Where an image is sent both plain and compressed, the first topic to speak is kept.
        if *self.topic.get_or_insert_with(|| packet.topic.name.clone()) != packet.topic.name {
            return Ok(());
        }
        let header: Header = if packet.topic.ros1 {
            Fields(&packet.bytes).header()?
        } else {
            from_cdr(&packet.bytes)?
        };
        let stamp_ns = header.stamp.nanoseconds();
        let last = std::mem::replace(&mut self.last_stamp_ns, stamp_ns);
        self.wraps += u64::from(last.saturating_sub(stamp_ns).abs_diff(WRAP_NS) < 10 * SECOND_NS);
        if !self.waiting.is_empty() {
            self.intervals_ns = [self.intervals_ns[1], stamp_ns.abs_diff(last)];
        }
        self.waiting.push_back(Waiting {
            stamp_ns: stamp_ns.saturating_add(self.wraps.saturating_mul(WRAP_NS)),
            frame_id: header.frame_id,
            packet: Arc::new(packet),
        });
        Ok(())
    }

    fn is_full(&self) -> bool {
        let bytes: usize = self.waiting.iter().map(|image| image.packet.bytes.len()).sum();
        self.waiting.len() >= MAX_WAITING || bytes >= MAX_WAITING_BYTES
    }

    /// The time between images, not counting one that was dropped.
    fn period_ns(&self) -> Option<u64> {
        self.intervals_ns.into_iter().filter(|&interval| interval > 0).min()
    }
}

/// Takes messages, and gives a frame for each colour image that has a depth image near its time.
#[derive(Default)]
pub(super) struct Streams {
    /// Of several cameras, the first to send an image is read.
    camera: Option<String>,
    /// Calibration that came before any image, and so before the camera was chosen.
    early: HashMap<String, Packet>,
    queues: [Queue; 3],
    /// Fixed at the first frame.
    depth: Option<Stream>,
    /// Each frame's parent, and the transform into it.
    tree: HashMap<String, (String, Affine3A)>,
    depth_scale: Option<DepthScale>,
    /// Colour images that were passed over.
    pub unpaired: u64,
}

impl Streams {
    fn queue(&self, stream: Stream) -> &Queue {
        &self.queues[stream as usize]
    }

    pub fn push(&mut self, packet: Packet) -> Result<(), Problem> {
        let topic = packet.topic.clone();
        let Some((role, camera)) = topics::role(&topic) else { return Ok(()) };
        if self.camera.is_none() && matches!(role, Role::Image(_)) {
            self.camera = Some(camera.into());
            let mut early: Vec<_> = std::mem::take(&mut self.early).into_iter().collect();
            early.sort_by(|a, b| a.0.cmp(&b.0));
            early.into_iter().try_for_each(|(_, packet)| self.push(packet))?;
        }
        if role == Role::FrameTree || self.camera.as_deref() == Some(camera) {
            self.take(role, packet).map_err(|problem| format!("{}: {problem}", topic.name))?;
        } else if self.camera.is_none()
            && self.early.len() < MAX_WAITING
            && packet.bytes.len() < 1 << 16
        {
            self.early.insert(topic.name.clone(), packet);
        }
        Ok(())
    }

    fn take(&mut self, role: Role, packet: Packet) -> Result<(), Problem> {
        match role {
            Role::Image(stream)
                if stream == Stream::Color || self.depth.is_none_or(|used| used == stream) =>
            {
                let queue = &mut self.queues[stream as usize];
                if stream != Stream::Color && queue.is_full() {
                    queue.waiting.pop_front();
                }
                queue.push(packet)?;
            }
            Role::Image(_) => {}
            Role::Lens(stream) => self.queues[stream as usize].lens = topics::lens(&packet)?,
            Role::Pose(stream) => self.queues[stream as usize].pose = Some(topics::pose(&packet)?),
            Role::MetresPerUnit => {
                self.depth_scale = DepthScale::from_metres_per_unit(topics::number(&packet)?).ok();
            }
            Role::UnitsPerMetre => {
                self.depth_scale = DepthScale::new(topics::number(&packet)?).ok()
            }
            Role::FrameTree => {
                let links = from_cdr::<Vec<TransformStamped>>(&packet.bytes)?.into_iter();
                for link in links.take(MAX_FRAME_NAMES.saturating_sub(self.tree.len())) {
                    self.tree.insert(
                        link.child_frame_id,
                        (link.header.frame_id, topics::affine(&link.transform)),
                    );
                }
            }
        }
        Ok(())
    }

    /// The next frame, if it can be made yet. Once the input has `ended`, nothing more is awaited.
    pub fn next(&mut self, ended: bool) -> Result<Option<Pair>, Problem> {
        loop {
            let aligned = self.queue(Stream::AlignedDepth);
            let expected = aligned.topic.is_some()
                || (aligned.lens.is_some() && !ended && !self.queue(Stream::Color).is_full());
            let stream =
                self.depth.unwrap_or(if expected { Stream::AlignedDepth } else { Stream::Depth });
            let (colors, depths) = (self.queue(Stream::Color), self.queue(stream));
            let Some(color) = colors.waiting.front() else { return Ok(None) };
            let now_or_never = ended || colors.is_full() || depths.is_full();
            // How much later a depth image is. Streams on different clocks go by time of arrival.
            let one_clock = depths
                .waiting
                .iter()
                .any(|depth| depth.stamp_ns.abs_diff(color.stamp_ns) < SECOND_NS);
            let later_by = |depth: &Waiting| match one_clock {
                true => i128::from(depth.stamp_ns) - i128::from(color.stamp_ns),
                false => i128::from(depth.packet.logged_ns) - i128::from(color.packet.logged_ns),
            };
            // No image still to come can be nearer than one within a third of the period.
            let near_ns = i128::from(depths.period_ns().unwrap_or(0) / 3);
            let settled = depths.waiting.iter().any(|depth| later_by(depth).abs() <= near_ns)
                || (depths.waiting.iter().any(|depth| later_by(depth) > 0)
                    && depths.period_ns().is_some());
            let calibrated =
                colors.lens.is_some() && (stream == Stream::AlignedDepth || self.rig().is_some());
            if !(now_or_never || (settled && (calibrated || self.depth.is_some()))) {
                return Ok(None);
            }
            let tolerance_ns = depths
                .period_ns()
                .or(colors.period_ns())
                .map_or(SECOND_NS / 3, |period| period / 4 * 3);
            let gaps = depths.waiting.iter().map(|depth| later_by(depth).unsigned_abs()).zip(0..);
            let nearest = gaps.min().filter(|&(gap, _)| gap <= tolerance_ns.into());

            let Some(color) = self.queues[Stream::Color as usize].waiting.pop_front() else {
                return Ok(None);
            };
            if let Some((_, place)) = nearest {
                self.depth = Some(stream);
                self.queues[stream as usize].waiting.drain(..place);
                return self.pair(color, stream).map(Some);
            }
            self.unpaired += 1;
        }
    }

    /// The pair of `color` and the first waiting image of `stream`.
    fn pair(&self, color: Waiting, stream: Stream) -> Result<Pair, Problem> {
        let rig = (stream == Stream::Depth).then(|| self.usable_rig()).transpose()?;
        Ok(Pair {
            color: color.packet,
            depth: self.queue(stream).waiting[0].packet.clone(),
            stamp_ns: color.stamp_ns,
            // librealsense numbers its frames instead.
            optical_frame: Some(color.frame_id)
                .filter(|id| !id.is_empty() && !self.is_native())
                .map(Into::into),
            lens: self.queue(Stream::Color).lens.as_ref().map(|(lens, _)| *lens),
            depth_scale: self.depth_scale,
            rig,
        })
    }

    fn usable_rig(&self) -> Result<Rig, Problem> {
        let rig = self.rig().ok_or(
            "its depth is not aligned, and it lacks the camera_info, extrinsics or tf_static to \
             align it; add those topics, or set align_depth.enable",
        )?;
        let unknown = |lens: &Lens| matches!(lens.distortion, Distortion::FTheta(f) if f.is_nan());
        if unknown(&rig.depth) || unknown(&rig.color) {
            return Err("its distortion model is not supported; set align_depth.enable".into());
        }
        Ok(rig)
    }

    /// Whether the topics are librealsense's own.
    fn is_native(&self) -> bool {
        self.camera.as_ref().is_some_and(|camera| camera.starts_with("/device_"))
    }

    /// When the colour image that has waited longest was logged.
    pub fn waiting_since_ns(&self) -> Option<u64> {
        Some(self.queue(Stream::Color).waiting.front()?.packet.logged_ns)
    }

    fn rig(&self) -> Option<Rig> {
        let (colors, depths) = (self.queue(Stream::Color), self.queue(Stream::Depth));
        let ((color, color_frame), (depth, depth_frame)) =
            (colors.lens.as_ref()?, depths.lens.as_ref()?);
        // realsense-ros gives the colour camera's pose against depth; librealsense gives both
        // against a reference, and always its depth unit.
        let native = self.is_native();
        let stated = colors.pose.zip(depths.pose.or((!native).then_some(Affine3A::IDENTITY)));
        let depth_to_color = match stated {
            Some((color, depth)) => color * depth.inverse(),
            None if native => return None,
            None => {
                let ((root, color), (other_root, depth)) =
                    (self.to_root(color_frame), self.to_root(depth_frame));
                (root == other_root && !root.is_empty()).then(|| color.inverse() * depth)?
            }
        };
        let depth_scale = self.depth_scale.or((!native).then_some(DepthScale::MILLIMETRES))?;
        Some(Rig { depth: *depth, color: *color, depth_to_color, depth_scale })
    }

    fn to_root<'a>(&'a self, frame: &'a str) -> (&'a str, Affine3A) {
        let up = |(frame, pose): &(&str, Affine3A)| {
            self.tree.get(*frame).map(|(parent, step)| (parent.as_str(), *step * *pose))
        };
        let start = (frame, Affine3A::IDENTITY);
        std::iter::successors(Some(start), up).take(MAX_WAITING).last().unwrap_or(start)
    }

    /// Why no frame came of the whole input.
    pub fn what_is_missing(&self) -> &'static str {
        match self.queues.each_ref().map(|queue| queue.topic.is_some()) {
            [false, ..] => {
                "it has no colour images, on librealsense's topics or on …/color/image_raw"
            }
            [_, false, false] => {
                "it has no depth images, on librealsense's topics, …/aligned_depth_to_color/image_raw \
                 or …/depth/image_rect_raw"
            }
            _ => "none of its colour images has a depth image near its time",
        }
    }
}
