//! Which object in this frame is which of those known, however the camera has moved.
//!
//! Objects that stand still keep their distances from one another. So each likely pairing, and
//! each two of them, proposes a motion of the camera; the one that explains most is taken.

use glam::{Affine3A, Quat, Vec3};

use crate::frame::Frame;
use crate::geometry::{Found, MAX_OBJECTS};

/// How far an object may be from where the camera's motion puts it.
const REACH_M: f32 = 0.08;
/// How far an object that is itself moving may go between two frames.
const STRIDE_M: f32 = 0.2;
/// The most that the camera's motion shifts an object between two frames.
const LEAP_M: f32 = 0.6;
/// Motions are proposed by this many of the likeliest pairings.
const PROPOSERS: usize = 12;

pub(super) type Few<T> = heapless::Vec<T, MAX_OBJECTS>;

/// What tells one object from another without classifying it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Appearance {
    pub position_m: Vec3,
    pub up: Vec3,
    /// The longest side, and the height.
    size_m: [f32; 2],
    color: Vec3,
}

impl Appearance {
    pub fn of(found: &Found, frame: &Frame) -> Self {
        let (rect, step) = (found.rect, (found.rect.area() / 256).isqrt().max(1));
        let (mut sum, mut count) = (Vec3::ZERO, 0.0f32);
        for (y, row) in found.mask.rows().enumerate().step_by(step) {
            let pixels = frame.color().row(rect.y0 + y)[rect.x0..].iter().zip(row).step_by(step);
            for (pixel, _) in pixels.filter(|(_, inside)| **inside) {
                sum += Vec3::new(pixel.r.into(), pixel.g.into(), pixel.b.into());
                count += 1.0;
            }
        }
        let [length, _, height] = found.size_m;
        let size_m = [length.max(height), height];
        Self {
            position_m: found.position_m.into(),
            up: found.up(),
            size_m,
            color: sum / count.max(1.0),
        }
    }

    /// 0 for the same look, and 1 or more for what is surely another object.
    pub fn difference(&self, other: &Self) -> f32 {
        let size = |i: usize| ((self.size_m[i] + 0.02) / (other.size_m[i] + 0.02)).ln().abs() / 0.6;
        let [own, others] =
            [self, other].map(|own| (own.color + 20.0, own.color.element_sum() + 60.0));
        let tint = (own.0 / own.1).distance(others.0 / others.1) / 0.15;
        let brightness = (own.1 / others.1).ln().abs();
        size(0).max(size(1)).max(tint).max(brightness)
    }

    pub fn moved(self, motion: Affine3A) -> Self {
        let (position_m, up) =
            (motion.transform_point3(self.position_m), motion.transform_vector3(self.up));
        Self { position_m, up: up.normalize_or(self.up), ..self }
    }
}

/// The camera's motion, and for each seen object the known one that it is.
pub(super) struct Matching {
    pub motion: Affine3A,
    pub known: Few<Option<usize>>,
}

/// After a break in the stream, two thirds of what is seen must agree, and two objects at least.
pub(super) fn match_objects(
    known: &[Appearance],
    seen: &[Appearance],
    continuous: bool,
) -> Matching {
    let mut pairs = Vec::new();
    for (k, s) in (0..known.len()).flat_map(|k| (0..seen.len()).map(move |s| (k, s))) {
        let (difference, apart_m) =
            (known[k].difference(&seen[s]), known[k].position_m.distance(seen[s].position_m));
        if difference < 1.0 && apart_m < LEAP_M {
            pairs.push(Pair { known: k, seen: s, difference, apart_m });
        }
    }
    pairs.sort_by(|a, b| {
        (a.difference + a.apart_m / LEAP_M).total_cmp(&(b.difference + b.apart_m / LEAP_M))
    });
    let scene = Candidates { known, seen, pairs: &pairs };

    let proposers = &pairs[..pairs.len().min(PROPOSERS)];
    let twos =
        proposers.iter().enumerate().flat_map(|(i, a)| proposers[i..].iter().map(move |b| (a, b)));
    let mut best = (f32::MIN, Affine3A::IDENTITY, Few::new());
    for motion in
        [Affine3A::IDENTITY].into_iter().chain(twos.filter_map(|(a, b)| scene.motion(a, b)))
    {
        let mut matches = seen.iter().map(|_| None).collect();
        let score = scene.assign(motion, REACH_M, &mut matches);
        if score > best.0 {
            best = (score, motion, matches);
        }
    }
    let (_, motion, mut matches) = best;
    if continuous {
        scene.assign(motion, STRIDE_M, &mut matches);
    } else if matches.iter().flatten().count() < (2 * seen.len()).div_ceil(3).max(2) {
        matches.fill(None);
    }
    Matching { motion, known: matches }
}

struct Pair {
    known: usize,
    seen: usize,
    difference: f32,
    apart_m: f32,
}

struct Candidates<'a> {
    known: &'a [Appearance],
    seen: &'a [Appearance],
    pairs: &'a [Pair],
}

impl Candidates<'_> {
    /// The motion that keeps "up" and takes both pairings home; they may be one and the same.
    fn motion(&self, a: &Pair, b: &Pair) -> Option<Affine3A> {
        let ([from_a, from_b], [to_a, to_b]) =
            ([a, b].map(|p| self.known[p.known]), [a, b].map(|p| self.seen[p.seen]));
        let (from, to) = (from_b.position_m - from_a.position_m, to_b.position_m - to_a.position_m);
        if (a.known == b.known) != (a.seen == b.seen)
            || (from.length() - to.length()).abs() > REACH_M
        {
            return None;
        }
        let tilt = Quat::from_rotation_arc(from_a.up, to_a.up);
        let (from, to) = ((tilt * from).reject_from(to_a.up), to.reject_from(to_a.up));
        let rotation = Quat::from_axis_angle(
            to_a.up,
            from.cross(to).dot(to_a.up).atan2(from.dot(to).max(0.0)),
        ) * tilt;
        let shift = to_a.position_m.midpoint(to_b.position_m)
            - rotation * from_a.position_m.midpoint(from_b.position_m);
        Some(Affine3A::from_rotation_translation(rotation, shift))
    }

    /// Adds to `matches` the pairings that lie within `reach_m` after `motion`, the best first, and
    /// says how good they are. Of two motions that explain as much, the smaller scores more.
    fn assign(&self, motion: Affine3A, reach_m: f32, matches: &mut Few<Option<usize>>) -> f32 {
        let graded = self.pairs.iter().filter_map(|pair| {
            let expected = motion.transform_point3(self.known[pair.known].position_m);
            let miss = expected.distance(self.seen[pair.seen].position_m) / reach_m;
            (miss < 1.0)
                .then_some((2.0 - 0.5 * (miss + pair.difference + pair.apart_m / LEAP_M), pair))
        });
        let mut graded: Vec<_> = graded.collect();
        graded.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut score = 0.0;
        for (grade, pair) in graded {
            if matches[pair.seen].is_none() && !matches.contains(&Some(pair.known)) {
                matches[pair.seen] = Some(pair.known);
                score += grade;
            }
        }
        score
    }
}
