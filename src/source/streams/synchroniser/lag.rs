//! Estimating the lag: how much later than its colour image a depth image arrives.
//!
//! `beat` is the time from one image of a stream to the next, by their arrival.

use super::SECOND;
use super::timeline::{Ns, Times, median};

/// The longest lag that is tried, in beats.
const MOST_BEATS: Ns = 16;

/// The image that arrived nearest to `time`.
fn nearest(images: &[Times], time: Ns) -> Option<&Times> {
    let after = images.partition_point(|image| image.arrival < time);
    let around = images.iter().skip(after.saturating_sub(1)).take(2);
    around.min_by_key(|image| (image.arrival - time).abs())
}

/// For each colour image that has a depth image within `reach` of `lag`, how much later that is.
fn differences(
    colors: &[Times],
    depths: &[Times],
    lag: Ns,
    reach: Ns,
) -> impl Iterator<Item = Times> {
    colors.iter().filter_map(move |color| {
        let depth = nearest(depths, color.arrival + lag)?;
        let (stamp, arrival) = (depth.stamp - color.stamp, depth.arrival - color.arrival);
        ((arrival - lag).abs() <= reach).then_some(Times { stamp, arrival })
    })
}

/// The differences in stamp of the pairs that `lag` makes.
pub(super) fn skews(
    colors: &[Times],
    depths: &[Times],
    lag: Ns,
    reach: Ns,
) -> impl Iterator<Item = Ns> {
    differences(colors, depths, lag, reach).map(|difference| difference.stamp)
}

/// Whether images that arrive together are stamped over a second apart, and none alike.
pub(super) fn are_on_two_clocks(colors: &[Times], depths: &[Times]) -> bool {
    let (few, many) = if colors.len() < depths.len() { (colors, depths) } else { (depths, colors) };
    let apart = median(skews(few, many, 0, Ns::MAX).map(Ns::abs));
    apart > Some(SECOND) && !few.iter().any(|a| many.iter().any(|b| a.stamp == b.stamp))
}

/// The lag of the pairs that stamps make.
pub(super) fn by_stamps(colors: &[Times], depths: &[Times]) -> Option<Ns> {
    median(colors.iter().filter_map(|color| {
        let lags = depths.iter().map(|depth| (depth.stamp, depth.arrival - color.arrival));
        Some(lags.min_by_key(|(stamp, lag)| ((stamp - color.stamp).abs(), lag.abs()))?.1)
    }))
}

/// The lag where stamps cannot pair images. Arrival gives it only up to a whole number of beats.
/// `firsts` is the lag between the streams' first images.
/// With `or_nearest`, the shortest is taken when nothing chooses among those.
pub(super) fn by_arrival(
    colors: &[Times],
    depths: &[Times],
    firsts: Ns,
    beat: Ns,
    slack: Ns,
    or_nearest: bool,
) -> Option<Ns> {
    let lags: Vec<_> = differences(colors, depths, 0, beat / 2).map(|d| d.arrival).collect();
    let support = |lag: Ns| lags.iter().filter(|other| (*other - lag).abs() <= beat / 8).count();
    let commonest = lags.iter().copied().max_by_key(|&lag| support(lag))?;
    let shortest = refined(colors, depths, commonest, beat);
    let shifted = |beats: Ns| refined(colors, depths, shortest + beats * beat, beat);

    // Coarse stamps change at the same frame in both streams.
    let pairs = |lag: Ns| skews(colors, depths, lag, beat / 3);
    let most = pairs(shortest).count();
    let agrees = |&lag: &Ns| 2 * pairs(lag).count() > most && pairs(lag).all(|s| s.abs() <= slack);
    let mut agreeing: Vec<_> = (-MOST_BEATS..=MOST_BEATS).map(shifted).filter(agrees).collect();
    agreeing.dedup_by(|a, b| (*a - *b).abs() <= beat / 3);
    let by_order = refined(colors, depths, firsts, beat);
    if let [only] = agreeing[..] {
        // Images that are each stamped as they are sent can have a second's end between them, which
        // looks like a lag that is one beat off.
        let is_next = (only - shortest).abs() < beat * 3 / 2;
        let is_doubtful = only < 0 || (by_order - shortest).abs() <= beat / 3;
        return Some(if is_next && is_doubtful { shortest } else { only });
    }

    // Otherwise the order must agree with the time of arrival, or one of them must be plain.
    let lag = if (-beat * 11 / 20..=beat * 2 / 3).contains(&by_order) {
        // The range is longer on one side, since drivers send colour before depth.
        by_order
    } else {
        let limit = if by_order.abs() < beat { beat / 5 } else { beat / 3 };
        (or_nearest || shortest.abs() <= limit).then_some(shortest)?
    };
    (agreeing.is_empty() || agrees(&lag)).then_some(lag)
}

/// The lag within half a beat of `lag` that the images show.
pub(super) fn refined(colors: &[Times], depths: &[Times], lag: Ns, beat: Ns) -> Ns {
    median(differences(colors, depths, lag, (beat - 1) / 2).map(|d| d.arrival)).unwrap_or(lag)
}

/// Whether images arrive so evenly that a partner is not mistaken for its neighbour. With arrival
/// at random, half of them would pass.
pub(super) fn is_steady(colors: &[Times], depths: &[Times], lag: Ns, beat: Ns) -> bool {
    let within = |reach| differences(colors, depths, lag, reach).count();
    20 * within(beat / 4) >= 17 * within((beat - 1) / 2)
}
