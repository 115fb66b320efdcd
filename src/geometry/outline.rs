//! Convex outlines on a plane, kept as their extents along fixed directions.

use std::array::from_fn;
use std::f32::consts::PI;
use std::sync::LazyLock;

use glam::{Vec2, Vec4};

/// Directions in half a turn.
pub(super) const DIRECTIONS: usize = 16;
/// Directions in a quarter turn, and so the index of straight ahead.
pub(super) const QUARTER: usize = DIRECTIONS / 2;

static COS_SIN: LazyLock<[[f32; DIRECTIONS]; 2]> = LazyLock::new(|| {
    [f32::cos, f32::sin].map(|part| from_fn(|k| part(k as f32 * PI / DIRECTIONS as f32)))
});

pub(super) fn direction(k: usize) -> Vec2 {
    Vec2::new(COS_SIN[0][k], COS_SIN[1][k])
}

/// The index of the direction most nearly parallel to `line`.
pub(super) fn nearest_direction(line: Vec2) -> usize {
    ((line.to_angle() + PI) * DIRECTIONS as f32 / PI).round() as usize % DIRECTIONS
}

/// The smaller of two numbers. Unlike `f32::min`, it is one instruction on every target.
#[inline]
pub(super) fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// The larger of two numbers.
#[inline]
pub(super) fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

/// A point's coordinate along each direction.
#[inline]
pub(super) fn project(point: Vec2) -> [f32; DIRECTIONS] {
    let [cos, sin] = &*COS_SIN;
    from_fn(|k| cos[k] * point.x + sin[k] * point.y)
}

/// A polygon of 32 sides around a set of points.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outline {
    pub low: [f32; DIRECTIONS],
    pub high: [f32; DIRECTIONS],
}

impl Outline {
    pub const EMPTY: Self =
        Self { low: [f32::INFINITY; DIRECTIONS], high: [f32::NEG_INFINITY; DIRECTIONS] };

    pub fn around(points: impl IntoIterator<Item = Vec2>) -> Self {
        points.into_iter().fold(Self::EMPTY, |outline, point| outline.with(point))
    }

    #[inline]
    pub fn with(&self, point: Vec2) -> Self {
        let along = project(point);
        self.union(&Self { low: along, high: along })
    }

    #[inline]
    pub fn union(&self, other: &Self) -> Self {
        Self {
            low: from_fn(|k| min(self.low[k], other.low[k])),
            high: from_fn(|k| max(self.high[k], other.high[k])),
        }
    }

    /// The distance between two outlines; where they overlap, minus the depth of the overlap.
    #[inline(always)]
    pub fn gap(&self, other: &Self) -> f32 {
        let quad = |values: &[f32; DIRECTIONS], k: usize| Vec4::from_slice(&values[k..]);
        let gaps = |k: usize| {
            (quad(&self.low, k) - quad(&other.high, k))
                .max(quad(&other.low, k) - quad(&self.high, k))
        };
        gaps(0).max(gaps(4)).max(gaps(8).max(gaps(12))).max_element()
    }

    /// How far a point is outside; negative inside.
    #[inline]
    pub fn distance(&self, point: Vec2) -> f32 {
        let along = project(point);
        self.gap(&Self { low: along, high: along })
    }

    pub fn extent(&self, k: usize) -> f32 {
        self.high[k] - self.low[k]
    }

    /// The largest extent.
    pub fn length(&self) -> f32 {
        (0..DIRECTIONS).map(|k| self.extent(k)).fold(0.0, max)
    }

    /// The smallest extent.
    pub fn width(&self) -> f32 {
        (0..DIRECTIONS).map(|k| self.extent(k)).fold(f32::INFINITY, min)
    }

    pub fn centre(&self) -> Vec2 {
        let middle = |k: usize| (self.low[k] + self.high[k]) / 2.0;
        Vec2::new(middle(0), middle(QUARTER))
    }

    /// The direction that, with the one a quarter turn on, makes the smallest rectangle.
    fn least_area(&self) -> usize {
        let area = |k: &usize| self.extent(*k) * self.extent(k + QUARTER);
        (0..QUARTER).min_by(|a, b| area(a).total_cmp(&area(b))).unwrap_or(0)
    }

    /// The centre, long direction and sides of the rectangle of least area around `points`, which
    /// are those that the outline was made of. The angle is good to about a degree.
    pub fn smallest_rectangle(&self, points: impl Iterator<Item = Vec2>) -> (Vec2, Vec2, Vec2) {
        let coarse = self.least_area();
        let angle = |i: usize| (coarse as f32 + (i as f32 - 3.5) / 5.0) * PI / DIRECTIONS as f32;
        // Eight trial axes, and then the eight at right angles to them.
        let axes: [Vec2; DIRECTIONS] =
            from_fn(|i| Vec2::from_angle(angle(i % QUARTER) + (i / QUARTER) as f32 * PI / 2.0));
        let (cos, sin) = (axes.map(|axis| axis.x), axes.map(|axis| axis.y));
        let fine = points.fold(Self::EMPTY, |fine, point| {
            let along = from_fn(|i| cos[i] * point.x + sin[i] * point.y);
            fine.union(&Self { low: along, high: along })
        });
        let best = fine.least_area();
        let corner = |ends: [f32; DIRECTIONS]| Vec2::new(ends[best], ends[best + QUARTER]);
        let (axis, low, high) = (axes[best], corner(fine.low), corner(fine.high));
        let (centre, sides) = (axis.rotate(low.midpoint(high)), high - low);
        if sides.x >= sides.y {
            (centre, axis, sides)
        } else {
            (centre, axis.perp(), Vec2::new(sides.y, sides.x))
        }
    }
}
