use faer::Mat;
use glam::{Quat, Vec3};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::plane::Plane;
use super::signals::{GRID, Signals, nearest_seeds};
use super::*;
use crate::Threads;
use crate::model::CodePooling;

const PENALTY: Penalty = Penalty { gamma: 0.1, lambda: 0.05 };

fn unit_columns(rows: usize, columns: usize, seed: u64) -> Mat<f32> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut atoms = Mat::from_fn(rows, columns, |_, _| random.sample::<f32, _>(StandardNormal));
    (0..columns).for_each(|column| assert!(dictionary::normalise(atoms.col_as_slice_mut(column))));
    atoms
}

fn dense(codes: &Codes, signals: usize, atoms: usize) -> Mat<f32> {
    let mut all = Mat::zeros(signals, atoms);
    codes.for_each(|signal, atom, value| all[(signal, atom)] = value);
    all
}

#[test]
fn codes_meet_the_optimality_conditions() {
    for (length, count) in [(64, 64), (20, 37), (96, 2048), (33, 301)] {
        let (atoms, mut signals) =
            (unit_columns(length, count, 1), unit_columns(length, 75, 2).transpose().to_owned());
        signals.row_mut(3).fill(0.0);
        let codes = dense(
            &Coder::new(atoms.clone(), PENALTY).code(signals.as_ref(), Threads::ONE),
            75,
            count,
        );
        let slopes =
            (&signals - &codes * atoms.transpose()) * &atoms - &codes * f64::from(PENALTY.lambda);
        for (i, j) in (0..75).flat_map(|i| (0..count).map(move |j| (i, j))) {
            let (slope, code) = (slopes[(i, j)], codes[(i, j)]);
            let violation = if code == 0.0 {
                slope.abs() - PENALTY.gamma
            } else {
                (slope - PENALTY.gamma * code.signum()).abs()
            };
            assert!(violation < 0.1 * PENALTY.gamma, "{length}x{count}: {violation}");
        }
        assert!(codes.row(3).norm_max() == 0.0 && codes.norm_max() > 0.1);
    }
}

#[test]
fn learning_finds_the_atoms_that_made_the_signals() {
    let (truth, mut random) = (unit_columns(24, 16, 3), Xoshiro256PlusPlus::seed_from_u64(4));
    let mixes = Mat::from_fn(40_000, 16, |_, _| {
        if random.random_bool(0.15) { random.random_range(-1.0..1.0f32) } else { 0.0 }
    });
    let learned =
        learn_dictionary((mixes * truth.transpose()).as_ref(), 16, PENALTY, crate::Task::default());
    let likeness = truth.transpose() * &learned;
    assert!(likeness.row_iter().filter(|row| row.norm_max() > 0.98).count() >= 14);
    assert!(learned.col_iter().all(|atom| (atom.norm_l2() - 1.0).abs() < 1e-5));
}

/// Points on the near side of a ball of 6 cm, moved by `turn` and `shift`, with their true normals.
fn ball(turn: Quat, shift: Vec3) -> Vec<(Vec3, Vec3, usize)> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(5);
    let mut one = |index| {
        let normal =
            Vec3::from([(); 3].map(|()| random.sample::<f32, _>(StandardNormal))).normalize();
        let normal = turn * normal.with_z(-normal.z.abs());
        (0.06 * normal + shift, normal, index)
    };
    let mut points: Vec<_> = (0..1500).map(&mut one).collect();
    points.sort_by(|a, b| a.0.y.total_cmp(&b.0.y));
    points
}

fn cloud_of(points: &[(Vec3, Vec3, usize)]) -> Cloud {
    Cloud::new(&points.iter().map(|point| point.0).collect::<Vec<_>>())
}

#[test]
fn a_balls_normals_point_out_of_it_and_its_spin_image_is_an_arc() {
    let points = ball(Quat::IDENTITY, Vec3::Z);
    let (cloud, index) =
        (cloud_of(&points), points.iter().position(|point| point.1.z < -0.99).unwrap());
    assert!(
        cloud
            .iter()
            .zip(&points)
            .all(|(found, truth)| truth.1.z > -0.4 || found.1.dot(truth.1) > 0.99)
    );
    let image = &SpinGrid::PAPER.images(&cloud)[index * 256..][..256];
    assert!((image.iter().sum::<f32>() - 1.0).abs() < 1e-4);
    for (node, _) in image.iter().enumerate().filter(|(_, share)| **share > 1e-3) {
        let (out, along) =
            ((node / 16) as f32 * 0.05 / 15.0, (node % 16) as f32 * 0.1 / 15.0 - 0.05);
        assert!((out.hypot(along + 0.06) - 0.06).abs() < 0.01);
    }
}

#[test]
fn spin_images_and_fpfh_do_not_change_when_the_cloud_is_rotated_and_moved() {
    let turn = Quat::from_rotation_z(2.0) * Quat::from_rotation_x(0.2);
    let (here, there) = (ball(Quat::IDENTITY, Vec3::Z), ball(turn, Vec3::new(0.1, -0.05, 1.4)));
    type Describe = fn(&Cloud) -> Vec<f32>;
    let describers: [(Describe, f32); 2] =
        [(|c| SpinGrid::PAPER.images(c), 0.02), (|c| fpfh(c, 0.025), 0.3)];
    for (describe, tolerance) in describers {
        let [a, b] = [&here, &there].map(|points| describe(&cloud_of(points)));
        let length = a.len() / here.len();
        for (i, point) in here.iter().enumerate().filter(|(_, point)| point.1.z < -0.8) {
            let j = there.iter().position(|other| other.2 == point.2).unwrap();
            let change: f32 =
                (0..length).map(|k| (a[i * length + k] - b[j * length + k]).abs()).sum();
            assert!(change < tolerance, "{change}");
        }
    }
}

