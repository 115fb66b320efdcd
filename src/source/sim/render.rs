//! Casts a ray through each pixel, trying each shape only inside its box in the image.

use glam::{Affine3A, BVec3, Quat, Vec2, Vec3, Vec3A, vec3};

use super::room::Finish;
use super::solid::Solid;
use super::{Kind, Object, Sim, sensor};
use crate::Threads;
use crate::frame::{ColorImage, DepthImage, Image, Mask, Rect, Rgb};

/// The unit vector to the light, in the room.
const LIGHT: Vec3 = vec3(-0.36, -0.48, 0.8);
const NOTHING: u32 = u32::MAX;

pub(super) struct Picture {
    pub color: ColorImage,
    pub depth: DepthImage,
    /// For each object in view, its box, its mask and the share of it that is not hidden.
    pub sightings: Vec<Option<(Rect, Mask, f32)>>,
}

#[derive(Clone, Copy)]
enum Owner {
    Room(Finish),
    Object(usize),
}

/// A solid as the camera sees it.
struct Shape {
    solid: Solid,
    owner: Owner,
    /// From the optical frame to the solid's.
    from_camera: Affine3A,
    /// To the light, in the solid's frame.
    light: Vec3,
    rect: Rect,
}

struct Stage<'a> {
    sim: &'a Sim,
    shapes: Vec<Shape>,
    /// x / z of each column.
    ray_x: Vec<f32>,
    noise_seed: u32,
}

pub(super) fn render(sim: &Sim, pose: Affine3A, noise_seed: u32, threads: Threads) -> Picture {
    let ((width, height), lens) = (sim.size, sim.camera.intrinsics);
    let room = sim
        .room
        .parts
        .iter()
        .map(|&(solid, finish)| (solid, Owner::Room(finish), Affine3A::IDENTITY));
    let objects = sim.objects.iter().enumerate().flat_map(|(id, object)| {
        let turn = Quat::from_rotation_z(object.yaw_rad);
        let place = Affine3A::from_rotation_translation(turn, object.position_m.extend(0.0));
        object.solids.iter().map(move |&solid| (solid, Owner::Object(id), place.inverse()))
    });
    let shapes = objects.chain(room).filter_map(|(solid, owner, from_room)| {
        let (from_camera, light) = (from_room * pose, from_room.transform_vector3(LIGHT));
        let rect = image_box(sim, &solid, from_camera.inverse())?;
        Some(Shape { solid, owner, from_camera, light, rect })
    });
    let ray_x = (0..width).map(|x| (x as f32 - lens.cx) / lens.fx).collect();
    let stage = Stage { sim, shapes: shapes.collect(), ray_x, noise_seed };

    let mut color = Image::from_fn(width, height, |_, _| Rgb::default());
    let mut depth = Image::from_fn(width, height, |_, _| 0);
    let mut nearest = Image::from_fn(width, height, |_, _| NOTHING);
    let rows = (color.pixels_mut().chunks_mut(width))
        .zip(depth.pixels_mut().chunks_mut(width))
        .zip(nearest.pixels_mut().chunks_mut(width));
    threads.map(rows.enumerate(), |(y, ((color, depth), nearest))| {
        stage.row(y, color, depth, nearest)
    });
    let sightings = (0..sim.objects.len()).map(|id| stage.sighting(id, &nearest)).collect();
    Picture { color, depth, sightings }
}

/// A box in the image around the part of a solid that is in front of the camera.
fn image_box(sim: &Sim, solid: &Solid, to_camera: Affine3A) -> Option<Rect> {
    const NEAR_M: f32 = 0.01;
    let (low, high) = solid.bounds();
    let corner = |i: usize| {
        to_camera.transform_point3(Vec3::select(
            BVec3::new(i & 1 > 0, i & 2 > 0, i & 4 > 0),
            high,
            low,
        ))
    };
    let (mut min, mut max) = (Vec2::INFINITY, Vec2::NEG_INFINITY);
    for (a, b) in (0..8).flat_map(|i| [1, 2, 4].map(|axis| (corner(i), corner(i ^ axis)))) {
        if a.z >= NEAR_M || b.z >= NEAR_M {
            let clipped = if a.z < NEAR_M { a.lerp(b, (NEAR_M - a.z) / (b.z - a.z)) } else { a };
            let pixel = sim.camera.intrinsics.project(clipped);
            (min, max) = (min.min(pixel), max.max(pixel + 1.0));
        }
    }
    let rect =
        Rect { x0: min.x as usize, y0: min.y as usize, x1: max.x as usize, y1: max.y as usize };
    rect.intersection(Rect { x0: 0, y0: 0, x1: sim.size.0, y1: sim.size.1 })
}

