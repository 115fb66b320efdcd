//! The simulated objects: their shapes and their paint.

use std::f32::consts::{PI, TAU};

use glam::{Vec2, Vec3, vec2, vec3};
use rand::RngExt;

use super::random;
use super::solid::Solid;

/// A category of simulated object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// A ball with coloured segments.
    Ball,
    /// A printed carton.
    Box,
    /// A shiny drink can, whose depth has many holes.
    Can,
    /// A glazed bowl, pale inside.
    Bowl,
    /// A mug with a handle.
    Mug,
    /// A bottle with a label and a cap.
    Bottle,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 6] =
        [Self::Ball, Self::Box, Self::Can, Self::Bowl, Self::Mug, Self::Bottle];

    /// Its label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Ball => "ball",
            Self::Box => "box",
            Self::Can => "can",
            Self::Bowl => "bowl",
            Self::Mug => "mug",
            Self::Bottle => "bottle",
        }
    }
}

const WHITE: Vec3 = vec3(0.9, 0.89, 0.85);
const METAL: Vec3 = vec3(0.62, 0.64, 0.67);
const HANDLE_RADIUS_M: f32 = 0.006;

/// One object and where it stands.
#[derive(Clone, Debug)]
pub struct Object {
    /// Where its middle is on the table.
    pub position_m: Vec2,
    /// Its turn about the vertical.
    pub yaw_rad: f32,
    kind: Kind,
    size_m: Vec3,
    colors: [Vec3; 2],
    pub(super) solids: Vec<Solid>,
}

impl Object {
    /// An object at the origin, whose size, colours and turn are chosen by `instance`.
    pub fn new(kind: Kind, instance: u64) -> Self {
        let mut rng = random(instance, 16 + kind as u64);
        let (scale, stretch) = (rng.random_range(0.88..1.12), rng.random_range(0.92..1.08));
        let size_m = scale
            * match kind {
                Kind::Ball => Vec3::splat(0.09),
                Kind::Box => vec3(0.15, 0.06, 0.21 * stretch),
                Kind::Can => vec3(0.066, 0.066, 0.12 * stretch),
                Kind::Bowl => vec3(0.16, 0.16, 0.07 * stretch),
                Kind::Mug => vec3(0.084, 0.084, 0.095 * stretch),
                Kind::Bottle => vec3(0.07, 0.07, 0.23 * stretch),
            };
        let hue = rng.random_range(0.0..1.0);
        let colors = [hue, hue + rng.random_range(0.2..0.5)].map(|hue: f32| {
            let wave = |phase: f32| (0.5 + 0.7 * ((hue + phase) * TAU).cos()).clamp(0.0, 1.0);
            0.04 + 0.72 * vec3(wave(0.0), 0.8 * wave(2.0 / 3.0), wave(1.0 / 3.0)).powf(2.0)
        });
        let yaw_rad = rng.random_range(0.0..TAU);
        Self { position_m: Vec2::ZERO, yaw_rad, kind, size_m, colors, solids: solids(kind, size_m) }
    }

    /// The same object, moved.
    pub fn at(self, x_m: f32, y_m: f32) -> Self {
        Self { position_m: vec2(x_m, y_m), ..self }
    }

    /// What it is.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The length, width and height of its body.
    pub fn size_m(&self) -> Vec3 {
        self.size_m
    }

