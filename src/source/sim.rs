//! A seeded, rendered room with objects on a table, and the truth about them.
//!
//! The room's frame is in metres, with z up. Its origin is the middle of the surface that the
//! objects stand on, and the camera starts on the side of negative y.

mod kinds;
mod render;
mod room;
mod sensor;
mod solid;

use std::f32::consts::{FRAC_PI_2, TAU};

use glam::{Affine3A, Mat3, Quat, Vec2, Vec3};
pub use kinds::{Kind, Object};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use room::Room;

use crate::frame::{Camera, DepthScale, Frame, Intrinsics, MAX_SIDE, Mask, Rect};
use crate::{Error, Result, Threads};

const FRAMES_PER_SECOND: u64 = 30;

/// A generator whose numbers are the same on every platform and in every release.
fn random(seed: u64, purpose: u64) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::seed_from_u64(seed ^ purpose.wrapping_mul(0x9E37_79B9_7F4A_7C15))
}

/// Where the camera is. It looks at a spot 5 cm over the origin.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct View {
    /// From that spot.
    pub distance_m: f32,
    /// Over the horizontal; a quarter turn looks straight down.
    pub elevation_rad: f32,
    /// Around the vertical.
    pub azimuth_rad: f32,
    /// Around the optical axis.
    pub roll_rad: f32,
    /// How much the camera moves about this pose: 0 holds it still, 1 is a slow walk to and fro.
    pub sway: f32,
}

impl Default for View {
    fn default() -> Self {
        Self { distance_m: 1.0, elevation_rad: 0.6, azimuth_rad: 0.0, roll_rad: 0.0, sway: 1.0 }
    }
}

impl View {
    /// From the optical frame to the room's, at a time.
    fn pose(&self, seconds: f64) -> Affine3A {
        let wave = |period_s: f64| self.sway * ((seconds / period_s).fract() as f32 * TAU).sin();
        let azimuth = self.azimuth_rad + 0.45 * wave(14.0);
        let elevation = self.elevation_rad + 0.07 * wave(9.0);
        let turn = Mat3::from_rotation_z(azimuth)
            * Mat3::from_rotation_x(-FRAC_PI_2 - elevation)
            * Mat3::from_rotation_z(self.roll_rad + 0.02 * wave(5.0));
        let distance_m = self.distance_m * (1.0 + 0.05 * wave(11.0));
        Affine3A::from_mat3_translation(turn, Vec3::Z * 0.05 - turn.z_axis * distance_m)
    }
}

/// What a frame really shows of one object. The 3D box is around the whole body, seen or not,
/// leaving out a mug's handle. It follows the conventions of [`crate::geometry::Found`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Truth {
    /// The object's index in [`Sim::objects`].
    pub id: usize,
    /// What it is.
    pub kind: Kind,
    /// The box around its visible pixels.
    pub rect: Rect,
    /// Which pixels of `rect` show it.
    pub mask: Mask,
    /// The share of its pixels in the image that nothing hides.
    pub visible: f32,
    /// The centre of the 3D box, in the optical frame.
    pub position_m: [f32; 3],
    /// The box's pose as a quaternion x, y, z, w.
    pub orientation: [f32; 4],
    /// Length, width and height.
    pub size_m: [f32; 3],
}

/// A simulated camera in a simulated room. The same seed and index always give the same frame.
#[derive(Clone, Debug)]
pub struct Sim {
    seed: u64,
    objects: Vec<Object>,
    room: Room,
    view: View,
    size: (usize, usize),
    camera: Camera,
}

impl Sim {
    /// One object of each kind, standing apart on a table.
    pub fn new(seed: u64) -> Self {
        let mut rng = random(seed, 1);
        let mut objects = Kind::ALL.map(|kind| Object::new(kind, rng.random()));
        // The tall ones go at the back, where they hide nothing.
        objects.sort_by(|a, b| a.size_m().z.total_cmp(&b.size_m().z));
        let (front, back) = objects.split_at_mut(Kind::ALL.len() / 2);
        for (row, y_m, pitch_m) in [(front, -0.15, 0.24), (back, 0.17, 0.29)] {
            row.shuffle(&mut rng);
            for (object, column) in row.iter_mut().zip([-1.0, 0.0, 1.0]) {
                let jitter =
                    Vec2::new(rng.random_range(-0.015..0.015), rng.random_range(-0.03..0.03));
                object.position_m = Vec2::new(column * pitch_m, y_m) + jitter;
            }
        }
        Self::with_objects(seed, objects)
    }

