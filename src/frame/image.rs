//! Images whose pixel type says what they hold, and boxes within them.

use std::ops::{Index, IndexMut, Range};

use serde::Serialize;

use crate::{Error, Result};

/// The longest side of any image, in pixels.
pub const MAX_SIDE: usize = 8192;

/// A colour pixel, in this channel order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Rgb {
    pub r: u8,
    pub g: u8,
    pub b: u8,
}

impl From<[u8; 3]> for Rgb {
    fn from([r, g, b]: [u8; 3]) -> Self {
        Self { r, g, b }
    }
}

/// An 8-bit colour image.
pub type ColorImage = Image<Rgb>;
/// Distance along the optical axis in depth units; 0 is missing.
pub type DepthImage = Image<u16>;
/// Which pixels belong to an object.
pub type Mask = Image<bool>;

/// A row-major image with at least one pixel, indexed by `(x, y)`.
#[derive(Clone, PartialEq)]
pub struct Image<P> {
    width: usize,
    height: usize,
    pixels: Vec<P>,
}

pub(super) fn check_size(width: usize, height: usize) -> Result<()> {
    if [width, height].iter().all(|side| (1..=MAX_SIDE).contains(side)) {
        return Ok(());
    }
    Err(Error::frame(format!(
        "an image of {width}x{height} is outside 1 to {MAX_SIDE} pixels a side"
    )))
}

impl<P: Copy> Image<P> {
    /// Takes `width * height` pixels, row by row.
    pub fn new(width: usize, height: usize, pixels: Vec<P>) -> Result<Self> {
        check_size(width, height)?;
        if pixels.len() != width * height {
            let problem =
                format!("{} pixels do not fill an image of {width}x{height}", pixels.len());
            return Err(Error::frame(problem));
        }
        Ok(Self { width, height, pixels })
    }

    /// An image of `pixel(x, y)`. Each side is brought within 1 to [`MAX_SIDE`].
    pub fn from_fn(width: usize, height: usize, mut pixel: impl FnMut(usize, usize) -> P) -> Self {
        let (width, height) = (width.clamp(1, MAX_SIDE), height.clamp(1, MAX_SIDE));
        let mut pixels = Vec::with_capacity(width * height);
        for y in 0..height {
            pixels.extend((0..width).map(|x| pixel(x, y)));
        }
        Self { width, height, pixels }
    }

    /// Columns.
    pub fn width(&self) -> usize {
        self.width
    }

    /// Rows.
    pub fn height(&self) -> usize {
        self.height
    }

    /// The whole image as a box.
    pub fn bounds(&self) -> Rect {
        Rect { x0: 0, y0: 0, x1: self.width, y1: self.height }
    }

    /// Every pixel, row by row.
    pub fn pixels(&self) -> &[P] {
        &self.pixels
    }

    /// Every pixel, row by row.
    pub fn pixels_mut(&mut self) -> &mut [P] {
        &mut self.pixels
    }

    /// The rows, from the top.
    pub fn rows(&self) -> std::slice::ChunksExact<'_, P> {
        self.pixels.chunks_exact(self.width)
    }

    /// Row `y`, which must be one of the image's.
    #[inline]
    pub(crate) fn row(&self, y: usize) -> &[P] {
        &self.pixels[y * self.width..][..self.width]
    }

    /// The part inside `rect`, or `None` where they share no pixel.
    pub fn crop(&self, rect: Rect) -> Option<Self> {
        let rect = rect.intersection(self.bounds())?;
        let rows: Vec<_> = (rect.y0..rect.y1).map(|y| &self.row(y)[rect.x0..rect.x1]).collect();
        Some(Self { width: rect.width(), height: rect.height(), pixels: rows.concat() })
    }
}

impl DepthImage {
    /// The same view at another size. Depth is interpolated within a surface, never across an edge.
    pub(crate) fn resized(&self, to: Rect) -> Self {
        /// Neighbours that differ by more than one part in this are on two surfaces.
        const SURFACE: u16 = 25;
        let taps = |from: usize, to: usize| {
            let tap = |at: usize| {
                let place = ((at as f32 + 0.5) * from as f32 / to as f32 - 0.5).max(0.0);
                (place as usize, (place as usize + 1).min(from - 1), place.fract())
            };
            Vec::from_iter((0..to).map(tap))
        };
        let blend = |a: u16, b: u16, share: f32| match a.abs_diff(b) <= a.min(b) / SURFACE {
            true => (f32::from(a) + share * (f32::from(b) - f32::from(a)) + 0.5) as u16,
            false if share < 0.5 => a,
            false => b,
        };
        let (columns, rows) = (taps(self.width, to.width()), taps(self.height, to.height()));
        let wide = Self::from_fn(columns.len(), self.height, |x, y| {
            let (left, right, share) = columns[x];
            blend(self[(left, y)], self[(right, y)], share)
        });
        let mut pixels = Vec::with_capacity(to.area());
        for &(above, below, share) in &rows {
            pixels.extend(
                wide.row(above).iter().zip(wide.row(below)).map(|(&a, &b)| blend(a, b, share)),
            );
        }
        Self { width: wide.width, height: rows.len(), pixels }
    }

