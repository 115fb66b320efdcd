//! Choosing what to teach in a stream of results, and following it for its views.

use std::collections::HashSet;
use std::path::Path;

use glam::{Vec2, Vec3};

use super::diverse_views::DiverseViews;
use crate::dataset::{View, warn_left_out};
use crate::error::{Hint, Problem};
use crate::frame::{Calibration, Frame, Mask, Rect, Subject, Target, Thumbnail, median_depth};
use crate::geometry::held_object;
use crate::prepare::is_alive;
use crate::recognise::{Object, Recognition};
use crate::source::find_frames;
use crate::{Error, Result, Threads};

/// The most views in one lesson.
pub const MAX_VIEWS: usize = 200;
/// A place is stored with at most this many pixels a side.
const PLACE_SIDE: usize = 1000;
/// Two boxes that overlap by this much are around the same thing.
const SAME_BOX: f32 = 0.4;
/// An object is in front where its box is within this share of the view's width of the middle.
const MIDDLE: f32 = 0.08;
/// What is found again is the same thing only within this factor of its size, and of its range.
const SAME_RATIO: f32 = 1.5;

/// What in the view is to be taught.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Pick {
    /// The object that is held up, or the only one, or the one in the middle.
    Front,
    /// The tracked object with this id.
    Id(u64),
    /// The object in this box of the first frame.
    Box(Rect),
    /// The whole view.
    Place,
}

impl Pick {
    /// Whether that is an object or a scene.
    pub fn target(self) -> Target {
        if self == Self::Place { Target::Scene } else { Target::Object }
    }
}

/// Collects varied views of one thing, as it sits for its pictures.
///
/// ```
/// use fathom::teach::{Pick, Sitting, TaughtFolder};
/// use fathom::{Objects, Pipeline, source};
///
/// let mut sitting = Sitting::new(Pick::Id(0), 10);
/// let frames = source::open("sim", &Default::default())?;
/// for result in Pipeline::new(None, Objects::Find)?.run(frames).take(5) {
///     sitting.add(&result?)?;
/// }
/// # let path = tempfile::tempdir().unwrap();
/// TaughtFolder::new(path.path()).add("part", Pick::Id(0).target(), &sitting.finish()?)?;
/// # Ok::<(), fathom::Error>(())
/// ```
pub struct Sitting {
    pick: Pick,
    whole: DiverseViews,
    /// Views that the edge of the frame cuts, which serve only where there are no others.
    cut: DiverseViews,
    followed: Option<Followed>,
    /// Objects that have been seen beside the one that is taught, and so are not it.
    others: HashSet<u64>,
    /// Why the last frame gave no view.
    lack: Problem,
}

/// The last sighting of what is taught.
#[derive(Clone, Copy)]
struct Followed {
    how: How,
    rect: Rect,
    size_m: f32,
    depth: f32,
}

#[derive(Clone, Copy, PartialEq)]
enum How {
    Standing(u64),
    Held,
    /// Whatever is in a box where no object was found.
    Boxed,
}

struct Sighting {
    how: How,
    rect: Rect,
    mask: Mask,
}

impl From<&Object> for Sighting {
    fn from(object: &Object) -> Self {
        Self {
            how: How::Standing(object.id),
            rect: object.found.rect,
            mask: object.found.mask.clone(),
        }
    }
}

impl Sitting {
    /// Keeps at most `views` views, from 1 to [`MAX_VIEWS`].
    pub fn new(pick: Pick, views: usize) -> Self {
        let [whole, cut] = [views.clamp(1, MAX_VIEWS), 1].map(DiverseViews::new);
        let lack = "the source gave no frames".into();
        Self { pick, whole, cut, followed: None, others: HashSet::new(), lack }
    }