impl Stage<'_> {
    fn ray_y(&self, y: usize) -> f32 {
        let lens = self.sim.camera.intrinsics;
        (y as f32 - lens.cy) / lens.fy
    }

    /// Calls `each` with the column and depth of every pixel of row `y` in a shape's box.
    #[inline]
    fn cast(&self, shape: &Shape, y: usize, mut each: impl FnMut(usize, f32)) {
        if (shape.rect.y0..shape.rect.y1).contains(&y) {
            let Affine3A { matrix3: turn, translation: origin } = shape.from_camera;
            let middle = turn.y_axis * self.ray_y(y) + turn.z_axis;
            for x in shape.rect.x0..shape.rect.x1 {
                each(x, shape.solid.hit(origin, middle + turn.x_axis * self.ray_x[x]));
            }
        }
    }

    fn row(&self, y: usize, color: &mut [Rgb], depth: &mut [u16], nearest: &mut [u32]) {
        let (mut z_m, mut dropout) = (vec![f32::INFINITY; color.len()], vec![0.0; color.len()]);
        for (shape, index) in self.shapes.iter().zip(0..) {
            self.cast(shape, y, |x, hit_m| {
                if hit_m < z_m[x] {
                    (z_m[x], nearest[x]) = (hit_m, index);
                }
            });
        }
        let ray_y = self.ray_y(y);
        for (x, pixel) in color.iter_mut().enumerate() {
            let mut light = Vec3::splat(0.5);
            if let Some(shape) = self.shapes.get(nearest[x] as usize) {
                (light, dropout[x]) =
                    self.shade(shape, Vec3A::new(self.ray_x[x], ray_y, 1.0), z_m[x]);
            }
            let grain = (sensor::hash(self.noise_seed, y, x) & 3) as f32;
            let levels = Vec3A::from(light).sqrt() * 252.0 + grain;
            *pixel = levels.to_array().map(|level| level as u8).into();
        }
        sensor::measure_row(
            &z_m,
            &dropout,
            y,
            self.sim.camera.intrinsics.fx,
            self.noise_seed,
            depth,
        );
    }

    /// The linear colour where a ray meets a shape, and the chance that it returns no depth.
    #[inline]
    fn shade(&self, shape: &Shape, ray: Vec3A, z_m: f32) -> (Vec3, f32) {
        let ray = shape.from_camera.matrix3 * ray;
        let point = Vec3::from(shape.from_camera.translation + ray * z_m);
        let (normal, to_eye) = (shape.solid.normal(point), Vec3::from(-ray.normalize()));
        let normal = if normal.dot(to_eye) < 0.0 { -normal } else { normal };
        let lit = 0.42 + 0.1 * normal.z + 0.6 * normal.dot(shape.light).max(0.0);
        let grazing = (1.0 - normal.dot(to_eye) / 0.22).max(0.0);
        match shape.owner {
            Owner::Room(finish) => {
                let shadows = self.sim.objects.iter().map(|object| daylight(object, point));
                let daylight = if point.z.abs() < 1e-3 { shadows.product() } else { 1.0 };
                (finish.paint(point) * lit * daylight, 0.002 + grazing * grazing)
            }
            Owner::Object(id) => {
                let object = &self.sim.objects[id];
                let gloss = normal.dot((shape.light + to_eye).normalize()).max(0.0).powi(48);
                let holes = if object.kind() == Kind::Can { 0.15 } else { 0.005 };
                let low = (1.0 - point.z / 0.05).max(0.0);
                (
                    object.paint(point, normal) * lit * (1.0 - 0.25 * low) + 0.3 * gloss,
                    holes + grazing,
                )
            }
        }
    }

    fn sighting(&self, id: usize, nearest: &Image<u32>) -> Option<(Rect, Mask, f32)> {
        let is_own = |shape: &&Shape| matches!(shape.owner, Owner::Object(owner) if owner == id);
        let shows =
            |x: usize, y: usize| self.shapes.get(nearest[(x, y)] as usize).filter(is_own).is_some();
        let enclose = |a: Rect, b: Rect| Rect {
            x0: a.x0.min(b.x0),
            y0: a.y0.min(b.y0),
            x1: a.x1.max(b.x1),
            y1: a.y1.max(b.y1),
        };
        let area = self.shapes.iter().filter(is_own).map(|shape| shape.rect).reduce(enclose)?;
        let mut unhidden = Image::from_fn(area.width(), area.height(), |_, _| false);
        for shape in self.shapes.iter().filter(is_own) {
            for y in shape.rect.y0..shape.rect.y1 {
                self.cast(shape, y, |x, z_m| {
                    unhidden[(x - area.x0, y - area.y0)] |= z_m.is_finite()
                });
            }
        }
        let pixels = (area.y0..area.y1).flat_map(|y| (area.x0..area.x1).map(move |x| (x, y)));
        let seen = pixels.filter(|&(x, y)| shows(x, y));
        let rect =
            seen.map(|(x, y)| Rect { x0: x, y0: y, x1: x + 1, y1: y + 1 }).reduce(enclose)?;
        let mask =
            Image::from_fn(rect.width(), rect.height(), |x, y| shows(rect.x0 + x, rect.y0 + y));
        let count = |mask: &Mask| mask.pixels().iter().filter(|&&inside| inside).count() as f32;
        let visible = count(&mask) / count(&unhidden);
        Some((rect, mask, visible))
    }
}

/// The share of light that an object's soft shadow leaves at a point on its support.
#[inline]
fn daylight(object: &Object, point: Vec3) -> f32 {
    let (size_m, from_foot) = (object.size_m(), point.truncate() - object.position_m);
    if from_foot.length_squared() > (size_m.x + 0.6 * size_m.z).powi(2) {
        return 1.0;
    }
    let cast_m = -LIGHT.truncate() * 0.6 * size_m.z;
    let along = (from_foot.dot(cast_m) / cast_m.length_squared()).clamp(0.0, 1.0);
    let own = Vec2::from_angle(-object.yaw_rad).rotate(from_foot - cast_m * along);
    let edge = (((own / size_m.truncate()).length() - 0.35) / 0.35).clamp(0.0, 1.0);
    1.0 - (0.55 - 0.25 * along) * (1.0 - edge * edge * (3.0 - 2.0 * edge))
}
