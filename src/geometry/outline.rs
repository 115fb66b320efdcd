//! Convex outlines on a plane, kept as their extents along fixed directions.

use std::array::from_fn;
use std::f32::consts::PI;
use std::sync::LazyLock;

use glam::Vec2;

/// Directions in half a turn.
pub(super) const DIRECTIONS: usize = 16;

static COS_SIN: LazyLock<[[f32; DIRECTIONS]; 2]> =
    LazyLock::new(|| [from_fn(|k| direction(k).x), from_fn(|k| direction(k).y)]);

pub(super) fn direction(k: usize) -> Vec2 {
    Vec2::from_angle(k as f32 * PI / DIRECTIONS as f32)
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
    #[inline]
    pub fn gap(&self, other: &Self) -> f32 {
        let gaps: [f32; DIRECTIONS] =
            from_fn(|k| max(self.low[k] - other.high[k], other.low[k] - self.high[k]));
        let folded: [f32; 4] =
            from_fn(|k| max(max(gaps[k], gaps[k + 4]), max(gaps[k + 8], gaps[k + 12])));
        max(max(folded[0], folded[2]), max(folded[1], folded[3]))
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
        Vec2::new(middle(0), middle(DIRECTIONS / 2))
    }

    /// The centre, long direction and sides of the rectangle of least area around `points`, which
    /// are those that the outline was made of. The angle is good to about a degree.
    pub fn smallest_rectangle(&self, points: impl Iterator<Item = Vec2>) -> (Vec2, Vec2, Vec2) {
        const QUARTER: usize = DIRECTIONS / 2;
        let area = |k: &usize| self.extent(*k) * self.extent(k + QUARTER);
        let coarse = (0..QUARTER).min_by(|a, b| area(a).total_cmp(&area(b))).unwrap_or(0);
        let axes: [Vec2; 9] =
            from_fn(|i| Vec2::from_angle((coarse as f32 + (i as f32 - 4.0) / 6.0) * PI / 16.0));
        let mut spans = [(Vec2::INFINITY, Vec2::NEG_INFINITY); 9];
        for point in points {
            for (axis, (low, high)) in axes.iter().zip(&mut spans) {
                let turned = Vec2::new(axis.dot(point), axis.perp_dot(point));
                (*low, *high) = (low.min(turned), high.max(turned));
            }
        }
        let area = |i: &usize| (spans[*i].1 - spans[*i].0).element_product();
        let best = (0..axes.len()).min_by(|a, b| area(a).total_cmp(&area(b))).unwrap_or(0);
        let (axis, (low, high)) = (axes[best], spans[best]);
        let (centre, sides) = (axis.rotate(low.midpoint(high)), high - low);
        if sides.x >= sides.y {
            (centre, axis, sides)
        } else {
            (centre, axis.perp(), Vec2::new(sides.y, sides.x))
        }
    }
}