    /// Takes a view from a result, if it shows the thing from a new side.
    pub fn add(&mut self, result: &Recognition) -> Result<()> {
        let frame = &*result.frame;
        if Thumbnail::of(frame).faint {
            self.lack = "the picture is blank, or has no depth".into();
            return Ok(());
        }
        if self.pick == Pick::Place {
            self.whole.offer(View { frame: frame.shrunk(PLACE_SIDE), mask: None });
            return Ok(());
        }
        let sighting = match self.followed {
            Some(last) => self.again(result, last)?,
            None => self.first(result)?,
        };
        let Some(Sighting { how, rect, mask }) = sighting else { return Ok(()) };
        let subject = Subject::new(frame, rect, Some(&mask))?;
        let Some([size_m, _]) = subject.size_m() else { return Ok(()) };
        let depth = f32::from(median_depth(frame.depth(), rect).unwrap_or(1));
        let alike = |a: f32, b: f32| a.max(b) <= SAME_RATIO * a.min(b);
        let is_same = |last: Followed| match how {
            How::Standing(_) => last.how == how || alike(last.size_m, size_m),
            How::Held | How::Boxed => alike(last.size_m, size_m) && alike(last.depth, depth),
        };
        if !self.followed.is_none_or(is_same) {
            return Ok(());
        }
        if self.followed.is_none() {
            log::info!(
                "teaching what is in the box {},{},{},{}",
                rect.x0,
                rect.y0,
                rect.x1,
                rect.y1
            );
        }
        self.followed = Some(Followed { how, rect, size_m, depth });
        let beside = result.objects.iter().filter(|object| object.found.rect.iou(rect) < SAME_BOX);
        self.others.extend(beside.map(|object| object.id));
        let views = if rect.touches_edge(frame.bounds()) { &mut self.cut } else { &mut self.whole };
        if is_alive(frame.color(), rect) {
            views.offer(View::around(&subject)?);
        } else {
            self.lack = "the object is all of one shade".hint("change the exposure or the light");
        }
        Ok(())
    }

    /// Takes views from at `most` so many images that are cut out already: those that have masks, or are in the
    /// Washington layout. It says whether `path` holds such images.
    pub fn add_crops(
        &mut self,
        path: &Path,
        calibration: Calibration,
        most: usize,
        threads: Threads,
    ) -> Result<bool> {
        let crops = find_frames(path, usize::MAX)?;
        let is_crop = |files: &crate::source::FrameFiles| {
            files.mask.is_some() || files.washington_name().is_some()
        };
        if self.pick != Pick::Front || crops.is_empty() || !crops.iter().all(is_crop) {
            return Ok(false);
        }
        for files in crops.iter().take(most) {
            let with_mask = |frame| Ok(View { mask: files.read_mask(&frame)?, frame });
            match files.read(calibration, threads).and_then(with_mask) {
                Ok(view) => {
                    view.frame.depth_scale("teaching an object")?;
                    self.whole.offer(view);
                }
                Err(error) if crops.len() == 1 => return Err(error),
                Err(error) => warn_left_out(&error),
            }
        }
        Ok(true)
    }

    /// How many views it has so far.
    pub fn views(&self) -> usize {
        self.whole.len().max(self.cut.len())
    }

    /// The views, or why there are none.
    pub fn finish(self) -> Result<Vec<View>> {
        match [self.whole, self.cut].into_iter().find(|views| views.len() > 0) {
            Some(views) => Ok(views.into_views()),
            None => Err(Error::teach(self.lack.after("nothing was taught: "))),
        }
    }

    fn first(&mut self, result: &Recognition) -> Result<Option<Sighting>> {
        let (objects, bounds) = (&result.objects, result.frame.bounds());
        match self.pick {
            Pick::Id(id) => {
                self.lack = format!("no object in view has the id {id}").into();
                Ok(objects.iter().find(|object| object.id == id).map(Into::into))
            }
            Pick::Box(rect) => {
                let Some(rect) = rect.intersection(bounds) else {
                    let problem =
                        format!("it is empty, or outside the frame of {}x{}", bounds.x1, bounds.y1);
                    return Err(Error::setting("box", problem));
                };
                let share = |object: &&Object| {
                    let own = object.found.rect;
                    own.intersection(rect).map_or(0, Rect::area) as f32
                        / own.area().min(rect.area()) as f32
                };
                let inside: Vec<_> = objects.iter().filter(|object| share(object) >= 0.7).collect();
                match (overlapping(objects.iter(), rect), &inside[..]) {
                    (Some(object), _) | (None, &[object]) => Ok(Some(object.into())),
                    (None, []) => boxed(&result.frame, rect)?.map(Some).ok_or_else(|| {
                        several(
                            "nothing stands out in the box, and the view has",
                            objects.iter().collect(),
                        )
                    }),
                    (None, _) => Err(several("the box holds", inside)),
                }
            }
            Pick::Front | Pick::Place => {
                self.lack = "no object stands on a surface or is held up in the middle"
                    .hint("show one, or give its box");
                match front(result)? {
                    // To wait would be to teach whichever drifts into the middle.
                    None if objects.len() > 1 => {
                        Err(several("none is plainly in the middle of", objects.iter().collect()))
                    }
                    sighting => Ok(sighting),
                }
            }
        }
    }

