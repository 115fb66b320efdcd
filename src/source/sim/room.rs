//! The simulated room: a floor, walls, a table and the furniture behind it.

use glam::{Vec3, vec3};
use rand::RngExt;

use super::random;
use super::solid::Solid;

/// How a surface of the room is painted.
#[derive(Clone, Copy, Debug)]
pub(super) enum Finish {
    Plain(Vec3),
    Planks(Vec3),
    Tiles(Vec3),
}

impl Finish {
    /// The linear colour at a point.
    #[inline]
    pub fn paint(self, point: Vec3) -> Vec3 {
        // Whole and fractional parts by casting, on coordinates shifted to be positive.
        let split = |v: f32| ((v + 256.0) as i32, v + 256.0 - (v + 256.0) as i32 as f32);
        let wave = |v: f32| (split(v).1 - 0.5).abs();
        match self {
            Self::Plain(color) => color,
            Self::Planks(color) => {
                let (plank, across) = split(point.y * 7.0);
                let tone = (plank.wrapping_mul(37) & 7) as f32;
                let grain = wave(across * 5.0 + 1.6 * wave(point.x * 1.3 + tone * 0.37));
                color * if across < 0.02 { 0.7 } else { 0.88 + 0.02 * tone + 0.16 * grain }
            }
            Self::Tiles(color) => {
                let ((column, x), (row, y)) = (split(point.x * 2.5), split(point.y * 2.5));
                color
                    * if x.min(y) < 0.02 { 0.7 } else { 0.92 + 0.08 * ((column ^ row) & 1) as f32 }
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Room {
    pub parts: Vec<(Solid, Finish)>,
}

impl Room {
    pub fn new(seed: u64, with_table: bool) -> Self {
        let mut rng = random(seed, 4);
        let mut tint = |color: Vec3| {
            color * (0.85 + 0.3 * rng.random::<f32>()) + 0.04 * Vec3::from(rng.random::<[f32; 3]>())
        };
        let (wood, dark) =
            (tint(vec3(0.46, 0.27, 0.13)), Finish::Plain(tint(vec3(0.12, 0.07, 0.04))));
        let (tiles, wall) =
            (tint(vec3(0.3, 0.31, 0.33)), Finish::Plain(tint(vec3(0.72, 0.7, 0.62))));
        let (cloth, white) =
            (Finish::Plain(tint(vec3(0.06, 0.16, 0.24))), Finish::Plain(tint(Vec3::splat(0.7))));
        let table_m: f32 = rng.random_range(0.55..0.75);
        let (chair_x, chair_y) = (rng.random_range(-0.6..0.1), rng.random_range(0.2..0.45));

        let floor = Vec3::Z * if with_table { -table_m } else { 0.0 };
        let mut parts = Vec::new();
        let mut block = |low: [f32; 3], size: [f32; 3], finish: Finish| {
            let low = Vec3::from(low) + floor;
            parts.push((Solid::Block { low, high: low + Vec3::from(size) }, finish));
        };
        let corners = [(0.0, 0.0), (0.0, 1.0), (1.0, 0.0), (1.0, 1.0)];
        block([-3.0, -4.0, -0.1], [6.0, 6.1, 0.1], Finish::Tiles(tiles));
        block([-3.0, 2.0, 0.0], [6.0, 0.1, 2.6], wall);
        block([-3.0, 1.985, 0.0], [6.0, 0.015, 0.09], white);
        block([-2.6, -4.0, 0.0], [0.1, 6.0, 2.6], wall);
        block([2.5, -4.0, 0.0], [0.1, 6.0, 2.6], wall);
        if with_table {
            block([-0.6, -0.42, table_m - 0.035], [1.2, 0.84, 0.035], Finish::Planks(wood));
            for (x, y) in corners {
                block(
                    [-0.55 + 1.05 * x, -0.37 + 0.69 * y, 0.0],
                    [0.05, 0.05, table_m - 0.035],
                    dark,
                );
            }
        }
        // A chair, drawn up to the table if there is one.
        let chair_y = chair_y + if with_table { 0.0 } else { 0.4 };
        block([chair_x, chair_y, 0.42], [0.42, 0.42, 0.04], dark);
        block([chair_x, chair_y + 0.39, 0.66], [0.42, 0.03, 0.22], dark);
        for (x, y) in corners {
            block(
                [chair_x + 0.385 * x, chair_y + 0.385 * y, 0.0],
                [0.035, 0.035, 0.42 + 0.4 * y],
                dark,
            );
        }
        // A sofa and a cupboard.
        block([0.2, 1.25, 0.0], [1.6, 0.7, 0.42], cloth);
        block([0.2, 1.75, 0.42], [1.6, 0.2, 0.4], cloth);
        block([0.02, 1.22, 0.0], [0.18, 0.73, 0.62], cloth);
        block([1.8, 1.22, 0.0], [0.18, 0.73, 0.62], cloth);
        block([-1.7, 1.55, 0.0], [1.1, 0.43, 0.85], white);
        block([-1.72, 1.53, 0.85], [1.14, 0.45, 0.03], Finish::Planks(wood));
        Self { parts }
    }
}
