//! Which rows each head of an attention reads, and where its results go.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::super::weights::panel_spans;
use super::super::{Aligned, Packer, offsets};
use crate::kernels::{Narrow, ROW_GROUP, Taps, ZEROS};
use crate::view::Distinct;

/// The most queries whose scores are stored at a time. It is whole panels on every instruction set.
pub(super) const BLOCK: usize = 48;

/// With fewer queries or keys than this, rounding them costs more than it saves.
const LEAST_NARROW: usize = 48;

pub(super) struct Head {
    /// The start of each key, and of its value.
    pub keys: Vec<[u32; 2]>,
    /// The keys that stand for several, and what that adds to their scores.
    pub repeated: Vec<(usize, f32)>,
    /// Where a query's weights are.
    pub taps: Arc<Taps>,
}

pub(super) struct Block {
    pub head: usize,
    /// The start of each query, padded to whole vectors, and of its result.
    pub queries: Vec<u32>,
    pub places: Vec<u32>,
    /// The work that is done by the time that half of it is.
    pub middle: usize,
}

pub struct Attention {
    pub(super) heads: Vec<Head>,
    pub(super) blocks: Vec<Block>,
    pub(super) scale: f32,
    pub(super) narrow: Option<Narrow>,
    pub(super) lanes: usize,
    /// The most queries in one product.
    pub(super) panel: usize,
    /// The length of a key and of a value, and those padded to whole vectors.
    pub(super) widths: [usize; 2],
    pub(super) pitches: [usize; 2],
    pub(super) value_spans: Vec<Range<usize>>,
    pub(super) key_rows: Vec<u32>,
    pub(super) key_taps: Taps,
    pub(super) score_rows: Vec<u32>,
    pub(super) weight_rows: Vec<u32>,
    pub(super) ones: Aligned,
    pub(super) output: usize,
    pub(super) work: usize,
}

impl Attention {
    /// From the starts of the queries, keys and values of `count` heads. It also gives where each
    /// query's result will start.
    pub fn new(
        [queries, keys, values]: [Vec<u32>; 3],
        count: usize,
        widths: [usize; 2],
        scale: f32,
        packer: &Packer,
    ) -> (Self, Vec<u32>) {
        let (lanes, asked, known) =
            (packer.traits.lanes, queries.len() / count, keys.len() / count);
        let pitches = widths.map(|width| width.next_multiple_of(lanes));
        let narrow = packer.bytes().filter(|_| asked.min(known) >= LEAST_NARROW);
        let asking = |head: &[u32]| Distinct::from_iter(head.iter().map(|&start| [start]));
        let queries: Vec<_> = queries.chunks(asked).map(asking).collect();
        let (mut results, rows) = place_results(&queries, pitches[1]);
        let mut places = Vec::new();
        let (mut heads, mut blocks, mut work, mut taps) =
            (Vec::new(), Vec::new(), 0, HashMap::new());
        for (head, own) in queries.iter().enumerate() {
            let pairs = (head * known..(head + 1) * known).map(|key| [keys[key], values[key]]);
            let Distinct { rows: keys, ranks } = pairs.collect();
            let mut counts = vec![0.0f32; keys.len()];
            ranks.into_iter().for_each(|rank| counts[rank] += 1.0);
            let repeated = counts.into_iter().enumerate().filter(|&(_, count)| count > 1.0);
            let repeated = repeated.map(|(key, count)| (key, count.ln() / scale)).collect();
            let results = Vec::from_iter(results.by_ref().take(own.rows.len()));
            places.extend(own.ranks.iter().map(|&rank| results[rank]));
            for (some, places) in own.rows.chunks(BLOCK).zip(results.chunks(BLOCK)) {
                let mut starts = some.as_flattened().to_vec();
                starts.resize(some.len().next_multiple_of(lanes), ZEROS);
                let cost = starts.len() * (keys.len() + 16) * (pitches[0] + pitches[1] + 16);
                let places = places.to_vec();
                blocks.push(Block { head, queries: starts, places, middle: work + cost / 2 });
                work += cost;
            }
            let taps: &mut Arc<Taps> = taps.entry(keys.len()).or_insert_with(|| match narrow {
                Some(_) => Arc::new(
                    (0..keys.len().div_ceil(ROW_GROUP)).map(|group| 2 * BLOCK * group).collect(),
                ),
                None => Arc::new((0..keys.len()).map(|key| BLOCK * key).collect()),
            });
            heads.push(Head { keys, repeated, taps: taps.clone() });
        }
        let panel = narrow.map_or(packer.traits.panel, |form| form.panel);
        let step = Self {
            heads,
            blocks,
            scale,
            narrow,
            lanes,
            panel: panel * lanes,
            widths,
            pitches,
            value_spans: panel_spans(widths[1], lanes, panel),
            key_rows: offsets(known, pitches[0] / narrow.map_or(1, |_| 4)),
            key_taps: match narrow {
                Some(_) => (0..widths[0].div_ceil(4)).step_by(2).collect(),
                None => (0..widths[0]).collect(),
            },
            score_rows: offsets(known, BLOCK),
            weight_rows: offsets(BLOCK, narrow.map_or(1, |_| 2)),
            ones: Aligned::padded(std::iter::repeat_n(1.0, widths[0]), lanes),
            output: rows * pitches[1],
            work,
        };
        (step, places)
    }
}

/// The start of the result of each head's different queries, and how many those are.
///
/// Results lie in the order that their queries do in memory. Whatever split the tokens into heads
/// and windows is then undone with no copy.
fn place_results(
    heads: &[Distinct<1>],
    pitch: usize,
) -> (impl Iterator<Item = u32> + use<>, usize) {
    let mut uses = HashMap::<u32, u32>::new();
    let order = |&[start]: &[u32; 1]| {
        [*uses.entry(start).and_modify(|count| *count += 1).or_default(), start]
    };
    let Distinct { rows, ranks } = heads.iter().flat_map(|head| &head.rows).map(order).collect();
    (ranks.into_iter().map(move |rank| (rank * pitch) as u32), rows.len())
}
