//! Seeded streams whose true pairs are known.

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use super::{Arrival, Reading, Stream, Synchroniser, Unpaired};

const MS: i64 = 1_000_000;
const SECOND: i64 = 1000 * MS;
const PERIOD: i64 = 33_333_333;
const START: i64 = 1_700_000_000 * SECOND;
const FRAMES: usize = 200;

#[derive(Clone, Copy, Debug)]
struct Message {
    stream: Stream,
    /// The frame whose pixels it holds.
    frame: usize,
    stamp_ns: i64,
    logged_ns: i64,
}

/// Each frame's two messages, with these stamps, and depth `lag_ns` behind colour.
fn stamped(stamp: impl Fn(Stream, i64) -> i64, lag_ns: i64) -> Vec<Message> {
    let both = |frame: usize| {
        let time = frame as i64 * PERIOD;
        [(Stream::Color, 0), (Stream::Depth, lag_ns)].map(|(stream, lag_ns)| Message {
            stream,
            frame,
            stamp_ns: stamp(stream, time),
            logged_ns: START + time + lag_ns,
        })
    };
    (0..FRAMES).flat_map(both).collect()
}

fn rising(_: Stream, time: i64) -> i64 {
    START + time
}

fn whole_seconds(_: Stream, time: i64) -> i64 {
    (START + time + 410 * MS) / SECOND * SECOND
}

/// The frames of each pair, and why the other colour images were dropped.
fn play(messages: &[Message], live: bool) -> (Vec<(usize, usize)>, Vec<Unpaired>) {
    let mut messages = messages.to_vec();
    messages.sort_by_key(|message| message.logged_ns);
    let (mut synchroniser, mut last) = (Synchroniser::default(), [None; 2]);
    let mut fates = Vec::new();
    for &Message { stream, frame, stamp_ns, logged_ns } in &messages {
        let (stamp_ns, logged_ns) = (stamp_ns as u64, logged_ns as u64);
        let progress = if live { Reading::Live(logged_ns) } else { Reading::Replaying };
        fates.extend(std::iter::from_fn(|| synchroniser.next(progress)));
        let unchanged = last[stream as usize].replace(frame) == Some(frame);
        let arrival = Arrival { stamp_ns, logged_ns, unchanged, bytes: 1, image: frame };
        synchroniser.push(stream, arrival);
        fates.extend(std::iter::from_fn(|| synchroniser.next(progress)));
    }
    fates.extend(std::iter::from_fn(|| synchroniser.next(Reading::Ended)));
    let colors = messages.iter().filter(|message| message.stream == Stream::Color).count();
    assert_eq!(fates.len(), colors, "each colour image is paired or counted");
    let pairs = fates.iter().filter_map(|fate| fate.ok()).collect();
    (pairs, fates.iter().filter_map(|fate| fate.err()).collect())
}

/// Checks that there are `count` pairs, all right, live and in replay.
#[track_caller]
fn gives(messages: &[Message], count: usize) {
    for live in [false, true] {
        let (pairs, dropped) = play(messages, live);
        assert!(pairs.iter().all(|(color, depth)| color == depth), "live: {live}, {pairs:?}");
        assert_eq!(pairs.len(), count, "live: {live}, {dropped:?}");
    }
}

fn without(
    mut messages: Vec<Message>,
    stream: Stream,
    lost: impl Fn(usize) -> bool,
) -> Vec<Message> {
    messages.retain(|message| message.stream != stream || !lost(message.frame));
    messages
}

#[test]
fn stamps_that_say_nothing_pair_by_arrival() {
    let depth_only = |stream, time| if stream == Stream::Depth { 0 } else { START + time };
    let stamps: [fn(Stream, i64) -> i64; 4] =
        [|_, _| 0, |_, _| START + 7, whole_seconds, depth_only];
    for stamp in stamps {
        for lag_ns in [-12 * MS, 0, MS / 10, 10 * MS, PERIOD / 2, 20 * MS] {
            gives(&stamped(stamp, lag_ns), FRAMES);
            let gaps = without(stamped(stamp, lag_ns), Stream::Depth, |frame| frame % 10 == 3);
            gives(&without(gaps, Stream::Color, |frame| frame % 10 == 4), FRAMES * 8 / 10);
        }
        gives(&without(stamped(stamp, MS), Stream::Depth, |frame| frame < 5), FRAMES - 5);
        gives(&without(stamped(stamp, MS), Stream::Color, |frame| frame < 1), FRAMES - 1);
    }
}

