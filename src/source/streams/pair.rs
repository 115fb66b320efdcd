//! A colour message and its depth message, and making a frame of them.

use std::sync::{Arc, Once};

use glam::Affine3A;

use super::choice::Placement;
use super::frozen::{Verdict, Watch};
use super::pixels::Picture;
use super::{Stream, cannot_align, unusable};
use crate::error::{Hint, Problem};
use crate::frame::{Calibration, DepthScale, Frame, Lens, Rect, Rig};
use crate::source::raw::{FrameMaker, Geometry, RawFrame};
use crate::source::{SourceOptions, camera_info};
use crate::wire::messages::CameraInfo;
use crate::{Threads, Workers};

static WARNED_OF_SIZE: Once = Once::new();

/// An image, and what was known when it came.
pub(super) struct StampedImage {
    pub topic: String,
    pub picture: Arc<Picture>,
    pub stamp_ns: u64,
    pub logged_ns: u64,
    pub info: Option<Arc<CameraInfo>>,
    pub unit: Option<DepthScale>,
}

/// A colour image and its depth image, not yet decoded: a live source drops many unread.
#[derive(Clone)]
pub(crate) struct Pair {
    pub(super) color: Arc<StampedImage>,
    pub(super) depth: Arc<StampedImage>,
    /// The lenses that colour and depth may have, the likeliest first.
    pub(super) lenses: [Result<Vec<Lens>, Problem>; 2],
    pub(super) placement: Placement,
    /// Whether the topics are librealsense's own.
    pub(super) is_native: bool,
}

impl Pair {
    /// When its colour image arrived.
    pub fn logged_ns(&self) -> u64 {
        self.color.logged_ns
    }

    /// The lens of colour or depth, for an image of these bounds.
    fn lens(&self, stream: usize, bounds: Rect) -> Result<Option<Lens>, Problem> {
        let lenses = self.lenses[stream].as_ref()?;
        let exact = lenses.iter().find(|lens| (lens.width, lens.height) == (bounds.x1, bounds.y1));
        let lens = exact.copied().or_else(|| lenses.first()?.resized(bounds));
        if let (None, Some(Lens { width, height, .. })) = (lens, lenses.first()) {
            WARNED_OF_SIZE.call_once(|| {
                let (topic, Rect { x1, y1, .. }) =
                    (&[&self.color, &self.depth][stream].topic, bounds);
                log::warn!(
                    "{topic} is {x1}x{y1}, so its camera_info for {width}x{height} is not used"
                )
            });
        }
        Ok(lens)
    }

    fn decode(&self, given: Calibration, threads: Threads) -> Result<RawFrame, Problem> {
        let (color, depth) = threads.join(
            || self.color.picture.color(&self.color.topic),
            || self.depth.picture.depth(&self.depth.topic, given.depth_scale, self.depth.unit),
        );
        let (color, (mut depth, depth_scale)) = (color?, depth?);
        let depth_to_color = match self.placement {
            Placement::Aligned => None,
            Placement::SameFrame => Some(Affine3A::IDENTITY),
            Placement::Apart { depth_to_color, .. } => Some(depth_to_color),
            Placement::Unknown => return Err(cannot_align()),
        };
        let geometry = if let Some(depth_to_color) = depth_to_color {
            let lenses = self.lens(0, color.bounds())?.zip(self.lens(1, depth.bounds())?);
            let (color, depth) = lenses.ok_or_else(cannot_align)?;
            let depth_scale =
                depth_scale.ok_or("its depth unit is not stated".hint("pass `depth_scale`"))?;
            Geometry::Apart(Rig { depth, color, depth_to_color, depth_scale })
        } else {
            if depth.bounds() != color.bounds() && depth.bounds().has_shape_of(color.bounds()) {
                depth = depth.resized(color.bounds());
            }
            // Aligned depth has the colour camera's lens, so either's camera_info serves.
            let has_own = self.lenses[0].as_ref().map_or(true, |lenses| !lenses.is_empty());
            let intrinsics = match given.intrinsics {
                None => self.lens(usize::from(!has_own), color.bounds())?.map(Lens::whole),
                given => given,
            };
            Geometry::Aligned(Calibration { intrinsics, depth_scale })
        };
        Ok(RawFrame { color, depth, geometry, stamp_ns: self.color.stamp_ns })
    }
}

/// Decodes pairs in their order, and refuses those of which one half has frozen. The words of an
/// error follow "colour images".
pub(crate) struct Decoder {
    given: Calibration,
    workers: Workers,
    maker: FrameMaker,
    /// The last pair in which both images were new, and what has happened since.
    fresh: Option<(Pair, Option<Watch>)>,
    fresh_pairs: u64,
    /// Whether a stream has ever repeated with nothing moving.
    has_rested: bool,
}

impl Decoder {
    pub fn new(options: &SourceOptions) -> Self {
        let (given, workers) = (options.calibration, options.workers.clone());
        // The given unit does not apply to every encoding, so decoding settles it.
        let maker = FrameMaker::new(Calibration { depth_scale: None, ..given });
        Self { given, workers, maker, fresh: None, fresh_pairs: 0, has_rested: false }
    }

    pub fn raw(&mut self, pair: &Pair) -> Result<RawFrame, Problem> {
        let raw = pair.decode(self.given, self.workers.frame()).map_err(unusable)?;
        let same = |a: &StampedImage, b: &StampedImage| a.picture.data() == b.picture.data();
        let repeats = self.fresh.as_mut().map(|(fresh, watch)| {
            ([same(&fresh.color, &pair.color), same(&fresh.depth, &pair.depth)], fresh, watch)
        });
        let verdict = match repeats {
            None | Some(([false, false], ..)) => Verdict::Settled,
            // A slower depth camera's image serves several colour images.
            Some((_, fresh, _)) if Arc::ptr_eq(&fresh.depth, &pair.depth) => return Ok(raw),
            Some(([true, true], ..)) => Verdict::Still,
            Some(([_, same_depth], fresh, watch)) => {
                let repeating = if same_depth { Stream::Depth } else { Stream::Color };
                let start = || {
                    fresh
                        .decode(self.given, self.workers.frame())
                        .map(|fresh| Watch::new(&fresh, repeating))
                };
                let kept = watch.take().filter(|watch| watch.repeating() == repeating);
                let watch = watch.insert(kept.map_or_else(start, Ok).map_err(unusable)?);
                match watch.judge(&raw, !self.has_rested && self.fresh_pairs > 1) {
                    Verdict::Frozen if same_depth => {
                        return Err(
                            "whose depth has frozen: it repeats while the colour moves".into()
                        );
                    }
                    Verdict::Frozen => {
                        return Err("that have frozen: they repeat while the depth moves".into());
                    }
                    verdict => verdict,
                }
            }
        };
        if verdict == Verdict::Settled {
            (self.fresh, self.fresh_pairs) = (Some((pair.clone(), None)), self.fresh_pairs + 1);
        }
        self.has_rested |= verdict == Verdict::Still;
        Ok(raw)
    }

    pub fn frame(&mut self, pair: &Pair) -> Result<Frame, Problem> {
        let raw = self.raw(pair)?;
        let mut frame = self.maker.make(raw).map_err(|error| unusable(error.into()))?;
        // librealsense numbers its frames instead.
        let id = &pair.color.picture.header().frame_id;
        frame.optical_frame = (!id.is_empty() && !pair.is_native).then(|| id.as_str().into());
        frame.is_crop = pair.color.info.as_deref().is_some_and(camera_info::is_crop);
        frame.unit_is_measured = pair.is_native && self.given.depth_scale.is_none();
        Ok(frame)
    }
}
