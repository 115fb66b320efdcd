//! Tells objects from noise and from parts of the furniture.

use super::FinderSettings;
use super::cluster::{Piece, edge};
use super::support::Support;

const MIN_CELLS: usize = 14;
const MIN_HEIGHT_M: f32 = 0.015;
const MIN_LENGTH_M: f32 = 0.025;

pub(super) fn is_object(piece: &Piece, supports: &[Support], settings: &FinderSettings) -> bool {
    let support = &supports[piece.support];
    (settings.range_m.0..=settings.range_m.1).contains(&piece.depth_m())
        && has_object_size(piece, support, settings.max_size_m)
        && stands_on(piece, support)
        && is_free_standing(piece, support)
        && !is_background(piece, support, supports)
}

fn has_object_size(piece: &Piece, support: &Support, max_size_m: f32) -> bool {
    let length_m = piece.outline.length();
    piece.points.len() >= MIN_CELLS
        && piece.top_m > MIN_HEIGHT_M.max(2.0 * support.tolerance.at(piece.depth_m()))
        && length_m.max(piece.top_m) > MIN_LENGTH_M
        && length_m.max(piece.top_m) < max_size_m
}

/// Whether it is over the support and reaches down to it, as far as the camera could tell.
fn stands_on(piece: &Piece, support: &Support) -> bool {
    let centre_m = piece.outline.centre();
    let outside_m = support.outline.distance(centre_m);
    // Looking straight down, a camera sees an object's top alone.
    let above_m = (support.plane.offset_m - piece.top_m).max(0.0);
    let steepness = above_m / above_m.hypot(centre_m.length());
    let unseen_m = 0.025 + 2.0 * piece.spacing_m + piece.top_m * steepness.powi(4);
    if piece.bottom_m < unseen_m {
        let touches = support.outline.gap(&piece.outline) < 0.01;
        return touches && outside_m < 0.06;
    }
    outside_m < 0.0 && 8 * piece.count(edge::HIDDEN_FOOT) > piece.count(edge::ANY)
}

fn is_free_standing(piece: &Piece, support: &Support) -> bool {
    let (rim, joined) = (piece.count(edge::ANY), piece.count(edge::FURNITURE));
    let at_the_edge = support.outline.distance(piece.outline.centre()) > -0.01;
    // What is left of a wall's fittings is flat against it.
    let is_thin = piece.outline.width() < 0.03 + piece.spacing_m;
    !piece.rises_on()
        && joined * if at_the_edge { 16 } else { 5 } < rim
        && piece.count(edge::WALL) * if is_thin || at_the_edge { 8 } else { 2 } < rim
        && 6 * piece.count(edge::ROOF) < rim
        && (!piece.from_furniture || piece.top_m > 0.05 && piece.count(edge::BORDER) == 0)
}

/// Away from the surface that the camera looks at, most things are furniture. There an object
/// must be seen whole and apart, and on a lower surface it must not be behind the main one.
fn is_background(piece: &Piece, support: &Support, supports: &[Support]) -> bool {
    let Some(main) = supports.iter().find(|other| other.main && !support.main) else {
        return false;
    };
    let is_lower = support.drop_m > main.drop_m + 0.05;
    let doubts = edge::FURNITURE | edge::ROOF | edge::BORDER;
    if !is_lower {
        return 10 * piece.count(doubts) > piece.count(edge::ANY);
    }
    let centre_m = piece.outline.centre();
    piece.count(doubts | edge::WALL | edge::HIDDEN_FOOT) > 1
        || piece.top_m < 0.03
        || centre_m.y > main.outline.high[super::outline::DIRECTIONS / 2]
}