    /// The linear colour at a point in its own frame.
    pub(super) fn paint(&self, point: Vec3, normal: Vec3) -> Vec3 {
        let [main, second] = self.colors;
        let Vec3 { x, y, z: height } = point / self.size_m;
        let turn = || y.atan2(x);
        match self.kind {
            Kind::Ball if (height - 0.5).abs() > 0.47 => WHITE,
            Kind::Ball => [main, WHITE, second, WHITE][((turn() + PI) * 8.0 / TAU) as usize % 4],
            Kind::Box if normal.y.abs() > 0.5 => match height {
                _ if vec2(point.x, point.z - 0.36 * self.size_m.z).length() < 0.042 => second,
                0.7..0.86 if x.abs() < 0.4 && (x * 7.0).rem_euclid(1.0) < 0.7 => WHITE,
                ..0.08 => WHITE,
                _ => main,
            },
            Kind::Box if (0.2..0.7).contains(&height) && y.abs() < 0.3 => WHITE,
            Kind::Can if !(0.06..0.92).contains(&height) => METAL,
            Kind::Can if (height - 0.5 - 0.14 * (2.0 * turn()).sin()).abs() < 0.08 => WHITE,
            Kind::Bowl | Kind::Mug if normal.truncate().dot(point.truncate()) <= 0.0 => {
                if x.hypot(y) < 0.51 { WHITE } else { main }
            }
            Kind::Bowl if (0.72..0.82).contains(&height) => WHITE,
            Kind::Bottle => match height {
                0.91.. => second,
                0.28..0.38 => second,
                0.16..0.5 => WHITE,
                _ => 0.5 * main,
            },
            _ => main,
        }
    }

    /// Where `other` must be, from this one along `direction`, for them just to touch.
    pub(super) fn touching_offset_m(&self, other: &Self, direction: Vec2) -> Vec2 {
        let heights = (0..80).map(|i| self.size_m.z.min(other.size_m.z) * (i as f32 + 0.5) / 80.0);
        // At each height, rays along the direction meet the two facing sides.
        let mut apart_m = 0.0f32;
        for (z, side) in heights.flat_map(|z| (-60..=60).map(move |i| (z, i as f32 * 0.002))) {
            let reach_m = |object: &Self, outwards: Vec2| {
                let own = Vec2::from_angle(-object.yaw_rad);
                let origin = own.rotate(outwards + direction.perp() * side).extend(z).into();
                let ray = own.rotate(-outwards).extend(0.0).into();
                1.0 - object.solids.iter().map(|s| s.hit(origin, ray)).fold(f32::INFINITY, f32::min)
            };
            apart_m = apart_m.max(reach_m(self, direction) + reach_m(other, -direction));
        }
        direction * apart_m
    }
}

fn solids(kind: Kind, size_m: Vec3) -> Vec<Solid> {
    let (radius, height) = (size_m.x / 2.0, size_m.z);
    let lathe = |profile: &[(f32, f32)]| {
        Solid::lathe(
            &profile.iter().map(|&(r, z)| vec2(r * radius, z * height)).collect::<Vec<_>>(),
        )
    };
    match kind {
        Kind::Ball => vec![Solid::Sphere { centre: Vec3::Z * radius, radius }],
        Kind::Box => {
            let half = size_m.truncate() / 2.0;
            vec![Solid::Block { low: (-half).extend(0.0), high: half.extend(height) }]
        }
        Kind::Can => {
            lathe(&[(0.85, 0.0), (1.0, 0.06), (1.0, 0.9), (0.82, 1.0), (0.76, 0.97), (0.0, 0.97)])
        }
        Kind::Bowl => lathe(&[
            (0.42, 0.0),
            (0.7, 0.25),
            (0.9, 0.6),
            (1.0, 1.0),
            (0.95, 1.0),
            (0.85, 0.62),
            (0.65, 0.3),
            (0.36, 0.12),
            (0.0, 0.1),
        ]),
        Kind::Mug => {
            let mut solids =
                lathe(&[(0.92, 0.0), (1.0, 0.1), (1.0, 1.0), (0.89, 1.0), (0.89, 0.1), (0.0, 0.1)]);
            solids.extend((0..=24).map(|i| {
                let (out, up) = (i as f32 * PI / 24.0).sin_cos();
                let centre = vec3(radius + 0.002 + 0.024 * out, 0.0, height * (0.52 + 0.3 * up));
                Solid::Sphere { centre, radius: HANDLE_RADIUS_M }
            }));
            solids
        }
        Kind::Bottle => lathe(&[
            (0.9, 0.0),
            (1.0, 0.03),
            (1.0, 0.58),
            (0.85, 0.67),
            (0.45, 0.78),
            (0.38, 0.91),
            (0.44, 0.91),
            (0.44, 1.0),
            (0.0, 1.0),
        ]),
    }
}