#[test]
fn whole_seconds_reveal_a_lag_of_several_frames() {
    for lag_ns in [25 * MS, 3 * PERIOD, -2 * PERIOD - 5 * MS] {
        gives(&stamped(whole_seconds, lag_ns), FRAMES);
    }
}

#[test]
fn a_second_that_ends_between_two_images_costs_only_their_frame() {
    for lag_ns in [-8 * MS, 8 * MS, 15 * MS] {
        let sent = |stream, time| time + if stream == Stream::Depth { lag_ns } else { 0 };
        let stamp =
            |stream, time| (START + 2 * PERIOD + sent(stream, time) - lag_ns / 2) / SECOND * SECOND;
        gives(&stamped(stamp, lag_ns), FRAMES - 6);
    }
}

#[test]
fn order_decides_where_no_time_does() {
    for stamp in [|_, _| 0, whole_seconds] {
        let mut messages = without(stamped(stamp, 0), Stream::Depth, |frame| frame % 10 == 3);
        messages.iter_mut().for_each(|message| message.logged_ns = 0);
        assert!(play(&messages, false).0.iter().all(|(color, depth)| color == depth));
        assert_eq!(play(&messages, false).0.len(), FRAMES * 9 / 10);
    }
}

#[test]
fn nothing_is_paired_where_order_and_arrival_disagree() {
    let (pairs, dropped) = play(&stamped(|_, _| 0, 25 * MS), false);
    assert_eq!((pairs.len(), dropped[0]), (0, Unpaired::Ambiguous));
}

#[test]
fn a_stream_that_stalls_or_repeats_itself_gives_no_more_frames() {
    for stream in [Stream::Depth, Stream::Color] {
        for last in [0, 1, 50] {
            gives(&without(stamped(rising, MS), stream, |frame| frame > last), last + 1);
            let mut messages = stamped(rising, MS);
            for message in messages.iter_mut().filter(|m| m.stream == stream && m.frame > last) {
                (message.frame, message.stamp_ns) = (last, START + last as i64 * PERIOD);
            }
            gives(&messages, last + 1);
        }
        gives(&without(stamped(rising, MS), stream, |frame| (20..120).contains(&frame)), 100);
    }
}

#[test]
fn no_frame_is_lost_to_a_clock_that_jumps() {
    let sizes =
        [-PERIOD, -2 * PERIOD, -50 * MS, -15 * PERIOD, -900 * MS, -3600 * SECOND, SECOND / 2];
    for (size, lag_ns) in sizes.into_iter().flat_map(|size| [(size, MS), (size, 3 * PERIOD)]) {
        for at in [2, 100] {
            let jump = |time| START + time + if time >= at * PERIOD { size } else { 0 };
            gives(&stamped(|_, time| jump(time), lag_ns), FRAMES);
        }
    }
}

#[test]
fn streams_on_two_clocks_pair_by_arrival() {
    for own in [Stream::Color, Stream::Depth] {
        let apart = |from: i64, size: i64| {
            let moved = move |stream, time| stream == own && time >= from * PERIOD;
            stamped(move |s, time| START + time + if moved(s, time) { size } else { 0 }, 2 * MS)
        };
        for size in [-3600 * SECOND, 5 * SECOND] {
            gives(&apart(0, size), FRAMES);
        }
        for size in [-3600 * SECOND, -15 * PERIOD, -410 * MS, 15 * PERIOD] {
            gives(&apart(100, size), FRAMES);
        }
    }
}

#[test]
fn a_slower_depth_camera_serves_each_colour_image_near_it() {
    let (pairs, _) = play(&without(stamped(rising, MS), Stream::Depth, |f| f % 3 != 0), false);
    assert_eq!(pairs.len(), FRAMES);
    assert!(pairs.iter().all(|(color, depth)| color.abs_diff(*depth) <= 1));
}