    fn again(&self, result: &Recognition, last: Followed) -> Result<Option<Sighting>> {
        if let Some(same) = result.objects.iter().find(|o| How::Standing(o.id) == last.how) {
            return Ok(Some(same.into()));
        }
        let is_other = |sighting: &Sighting| matches!(sighting.how, How::Standing(id) if self.others.contains(&id));
        let sighting = match (self.pick, last.how) {
            (Pick::Box(_), How::Boxed) => match overlapping(result.objects.iter(), last.rect) {
                Some(object) => Some(object.into()),
                None => boxed(&result.frame, last.rect)?,
            },
            // Among other objects, only its place tells it from them.
            (Pick::Front, _) if last.how == How::Held || result.objects.len() <= 1 => {
                front(result)?
            }
            _ => overlapping(result.objects.iter(), last.rect).map(Into::into),
        };
        Ok(sighting.filter(|sighting| !is_other(sighting)))
    }
}

fn overlapping<'a>(objects: impl Iterator<Item = &'a Object>, rect: Rect) -> Option<&'a Object> {
    let overlap = |object: &Object| object.found.rect.iou(rect);
    objects
        .filter(|object| overlap(object) >= SAME_BOX)
        .max_by(|a, b| overlap(a).total_cmp(&overlap(b)))
}

/// What stands out by its depth in `rect`: it may run on past one side, but no more.
fn boxed(frame: &Frame, rect: Rect) -> Result<Option<Sighting>> {
    let around = rect.grown(rect.width().max(rect.height()) / 8 + 2, frame.bounds());
    let mask = Subject::new(frame, around, None)?.foreground()?;
    let Rect { x1, y1, .. } = mask.bounds();
    let runs_on = |count: usize, length: usize| usize::from(5 * count > length);
    let down = |x| runs_on((0..y1).filter(|&y| mask[(x, y)]).count(), y1);
    let along = |y| runs_on((0..x1).filter(|&x| mask[(x, y)]).count(), x1);
    let stands_out = rect == around || down(0) + down(x1 - 1) + along(0) + along(y1 - 1) <= 1;
    let (x0, y0) = (rect.x0 - around.x0, rect.y0 - around.y0);
    let mask = mask.crop(Rect { x0, y0, x1: x0 + rect.width(), y1: y0 + rect.height() });
    let fills =
        |mask: &Mask| 5 * mask.pixels().iter().filter(|&&inside| inside).count() > rect.area();
    Ok(mask.filter(|mask| stands_out && fills(mask)).map(|mask| Sighting {
        how: How::Boxed,
        rect,
        mask,
    }))
}

/// What is held up, or else the only object, or else the only one at the middle.
fn front(result: &Recognition) -> Result<Option<Sighting>> {
    let (frame, objects) = (&result.frame, &result.objects);
    let camera = frame.camera("teaching an object")?;
    if let Some((rect, mask)) = held_object(frame.depth(), &camera) {
        // The top of a standing object is clear of what is behind it too.
        let z_m = f32::from(median_depth(frame.depth(), rect).unwrap_or(0))
            / camera.depth_scale.units_per_metre();
        let is_part_of = |object: &Object| {
            let reach_m = Vec3::from(object.found.size_m).length();
            object.found.rect.intersection(rect).is_some()
                && (object.found.position_m[2] - z_m).abs() < reach_m
        };
        if !objects.iter().any(is_part_of) {
            return Ok(Some(Sighting { how: How::Held, rect, mask }));
        }
    }
    let middle = Vec2::new(frame.bounds().x1 as f32, frame.bounds().y1 as f32) / 2.0;
    let off = |object: &Object| {
        let [x0, y0, x1, y1] = <[usize; 4]>::from(object.found.rect).map(|side| side as f32);
        middle.clamp(Vec2::new(x0, y0), Vec2::new(x1, y1)).distance(middle)
    };
    let mut central: Vec<_> = objects.iter().collect();
    central.sort_by(|a, b| off(a).total_cmp(&off(b)));
    Ok(match central[..] {
        [only] => Some(only.into()),
        [first, second, ..]
            if off(first) <= 2.0 * MIDDLE * middle.x && 2.0 * off(first) < off(second) =>
        {
            Some(first.into())
        }
        _ => None,
    })
}

fn several(how: &str, objects: Vec<&Object>) -> Error {
    let rect = |object: &&Object| {
        <[usize; 4]>::from(object.found.rect).map(|side| side.to_string()).join(",")
    };
    let boxes: String =
        objects.iter().map(|object| format!("\n  `box = {}`", rect(object))).collect();
    let error = Error::teach(format!("{how} {} objects", objects.len()));
    if objects.is_empty() { error } else { error.with_hint(format!("choose one:{boxes}")) }
}
