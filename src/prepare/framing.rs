//! Which pixels of a frame go where in a network's input.

use std::borrow::Cow;
use std::ops::Range;

use crate::Result;
use crate::frame::{DepthImage, Mask, Rect, Subject};
use crate::model::{InputSpec, Target};

/// The context kept around an object, as a share of its longer side.
const MARGIN: f32 = 0.06;
/// How far the outline is widened, likewise. Colour and depth are never aligned exactly.
const REACH: f32 = 0.04;

/// The part of the frame that is used, and its place in the input.
pub(super) struct Framing<'a> {
    pub from: Rect,
    pub to: Rect,
    pub object: Option<Cutout<'a>>,
}

/// What separates an object from its background.
pub(super) struct Cutout<'a> {
    mask: Cow<'a, Mask>,
    mask_rect: Rect,
    /// For each row of `to`, the columns of `to` that the object's outline spans.
    pub spans: Vec<Range<usize>>,
}

impl Cutout<'_> {
    /// The part `from` of a frame's depth, with nothing measured but the object.
    pub fn depth(&self, depth: &DepthImage, from: Rect) -> DepthImage {
        let mut cut = DepthImage::from_fn(from.width(), from.height(), |_, _| 0);
        let Rect { x0, y0, x1, y1 } = from.intersection(self.mask_rect).unwrap_or_default();
        for y in y0..y1 {
            let out = &mut cut.pixels_mut()[(y - from.y0) * from.width() + x0 - from.x0..];
            let inside = &self.mask.row(y - self.mask_rect.y0)[x0 - self.mask_rect.x0..];
            for ((out, z), &inside) in out.iter_mut().zip(&depth.row(y)[x0..x1]).zip(inside) {
                *out = z * u16::from(inside);
            }
        }
        cut
    }
}

impl<'a> Framing<'a> {
    /// `None` for an object that has no pixel.
    pub fn new(spec: &InputSpec, subject: &Subject<'a>) -> Result<Option<Self>> {
        let (rect, whole) =
            (subject.rect(), Rect { x0: 0, y0: 0, x1: spec.width, y1: spec.height });
        if spec.target == Target::Scene {
            return Ok(Some(Self { from: rect, to: whole, object: None }));
        }
        let mask = subject.foreground()?;
        let Some(outline) = mask.outline() else { return Ok(None) };
        let in_frame = |span: Range<usize>| rect.x0 + span.start..rect.x0 + span.end;
        let rows: Vec<_> = mask.spans().map(|span| span.map(in_frame)).collect();
        let (top, bottom, columns) = (outline.y0, outline.y1 - 1, in_frame(outline.x0..outline.x1));
        let longest = columns.len().max(bottom + 1 - top) as f32;
        let margin = (longest * MARGIN).round() as usize;
        let (y0, y1) = (rect.y0 + top, rect.y0 + bottom + 1);
        let tight = Rect { x0: columns.start, y0, x1: columns.end, y1 };
        let from = tight.grown(margin, subject.frame().bounds());
        let to = fitted(from, whole);

        let reach = (longest * REACH).round() as usize;
        let column = |x: usize| (x.clamp(from.x0, from.x1) - from.x0) * to.width() / from.width();
        let span = |y: usize| {
            let row = (from.y0 + (2 * y + 1) * from.height() / (2 * to.height())) as isize;
            let within =
                |row: isize| (row - rect.y0 as isize).clamp(0, rows.len() as isize) as usize;
            let near = within(row - reach as isize)..within(row + reach as isize + 1);
            // A shiny band can leave whole rows of an object unmeasured.
            let inside = (tight.y0..tight.y1).contains(&(row as usize)).then(|| columns.clone());
            let span = union(&rows[near]).or(inside);
            span.map_or(0..0, |s| column(s.start.saturating_sub(reach))..column(s.end + reach))
        };
        let spans = (0..to.height()).map(span).collect();
        Ok(Some(Self { from, to, object: Some(Cutout { mask, mask_rect: rect, spans }) }))
    }
}

fn union(spans: &[Option<Range<usize>>]) -> Option<Range<usize>> {
    spans.iter().flatten().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// The largest box of `shape`'s proportions in the middle of `space`.
fn fitted(shape: Rect, space: Rect) -> Rect {
    let width = (shape.width() * space.height() / shape.height()).clamp(1, space.width());
    let height = (shape.height() * space.width() / shape.width()).clamp(1, space.height());
    let (x0, y0) = ((space.width() - width) / 2, (space.height() - height) / 2);
    Rect { x0, y0, x1: x0 + width, y1: y0 + height }
}