    /// Marks as missing the greatest value, which cameras and data sets use for "too far".
    pub(crate) fn clear_saturated(&mut self) {
        self.pixels.iter_mut().for_each(|z| *z = if *z == u16::MAX { 0 } else { *z });
    }
}

impl Mask {
    /// For each row, the columns from its first marked pixel to its last.
    pub(crate) fn spans(&self) -> impl Iterator<Item = Option<Range<usize>>> {
        let span = |row: &[u8]| Some(memchr::memchr(1, row)?..memchr::memrchr(1, row)? + 1);
        self.rows().map(move |row| span(bytemuck::cast_slice(row)))
    }

    /// The box around the marked pixels, if there are any.
    pub fn outline(&self) -> Option<Rect> {
        let row = |(y, span): (usize, Option<Range<usize>>)| {
            span.map(|span| Rect { x0: span.start, y0: y, x1: span.end, y1: y + 1 })
        };
        let rows = self.spans().enumerate().filter_map(row);
        rows.reduce(|a, b| Rect { x0: a.x0.min(b.x0), x1: a.x1.max(b.x1), y1: b.y1, ..a })
    }
}

impl<P> Index<(usize, usize)> for Image<P> {
    type Output = P;

    #[inline]
    fn index(&self, (x, y): (usize, usize)) -> &P {
        &self.pixels[y * self.width..][..self.width][x]
    }
}

impl<P> IndexMut<(usize, usize)> for Image<P> {
    #[inline]
    fn index_mut(&mut self, (x, y): (usize, usize)) -> &mut P {
        &mut self.pixels[y * self.width..][..self.width][x]
    }
}

impl<P> std::fmt::Debug for Image<P> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Image({}x{})", self.width, self.height)
    }
}

/// A box of pixels: columns `x0..x1` and rows `y0..y1`, ends excluded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(into = "[usize; 4]")]
#[allow(missing_docs)]
pub struct Rect {
    pub x0: usize,
    pub y0: usize,
    pub x1: usize,
    pub y1: usize,
}

impl Rect {
    /// Columns.
    pub fn width(self) -> usize {
        self.x1.saturating_sub(self.x0)
    }

    /// Rows.
    pub fn height(self) -> usize {
        self.y1.saturating_sub(self.y0)
    }

    /// Pixels.
    pub fn area(self) -> usize {
        self.width().saturating_mul(self.height())
    }

    /// The box with `margin` more pixels on each side, as far as `bounds` allows.
    pub fn grown(self, margin: usize, bounds: Self) -> Self {
        Self {
            x0: self.x0.saturating_sub(margin).max(bounds.x0),
            y0: self.y0.saturating_sub(margin).max(bounds.y0),
            x1: self.x1.saturating_add(margin).min(bounds.x1),
            y1: self.y1.saturating_add(margin).min(bounds.y1),
        }
    }

    /// Whether both have one aspect ratio, to a two-hundredth. ScanNet's colour and depth pass. A
    /// RealSense's unaligned 848x480 and 1280x720 do not.
    pub(crate) fn has_shape_of(self, other: Self) -> bool {
        let [a, b] =
            [(self, other), (other, self)].map(|(a, b)| a.width() as f64 * b.height() as f64);
        (a - b).abs() <= a / 200.0
    }

    /// Whether it reaches the edge of `bounds`, so that what is in it may go on outside.
    pub(crate) fn touches_edge(self, bounds: Self) -> bool {
        self.x0 <= bounds.x0 || self.y0 <= bounds.y0 || self.x1 >= bounds.x1 || self.y1 >= bounds.y1
    }

    /// The pixels in both boxes, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (x0, y0) = (self.x0.max(other.x0), self.y0.max(other.y0));
        let shared = Self { x0, y0, x1: self.x1.min(other.x1), y1: self.y1.min(other.y1) };
        (shared.area() > 0).then_some(shared)
    }

    /// Intersection over union, from 0 to 1.
    pub fn iou(self, other: Self) -> f32 {
        self.intersection(other).map_or(0.0, |shared| {
            let shared = shared.area() as f32;
            shared / (self.area() as f32 + other.area() as f32 - shared)
        })
    }
}

impl From<Rect> for [usize; 4] {
    fn from(rect: Rect) -> Self {
        [rect.x0, rect.y0, rect.x1, rect.y1]
    }
}
