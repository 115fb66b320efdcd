//! Tells objects from noise and from parts of the furniture.

use super::FinderSettings;
use super::cluster::{Piece, edge};
use super::outline::QUARTER;
use super::support::Support;

const MIN_CELLS: usize = 25;
const MIN_HEIGHT_M: f32 = 0.02;
const MIN_LENGTH_M: f32 = 0.025;

pub(super) fn is_object(piece: &Piece, supports: &[Support], settings: &FinderSettings) -> bool {
    let support = &supports[piece.support];
    (settings.range_m.0..=settings.range_m.1).contains(&piece.depth_m())
        && has_object_size(piece, support, settings.max_size_m)
        && stands_on(piece, support)
        && is_free_standing(piece, support)
        && !is_background(piece, support, supports)
        && !is_leg(piece, support, supports)
}

/// Whether it rises to just under a higher support, or is a pole standing on open ground.
fn is_leg(piece: &Piece, support: &Support, supports: &[Support]) -> bool {
    let top_m = support.point_m(piece.outline.centre().extend(piece.top_m));
    let carries = |higher: &Support| {
        let local_m = higher.local_m(top_m);
        local_m.z > -0.4 * (piece.top_m - local_m.z).min(0.3)
            && higher.outline.distance(local_m.truncate()) < 0.08
    };
    supports[..piece.support].iter().any(carries)
        || !support.is_table && piece.top_m > 0.15 && piece.top_m > 4.5 * piece.outline.length()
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
        // A surface seen at a glancing angle loses its far edge.
        let lost_m = 0.012 * centre_m.length() / support.plane.offset_m * piece.depth_m();
        let lost_m = if piece.count(edge::FURNITURE) < 5 { lost_m.min(0.12) } else { 0.0 };
        return support.outline.gap(&piece.outline) < 0.01 + lost_m && outside_m < 0.06 + lost_m;
    }
    outside_m < 0.0
        && piece.count(edge::HIDDEN_FOOT) as f32 * piece.spacing_m > 0.25 * piece.outline.width()
        && (support.is_table || piece.top_m < 0.35)
}

fn is_free_standing(piece: &Piece, support: &Support) -> bool {
    let (rim, joined) = (piece.count(edge::ANY), piece.count(edge::FURNITURE));
    let at_the_edge = support.outline.distance(piece.outline.centre()) > -0.01;
    // What is left of a wall's fittings is flat against it.
    let is_thin = piece.outline.width() < 0.03 + piece.spacing_m;
    !piece.rises_on()
        && joined
            * if !support.is_table {
                16
            } else if at_the_edge {
                9
            } else {
                5
            }
            < rim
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
    let is_lower = support.drop_m > main.drop_m && !support.is_level_with(main);
    let doubts = edge::FURNITURE | edge::ROOF | edge::BORDER;
    if !is_lower {
        return 10 * piece.count(doubts) > piece.count(edge::ANY);
    }
    let centre_m = piece.outline.centre();
    piece.count(doubts | edge::WALL | edge::HIDDEN_FOOT) > 1
        || piece.top_m < 0.03
        || piece.points.len() < 3 * MIN_CELLS
        || centre_m.y > main.outline.high[QUARTER]
}
