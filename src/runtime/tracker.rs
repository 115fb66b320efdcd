//! The objects that are known from earlier frames.

use std::time::Duration;

use super::label_votes::LabelVotes;
use super::matching::{Appearance, Few, Matching, match_objects};

/// An object that has been out of sight for this long is forgotten.
const OUT_OF_SIGHT: Duration = Duration::from_secs(2);

pub(super) struct Track {
    pub id: u64,
    pub votes: LabelVotes,
    /// Where it is thought to be, and how it looked when last seen.
    pub appearance: Appearance,
    /// How it looked when it was last sent to be classified.
    pub classified_as: Appearance,
    /// Whether it was in the frame before this one too.
    pub followed: bool,
    seen_ns: u64,
}

#[derive(Default)]
pub(super) struct Tracker {
    /// Those in the last frame, in its order, and then those out of sight.
    tracks: Few<Track>,
    last_ns: u64,
    next_id: u64,
}

impl Tracker {
    pub fn all_votes(&mut self) -> impl Iterator<Item = &mut LabelVotes> {
        self.tracks.iter_mut().map(|track| &mut track.votes)
    }

    /// The track of each of `seen`, in order. `continuous` says whether the frame carries straight
    /// on from the last.
    pub fn update(&mut self, seen: &[Appearance], stamp_ns: u64, continuous: bool) -> &mut [Track] {
        let recent = |track: &Track| {
            stamp_ns
                .checked_sub(track.seen_ns)
                .is_some_and(|ns| u128::from(ns) <= OUT_OF_SIGHT.as_nanos())
        };
        self.tracks.retain(recent);
        let known: Few<_> = self.tracks.iter().map(|track| track.appearance).collect();
        let Matching { motion, known } = match_objects(&known, seen, continuous);
        let mut old: Few<_> = std::mem::take(&mut self.tracks).into_iter().map(Some).collect();
        for (&appearance, known) in seen.iter().zip(known) {
            let track = match known.and_then(|known| old[known].take()) {
                Some(track) => Track {
                    appearance,
                    followed: track.seen_ns == self.last_ns,
                    seen_ns: stamp_ns,
                    ..track
                },
                None => {
                    self.next_id += 1;
                    let (id, votes) = (self.next_id - 1, LabelVotes::default());
                    Track {
                        id,
                        votes,
                        appearance,
                        classified_as: appearance,
                        followed: false,
                        seen_ns: stamp_ns,
                    }
                }
            };
            let _ = self.tracks.push(track);
        }
        // Those out of sight move with the camera, as many of them as there is room for.
        for track in old.into_iter().flatten() {
            let _ = self.tracks.push(Track { appearance: track.appearance.moved(motion), ..track });
        }
        self.last_ns = stamp_ns;
        &mut self.tracks[..seen.len()]
    }
}