#[test]
fn a_plane_facing_the_camera_fills_the_middle_bins() {
    let points: Vec<_> = (0..400)
        .map(|i| Vec3::new((i % 20) as f32 - 9.5, (i / 20) as f32 - 9.5, 200.0) * 0.004)
        .collect();
    let cloud = Cloud::new(&points);
    let (local, global) = (fpfh(&cloud, 0.02), vfh(&cloud));
    assert!([5, 16, 27].iter().all(|&bin| (local[210 * 44 + bin] - 1.0).abs() < 1e-4));
    assert!([22, 67, 112, 283].iter().all(|&bin| (global[bin] - 1.0).abs() < 1e-4));
}

#[test]
fn normalisation_ignores_brightness_and_contrast_and_pads_with_zeros() {
    let image = Plane::from_fn(151, 90, |x, y| ((x * x + 3 * y) % 23) as f32 / 23.0);
    let [plain, bright] = [image.map(|v| 0.5 * v + 0.3), image]
        .map(|plane| Signals::of_images(&[&[plane]]).band(0..GRID, &mut Vec::new()).to_owned());
    assert!((&plain - &bright).norm_max() < 1e-4 && plain.row(0).norm_max() == 0.0);
    assert!((0.8..1.2).contains(&plain.row(68 * GRID + 68).norm_l2()));
}

#[test]
fn each_pixel_takes_its_nearest_seed() {
    let seeds = [[3.0, 4.0], [30.0, 2.0], [17.0, 19.0]];
    let nearest = nearest_seeds(&seeds, 40, 20);
    for (x, y) in (0..20).flat_map(|y| (0..40).map(move |x| (x, y))) {
        let distance = |seed: &[f32; 2]| (seed[0] - x as f32).hypot(seed[1] - y as f32);
        assert!(
            seeds
                .iter()
                .all(|seed| distance(&seeds[nearest[(x, y)] as usize]) <= distance(seed) + 0.5)
        );
    }
}

#[test]
fn the_odd_one_out_is_the_most_salient() {
    let in_dot = |x: usize, y: usize| (x % 30).abs_diff(15) < 5 && (y % 30).abs_diff(15) < 5;
    let odd = |x: usize, y: usize| (x / 30, y / 30) == (3, 1);
    let colored = [[0.9, 0.6], [0.45, 0.6], [0.45, 0.6]].map(|[own, usual]| {
        Plane::from_fn(150, 150, |x, y| {
            if !in_dot(x, y) {
                0.3
            } else if odd(x, y) {
                own
            } else {
                usual
            }
        })
    });
    let in_bar = |along: usize, across: usize| {
        (along % 30).abs_diff(15) < 9 && (across % 30).abs_diff(15) < 2
    };
    let turned = [Plane::from_fn(150, 150, |x, y| {
        f32::from(if odd(x, y) { in_bar(y, x) } else { in_bar(x, y) })
    })];
    for planes in [&colored[..], &turned] {
        let map = saliency::saliency(planes);
        let peak = crate::heads::best(map.pixels()).unwrap();
        assert!(odd(peak % 150, peak / 150), "{peak}");
    }
}

#[test]
fn each_pooling_follows_its_equation() {
    let coder = Coder::new(unit_columns(64, 8, 6), PENALTY);
    let image = Plane::from_fn(151, 151, |x, y| ((x * x + y * y * 3) % 31) as f32);
    let weights = Plane::from_fn(GRID, GRID, |x, _| x as f32 / GRID as f32);
    for pooling in [CodePooling::Average, CodePooling::Max, CodePooling::Saliency] {
        let signals = Signals::of_images(&[std::slice::from_ref(&image)]);
        let codes = dense(
            &coder.code(signals.band(0..GRID, &mut Vec::new()), Threads::ONE),
            GRID * GRID,
            8,
        );
        let sight = Sight {
            signals,
            weights: (pooling == CodePooling::Saliency).then(|| weights.clone()),
            pooling,
        };
        // Atom 5 in the window one down and two across from the group at (7, 3).
        let window = (0..16)
            .map(|i| (4 * 9 + i % 4, 4 * 4 + i / 4))
            .map(|(x, y)| (codes[(y * GRID + x, 5)].abs(), weights[(x, y)]));
        let expected = match pooling {
            CodePooling::Average => window.map(|(code, _)| code / 16.0).sum(),
            CodePooling::Max => window.map(|(code, _)| code).fold(0.0, f32::max),
            CodePooling::Saliency => window.map(|(code, weight)| code * weight).fold(0.0, f32::max),
        };
        assert!(
            expected > 0.0
                && (sight.groups(&coder)[(3 * 31 + 7, 5 * 16 + 6)] - expected).abs() < 1e-3
        );
    }
}