#[test]
fn a_steady_live_frame_is_given_as_soon_as_it_is_whole() {
    for skew in [0, 4 * MS] {
        let mut synchroniser = Synchroniser::default();
        let stamp =
            |stream, time| START + 5 + time + if stream == Stream::Depth { skew } else { 0 };
        for Message { stream, frame, stamp_ns, logged_ns } in stamped(stamp, MS) {
            let (stamp_ns, logged_ns) = (stamp_ns as u64, logged_ns as u64);
            synchroniser.push(
                stream,
                Arrival { stamp_ns, logged_ns, unchanged: false, bytes: 1, image: frame },
            );
            let last = std::iter::from_fn(|| synchroniser.next(Reading::Live(logged_ns))).last();
            if stream == Stream::Depth && (skew == 0 || frame >= 8) {
                assert_eq!(last, Some(Ok((frame, frame))));
            }
        }
    }
}

/// Streams with delays, gaps, repeats and clock steps. Where stamps cannot tell frames apart, the
/// delays stay under a fifth of a frame, since nothing could tell them apart otherwise.
fn troubled(random: &mut Random) -> Vec<Message> {
    let kind = random.random_range(0..6);
    let (mut steps, mut skew) = (Vec::new(), 0);
    let (mut lag_ns, mut jitter_ns) = (random.random_range(-3 * MS..3 * MS), 3 * MS);
    if kind >= 2 {
        lag_ns = random.random_range(-2 * PERIOD..6 * PERIOD);
        skew = if random.random() { 0 } else { random.random_range(-8 * MS..8 * MS) };
    }
    if kind == 2 || kind == 3 {
        jitter_ns = random.random_range(1..3 * PERIOD);
    }
    for _ in 0..if kind >= 3 { random.random_range(1..4) } else { 0 } {
        let at = random.random_range(20..FRAMES as i64) * PERIOD - PERIOD / 2;
        let least = 3 * jitter_ns + 4 * PERIOD;
        let size = match random.random_range(0..4) {
            0 => -at - PERIOD / 2,
            1 => -(random.random_range(least..SECOND) / PERIOD * PERIOD),
            2 => -random.random_range(least..SECOND),
            _ => random.random_range(0..10 * SECOND),
        };
        steps.push((at, size));
    }
    let stall = random.random_range(40..FRAMES as i64) * PERIOD;
    let stamp = |stream, time: i64| match kind {
        0 => 0,
        1 => whole_seconds(stream, time),
        _ => {
            let stepped: i64 = steps.iter().filter(|(at, _)| time > *at).map(|(_, by)| by).sum();
            let stalled = kind == 5 && (stall..stall + 20 * PERIOD).contains(&time);
            let own = if stream == Stream::Depth { skew } else { 0 };
            START + if stalled { stall } else { time } + stepped + own
        }
    };
    let (mut messages, mut free_at) = (Vec::new(), [0; 2]);
    let loss = [(); 2].map(|()| random.random_range(0.0..0.25));
    let gaps = [(); 2].map(|()| random.random_range(20..2 * FRAMES)).map(|from| from..from + 25);
    for mut message in stamped(stamp, lag_ns) {
        let own = message.stream as usize;
        if random.random_bool(loss[own]) || gaps[own].contains(&message.frame) {
            continue;
        }
        // A topic keeps its order.
        free_at[own] = (message.logged_ns + random.random_range(0..jitter_ns)).max(free_at[own]);
        message.logged_ns = free_at[own];
        messages.extend(std::iter::repeat_n(message, 1 + usize::from(random.random_bool(0.02))));
    }
    messages
}

#[test]
fn troubled_streams_never_give_a_wrong_pair() {
    let seeds = std::env::var("FATHOM_PAIRING_SEEDS").map_or(1000, |n| n.parse().unwrap());
    let (mut given, mut possible, mut failed) = (0, 0, Vec::new());
    for seed in 0..seeds {
        let messages = troubled(&mut Random::seed_from_u64(seed));
        let has = |stream, frame| messages.iter().any(|m| (m.stream, m.frame) == (stream, frame));
        let whole = (0..FRAMES).filter(|&f| has(Stream::Color, f) && has(Stream::Depth, f)).count();
        for live in [false, true] {
            let (pairs, _) = play(&messages, live);
            let wrong = pairs.iter().find(|(color, depth)| color != depth);
            failed.extend(wrong.map(|&pair| (seed, live, pair)));
            (given, possible) = (given + pairs.len(), possible + whole);
        }
    }
    println!("{given} of {possible} whole frames were paired");
    assert!(failed.is_empty(), "{} runs: {:?}", failed.len(), &failed[..failed.len().min(20)]);
    assert!(100 * given >= 95 * possible, "{given} of {possible}");
}
