//! The shapes that a ray can hit.

use glam::{Vec2, Vec3, Vec3A};

/// A shape in its owner's frame.
#[derive(Clone, Copy, Debug)]
pub(super) enum Solid {
    Block {
        low: Vec3,
        high: Vec3,
    },
    Sphere {
        centre: Vec3,
        radius: f32,
    },
    /// The surface swept around the z axis by the line between two (radius, height) points, with
    /// the profile's normal at each so that a chain of them is shaded smoothly.
    Band {
        ends: [Vec2; 2],
        normals: [Vec2; 2],
    },
}

impl Solid {
    /// The bands of a surface of revolution.
    pub fn lathe(profile: &[Vec2]) -> Vec<Self> {
        let normal = |i: usize| (profile[i] - profile[i + 1]).perp().normalize();
        let blend = |own: Vec2, other: Option<usize>| {
            let other = other.filter(|&i| i + 1 < profile.len()).map(normal);
            other.filter(|n| n.dot(own) > 0.7).map_or(own, |n| (n + own).normalize())
        };
        let band = |i: usize| Self::Band {
            ends: [profile[i], profile[i + 1]],
            normals: [blend(normal(i), i.checked_sub(1)), blend(normal(i), Some(i + 1))],
        };
        (0..profile.len() - 1).map(band).collect()
    }

    /// Opposite corners of a box around it.
    pub fn bounds(&self) -> (Vec3, Vec3) {
        match *self {
            Self::Block { low, high } => (low, high),
            Self::Sphere { centre, radius } => (centre - radius, centre + radius),
            Self::Band { ends: [a, b], .. } => {
                let radius = Vec2::splat(a.x.max(b.x));
                ((-radius).extend(a.y.min(b.y)), radius.extend(a.y.max(b.y)))
            }
        }
    }

    /// The least positive `t` at which `origin + t * ray` is on it; infinite if there is none.
    #[inline]
    pub fn hit(&self, origin: Vec3A, ray: Vec3A) -> f32 {
        let t = match *self {
            Self::Block { low, high } => {
                let inverse = ray.recip();
                let (a, b) =
                    ((Vec3A::from(low) - origin) * inverse, (Vec3A::from(high) - origin) * inverse);
                let (enter, leave) = (a.min(b).max_element(), a.max(b).min_element());
                if enter <= leave { enter } else { -1.0 }
            }
            Self::Sphere { centre, radius } => {
                let to = Vec3A::from(centre) - origin;
                let closest = to.dot(ray) / ray.length_squared();
                let chord = radius * radius - (to - ray * closest).length_squared();
                closest - (chord / ray.length_squared()).sqrt()
            }
            Self::Band { ends: [a, b], .. } if a.y == b.y => {
                let t = (a.y - origin.z) / ray.z;
                let radius = (origin + ray * t).truncate().length();
                if (radius - a.x) * (radius - b.x) <= 0.0 { t } else { -1.0 }
            }
            Self::Band { ends: [a, b], .. } => {
                // Starting beside the band keeps the quadratic's terms small.
                let start = -origin.dot(ray) / ray.length_squared();
                let from = origin + ray * start;
                let slope = (b.x - a.x) / (b.y - a.y);
                let (radius, growth) = (a.x + slope * (from.z - a.y), slope * ray.z);
                let (across, ray_across) = (from.truncate(), ray.truncate());
                let square = ray_across.length_squared() - growth * growth;
                let half = across.dot(ray_across) - radius * growth;
                let root =
                    (half * half - square * (across.length_squared() - radius * radius)).sqrt();
                let within = |t: f32| {
                    let z = from.z + t * ray.z;
                    if (z - a.y) * (z - b.y) <= 0.0 { t } else { f32::INFINITY }
                };
                start + within((-half - root) / square).min(within((-half + root) / square))
            }
        };
        if t > 0.0 { t } else { f32::INFINITY }
    }

    /// The unit normal, of either sign, at a point on it.
    #[inline]
    pub fn normal(&self, point: Vec3) -> Vec3 {
        match *self {
            Self::Block { low, high } => {
                Vec3::AXES[(point - low).abs().min((point - high).abs()).min_position()]
            }
            Self::Sphere { centre, radius } => (point - centre) / radius,
            Self::Band { ends: [a, b], normals } => {
                let share = if a.y == b.y { 0.0 } else { (point.z - a.y) / (b.y - a.y) };
                let normal = normals[0].lerp(normals[1], share);
                (point.truncate().normalize_or_zero() * normal.x)
                    .extend(normal.y)
                    .normalize_or_zero()
            }
        }
    }
}
