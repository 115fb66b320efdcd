//! Puts back together the pieces that holes, self-occlusion or a wrong cut made of one object.

use glam::{Mat3, Vec2, Vec3};

use super::cluster::Piece;
use super::outline::{Outline, nearest_direction};

/// Only the largest pieces of a frame are looked at, which bounds the pairs.
const MAX_PIECES: usize = 384;
/// No two parts of one object are seen farther apart than this.
const MAX_GAP_M: f32 = 0.09;

pub(super) fn join(mut pieces: Vec<Piece>) -> Vec<Piece> {
    pieces.sort_by_key(|piece| std::cmp::Reverse(piece.points.len()));
    pieces.truncate(MAX_PIECES);
    // Once a vessel has its two walls, it may claim a part that neither could.
    for _ in 0..2 {
        let count = pieces.len();
        let mut wholes: Vec<Piece> = Vec::with_capacity(count);
        for part in pieces {
            let owner = (wholes.iter_mut().filter(|whole| whole.support == part.support))
                .map(|whole| (whole.outline.gap(&part.outline), whole))
                .filter(|(gap_m, whole)| *gap_m < MAX_GAP_M && belongs(&part, whole, *gap_m))
                .min_by(|a, b| a.0.total_cmp(&b.0));
            match owner {
                Some((_, whole)) => whole.absorb(part),
                None => wholes.push(part),
            }
        }
        pieces = wholes;
        if pieces.len() == count {
            break;
        }
    }
    pieces
}

fn belongs(part: &Piece, whole: &Piece, gap_m: f32) -> bool {
    if part.from_furniture != whole.from_furniture {
        return false;
    }
    let slack_m = whole.spacing_m;
    let (length_m, width_m) = (part.outline.length(), part.outline.width());
    // Seen from above, it is mostly within the other: a lid, the inside of a bowl.
    let inside = whole.outline.distance(part.outline.centre()) < 0.5 * slack_m
        || part.outline.distance(whole.outline.centre()) < 0.0;
    // A scrap beyond a hole, a handle or a brim.
    let is_crumb = length_m < 0.035 || width_m < 0.02 && part.bottom_m > 0.02;
    let is_handle = length_m < 0.06
        && (0.6 * whole.top_m..whole.top_m).contains(&part.top_m)
        && gap_m < slack_m;
    let is_brim =
        part.top_m < 0.04 && length_m > 1.5 * part.top_m && whole.top_m > 2.0 * part.top_m;
    let scrap = 2 * part.points.len() < whole.points.len()
        && part.top_m < whole.top_m + 0.03
        && (is_crumb || is_handle || is_brim);

    // The top or back of something shiny: the two together are no bigger than a can.
    let slim = whole.outline.union(&part.outline).length() < 0.075 + slack_m;
    inside
        || scrap && gap_m < 0.012 + 2.0 * slack_m
        || slim
        || share_a_rim(part, whole)
        || is_far_wall(part, whole)
        || is_far_wall(whole, part)
}

/// Whether `far` is seen over the rim of `near`, no higher or wider than it, and no farther behind
/// than `near` is wide. This holds for a cup too distant or too shiny to show a circle.
fn is_far_wall(far: &Piece, near: &Piece) -> bool {
    let (slack_m, sight) = (0.006 + near.spacing_m, near.outline.centre().normalize_or_zero());
    let (along, across) = (nearest_direction(sight), nearest_direction(sight.perp()));
    let both = near.outline.union(&far.outline);
    let (deep_m, wide_m) = (both.extent(along), both.extent(across));
    let is_level = (far.top_m - near.top_m).abs() < slack_m;
    let is_cup = far.top_m < near.top_m + slack_m
        && (is_level || far.bottom_m > near.bottom_m + 0.01)
        && deep_m < 1.1 * wide_m + 2.0 * slack_m + if is_level { 0.025 } else { 0.0 };
    // A dome's crown rises behind its front.
    let is_dome =
        far.top_m < 1.4 * near.top_m && deep_m < 0.8 * wide_m && 1.2 * near.top_m < wide_m;
    far.outline.centre().length() > near.outline.centre().length()
        && wide_m
            < near.outline.extent(across).max(if is_level {
                far.outline.extent(across)
            } else {
                0.0
            }) + 2.0 * slack_m
        && (is_cup || is_dome)
}

/// Whether the highest points of both lie on one level circle, as a cup's two walls do.
fn share_a_rim(a: &Piece, b: &Piece) -> bool {
    let slack_m = a.spacing_m.max(0.004);
    if (a.top_m - b.top_m).abs() > 0.012 + 2.0 * slack_m {
        return false;
    }
    let origin = a.outline.centre();
    let rim = |piece: &Piece| -> Vec<Vec2> {
        let high = piece.points.iter().filter(|p| p.height_m > piece.top_m - 0.008 - slack_m);
        high.map(|point| point.at_m - origin).collect()
    };
    let rims = [rim(a), rim(b)];
    // Least squares on |p|² = 2 centre . p + constant.
    let (mut normal, mut target) = (Mat3::ZERO, Vec3::ZERO);
    for point in rims.iter().flatten() {
        let row = point.extend(1.0);
        normal += Mat3::from_cols(row * row.x, row * row.y, row);
        target += row * point.length_squared();
    }
    let Some(solution) = normal.try_inverse().map(|inverse| inverse * target) else { return false };
    let centre = solution.truncate() / 2.0;
    let radius_m = (solution.z + centre.length_squared()).sqrt();
    let fits = |rim: &Vec<Vec2>| {
        let error_m: f32 = rim.iter().map(|p| (p.distance(centre) - radius_m).abs()).sum();
        // Any two small tops lie on some circle; a rim goes a good way round it.
        error_m < rim.len() as f32 * (0.04 * radius_m + 0.7 * slack_m)
            && Outline::around(rim.iter().copied()).length() > 0.7 * radius_m
    };
    // A vessel is no wider anywhere than its rim and a handle, and its rim is not much wider than it.
    let length_m = a.outline.union(&b.outline).length();
    (1.6 * radius_m..2.0 * radius_m + 0.06).contains(&length_m) && rims.iter().all(fits)
}