    /// The given objects on a table. The seed chooses the room's look and the sensor's noise.
    pub fn with_objects(seed: u64, objects: impl Into<Vec<Object>>) -> Self {
        let size = (640, 480);
        let (room, view) = (Room::new(seed, true), View::default());
        Self { seed, objects: objects.into(), room, view, size, camera: camera_of(size) }
    }

    /// One object alone. The seed chooses its size, colours and turn, and the side it is seen from.
    pub fn alone(kind: Kind, seed: u64) -> Self {
        let mut rng = random(seed, 2);
        let view = View {
            elevation_rad: rng.random_range(0.45..0.8),
            azimuth_rad: rng.random_range(-0.5..0.5),
            ..View::default()
        };
        Self::with_objects(seed, [Object::new(kind, rng.random())]).with_view(view)
    }

    /// Two objects that touch, on a line in any direction.
    pub fn touching(kinds: [Kind; 2], seed: u64) -> Self {
        let mut rng = random(seed, 3);
        let [mut a, mut b] = kinds.map(|kind| Object::new(kind, rng.random()));
        let apart_m = a.touching_offset_m(&b, Vec2::from_angle(rng.random_range(0.0..TAU)));
        (a.position_m, b.position_m) = (-apart_m / 2.0, apart_m / 2.0);
        Self::with_objects(seed, [a, b])
    }

    /// Takes the table away and stands the objects on the floor.
    pub fn on_floor(self) -> Self {
        Self { room: Room::new(self.seed, false), ..self }
    }

    /// Moves the camera.
    pub fn with_view(self, view: View) -> Self {
        Self { view, ..self }
    }

    /// Changes the image's size, keeping the vertical field of view.
    pub fn with_resolution(self, width: usize, height: usize) -> Result<Self> {
        if ![width, height].iter().all(|side| (16..=MAX_SIDE).contains(side)) {
            let problem = format!("{width}x{height} is outside 16 to {MAX_SIDE} pixels a side");
            return Err(Error::setting("resolution", problem));
        }
        Ok(Self { size: (width, height), camera: camera_of((width, height)), ..self })
    }

    /// What stands in the scene.
    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// What stands in the scene, to move, add or remove between frames.
    pub fn objects_mut(&mut self) -> &mut Vec<Object> {
        &mut self.objects
    }

    /// The calibration of every frame.
    pub fn camera(&self) -> Camera {
        self.camera
    }

    /// The frame at `index`, counted from 0 at 30 Hz, and the objects that it shows.
    pub fn render(&self, index: u64) -> (Frame, Vec<Truth>) {
        self.render_on(Threads::CURRENT_POOL, index)
    }

    /// As [`Self::render`], on `threads`.
    pub fn render_on(&self, threads: Threads, index: u64) -> (Frame, Vec<Truth>) {
        let pose = self.view.pose(index as f64 / FRAMES_PER_SECOND as f64);
        let picture =
            render::render(self, pose, random(self.seed, index ^ 1 << 63).random(), threads);
        let to_camera = pose.inverse();
        let truths = self.objects.iter().zip(picture.sightings).enumerate();
        let truths = truths.filter_map(|(id, (object, sighting))| {
            let (rect, mask, visible) = sighting?;
            let size_m = object.size_m();
            let centre_m = object.position_m.extend(size_m.z / 2.0);
            let turn = Quat::from_mat3a(&to_camera.matrix3) * Quat::from_rotation_z(object.yaw_rad);
            let (position_m, orientation) =
                (to_camera.transform_point3(centre_m).into(), turn.into());
            let (kind, size_m) = (object.kind(), size_m.into());
            Some(Truth { id, kind, rect, mask, visible, position_m, orientation, size_m })
        });
        let truths = truths.collect();
        let mut frame = Frame::new(picture.color, picture.depth, self.camera.into())
            .expect("both images are rendered at one size");
        let stamp_ns = u128::from(index) * 1_000_000_000 / u128::from(FRAMES_PER_SECOND);
        frame.stamp_ns = stamp_ns.try_into().unwrap_or(u64::MAX);
        (frame, truths)
    }
}

fn camera_of((width, height): (usize, usize)) -> Camera {
    let (width, height) = (width as f32, height as f32);
    let focal = 1.2 * height;
    let intrinsics = Intrinsics::new(focal, focal, (width - 1.0) / 2.0, (height - 1.0) / 2.0)
        .expect("an image is at least 16 pixels high");
    Camera { intrinsics, depth_scale: DepthScale::MILLIMETRES }
}
