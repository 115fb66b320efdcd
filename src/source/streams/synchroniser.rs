//! Pairing each colour image with the depth image of the same moment.
//!
//! Stamps decide while they rise. Where they repeat or step back, the time of arrival must agree
//! with them or stand in for them. A colour image that neither decides is dropped.

mod lag;
#[cfg(test)]
mod tests;
mod timeline;

use heapless::HistoryBuf;
use timeline::{Ns, Step, Timeline, Times, median};

const MILLISECOND: Ns = 1_000_000;
const SECOND: Ns = 1000 * MILLISECOND;
/// Stamps this close are of one exposure, since no camera takes images so fast.
const SAME_EXPOSURE: Ns = MILLISECOND;
/// Images farther apart than this are never a pair, however slow their streams are. It is three
/// quarters of a period at a RealSense's lowest rate.
const FARTHEST: Ns = 125 * MILLISECOND;
/// Images of each stream that show whether its stamps rise...
const TO_TRUST: usize = 4;
/// ...what its period is, when some are lost...
const TO_MEASURE: usize = 9;
/// ...and how the streams lie against each other, when stamps are in whole seconds.
const TO_ALIGN: usize = 48;
/// How long a live image waits for later ones to confirm its partner, and for the partner itself.
const CONFIRM_WITHIN: Ns = 150 * MILLISECOND;
const PARTNER_WITHIN: Ns = 2 * SECOND;
/// An image that comes this many frames from its usual time makes no pair without confirmation.
const UNUSUAL_BEATS: Ns = 4;
/// A live driver sends the images of one frame within this time, and the next frame's later.
const SENT_TOGETHER: Ns = 5 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Color,
    Depth,
}

/// Why a colour image makes no frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unpaired {
    NoDepth,
    Ambiguous,
    Duplicate,
}

impl Unpaired {
    /// Words that follow "colour images".
    pub fn reason(self) -> &'static str {
        match self {
            Self::NoDepth => "with no depth image near their time",
            Self::Ambiguous => {
                "whose stamps repeat or step back, and whose time of arrival does not single out \
                 a depth image"
            }
            Self::Duplicate => "that repeat the one before, stamp and pixels",
        }
    }
}

/// An image as the synchroniser sees it.
pub(super) struct Arrival<T> {
    pub stamp_ns: u64,
    /// When the recorder or the subscription got it.
    pub logged_ns: u64,
    /// Whether its pixels are those of the stream's last image.
    pub unchanged: bool,
    pub bytes: usize,
    pub image: T,
}

/// What is known of the messages still to come.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// More may follow, and waiting for them costs nothing.
    Replaying,
    /// All that came up to this time, on the clock of `logged_ns`, has been pushed.
    Live(u64),
    Ended,
}

/// What the oldest colour image may still wait for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Patience {
    Nothing,
    Partner,
    Confirmation,
}

enum Verdict {
    Wait,
    /// With the depth image at this place in its timeline.
    Pair(usize),
    Drop(Unpaired),
}

/// The streams' rates and irregularities, at one decision.
struct Situation {
    color: Times,
    now: Ns,
    live: bool,
    patience: Patience,
    /// The faster stream's time between images, by their stamps and by their arrival.
    period: Option<Ns>,
    beat: Ns,
}

impl Situation {
    fn wait_or(&self, unpaired: Unpaired) -> Verdict {
        if self.patience > Patience::Nothing { Verdict::Wait } else { Verdict::Drop(unpaired) }
    }

    /// How far stamps may differ from what is expected of a pair.
    fn slack(&self) -> Ns {
        self.period.map_or(0, |period| period / 4)
    }
}

pub(super) struct Synchroniser<T> {
    colors: Timeline<T>,
    depths: Timeline<T>,
    /// The last message's logged time, and the same on a clock that only rises.
    clock: Option<(u64, Ns)>,
    /// How much later than its colour image a depth image arrives.
    lags: HistoryBuf<Ns, TO_MEASURE>,
    /// How much later it is stamped.
    skew: Ns,
    /// Whether the streams are stamped by different clocks.
    two_clocks: bool,
    /// A step back in one stream alone, after which no pair has been made.
    unconfirmed: Option<Step>,
    duplicates: usize,
}

impl<T> Default for Synchroniser<T> {
    fn default() -> Self {
        Self {
            colors: Timeline::default(),
            depths: Timeline::default(),
            clock: None,
            lags: HistoryBuf::new(),
            skew: 0,
            two_clocks: false,
            unconfirmed: None,
            duplicates: 0,
        }
    }
}

impl<T: Clone> Synchroniser<T> {
    pub fn push(&mut self, stream: Stream, arrival: Arrival<T>) {
        // Where logged times are equal, the order of arrival takes their place.
        let time = self.clock.map_or(0, |(_, last)| self.time_of(arrival.logged_ns).max(last + 1));
        self.clock = Some((arrival.logged_ns, time));
        let (own, other) = match stream {
            Stream::Color => (&mut self.colors, &self.depths),
            Stream::Depth => (&mut self.depths, &self.colors),
        };
        if stream == Stream::Depth && own.is_full() {
            own.pass(1);
        }
        if let Some(step) = own.push(arrival, time) {
            self.unconfirmed = other.steps_back().next().is_none().then_some(step);
        }
        // Where stamps tell frames apart, a message that repeats the last is no new frame.
        if self.colors.has_fine_stamps() || self.depths.has_fine_stamps() {
            self.duplicates += self.colors.remove_duplicates();
            self.depths.remove_duplicates();
        }
    }

    fn time_of(&self, logged_ns: u64) -> Ns {
        self.clock.map_or(0, |(last, time)| time + Ns::from(logged_ns.saturating_sub(last)))
    }

    /// The fate of the oldest colour image, if it can be decided yet.
    pub fn next(&mut self, progress: Reading) -> Option<Result<(T, T), Unpaired>> {
        if let Some(left) = self.duplicates.checked_sub(1) {
            self.duplicates = left;
            return Some(Err(Unpaired::Duplicate));
        }
        let situation = self.situation(progress)?;
        let paired = match self.decide(&situation) {
            Verdict::Wait => return None,
            Verdict::Drop(unpaired) => Err(unpaired),
            Verdict::Pair(place) => {
                let (color, depth) = (situation.color, self.depths.times()[place]);
                self.unconfirmed.take_if(|step| color.arrival.min(depth.arrival) >= step.arrival);
                // The depth image stays, since it may be the nearest for the next colour image too.
                self.depths.pass(place - self.depths.passed());
                Ok((self.colors.oldest()?.clone(), self.depths.oldest()?.clone()))
            }
        };
        self.colors.pass(1);
        Some(paired)
    }

    fn situation(&self, progress: Reading) -> Option<Situation> {
        let Self { colors, depths, .. } = self;
        let color = *colors.waiting().first()?;
        let now = match progress {
            Reading::Live(now_ns) => self.time_of(now_ns),
            Reading::Replaying | Reading::Ended => self.clock?.1,
        };
        // More depth images could push its partner out.
        let crowded = depths.is_full()
            && depths.waiting()[depths.waiting().len() / 2].arrival > color.arrival;
        let patience = match (progress, now - color.arrival) {
            _ if colors.is_full() || crowded => Patience::Nothing,
            (Reading::Ended, _) | (Reading::Live(_), PARTNER_WITHIN..) => Patience::Nothing,
            (Reading::Live(_), CONFIRM_WITHIN..) => Patience::Partner,
            _ => Patience::Confirmation,
        };
        let least = |a: Option<Ns>, b: Option<Ns>| a.into_iter().chain(b).min();
        Some(Situation {
            color,
            now,
            live: matches!(progress, Reading::Live(_)),
            patience,
            period: least(colors.period(), depths.period()),
            beat: least(colors.beat(), depths.beat()).unwrap_or(2 * FARTHEST),
        })
    }

    fn has_seen(&self, images: usize) -> bool {
        self.colors.times().len().min(self.depths.times().len()) >= images
    }

    fn lag(&self) -> Option<Ns> {
        median(self.lags.iter().copied())
    }

    fn decide(&mut self, at: &Situation) -> Verdict {
        if self.depths.waiting().is_empty() {
            return at.wait_or(Unpaired::NoDepth);
        }
        let repeats = self.colors.repeats() || self.depths.repeats();
        let steps = self.colors.steps_back().chain(self.depths.steps_back());
        let least_step = steps.chain(self.unconfirmed).map(|step| -step.size).min();
        let doubtful = repeats || least_step.is_some();
        if self.lags.is_empty() {
            let (colors, depths) = (self.colors.times(), self.depths.times());
            let two_clocks = lag::are_on_two_clocks(colors, depths);
            if doubtful || two_clocks {
                if at.patience > Patience::Nothing && !self.has_seen(TO_ALIGN) {
                    return Verdict::Wait;
                }
                let found = match repeats || two_clocks {
                    true => {
                        let firsts = self.depths.began() - self.colors.began();
                        lag::by_arrival(colors, depths, firsts, at.beat, at.slack(), !repeats)
                    }
                    false => lag::by_stamps(colors, depths),
                };
                let Some(lag) = found else {
                    return Verdict::Drop(if doubtful {
                        Unpaired::Ambiguous
                    } else {
                        Unpaired::NoDepth
                    });
                };
                self.lags.write(lag);
                self.skew = median(lag::skews(colors, depths, lag, at.beat / 2)).unwrap_or(0);
                self.two_clocks = two_clocks;
            }
        }
        if let Some(lag) = self.lag()
            && !repeats
            && !self.follow_clocks(at, lag)
        {
            return Verdict::Wait;
        }
        let verdict = match self.lag().filter(|_| doubtful) {
            Some(lag) => self.by_arrival(at, lag, least_step.filter(|_| !repeats)),
            None => self.by_stamp(at),
        };
        let Verdict::Pair(place) = verdict else { return verdict };
        let depth = self.depths.times()[place];
        if let Some(objection) = self.objection(at, depth) {
            return objection;
        }
        if !doubtful && !self.two_clocks && self.has_seen(TO_TRUST) {
            self.lags.write(depth.arrival - at.color.arrival);
            self.skew = depth.stamp - at.color.stamp;
        }
        verdict
    }

    /// An unusual lag may be the first sign of a clock that has stepped or stopped. The image that
    /// the usual lag would have made the partner shows whether it is, so that is waited for.
    fn objection(&self, at: &Situation, depth: Times) -> Option<Verdict> {
        let late_by = depth.arrival - at.color.arrival - self.lag()?;
        let (rivals, own) =
            if late_by > 0 { (&self.colors, at.color) } else { (&self.depths, depth) };
        let due = own.arrival + late_by.abs() - at.beat / 2;
        let has_passed = rivals.times().last()?.arrival >= due;
        if late_by.abs() > UNUSUAL_BEATS * at.beat {
            // A gap at that time could hide a step.
            let has_one = |from: Ns| {
                rivals
                    .times()
                    .iter()
                    .any(|rival| (from..from + 2 * at.beat).contains(&rival.arrival))
            };
            let is_plain = has_one(due - 2 * at.beat) && has_one(due);
            let verdict = if has_passed {
                Verdict::Drop(Unpaired::Ambiguous)
            } else {
                at.wait_or(Unpaired::Ambiguous)
            };
            (!is_plain).then_some(verdict)
        } else if has_passed {
            None
        } else {
            let overdue = at.live && at.now > due + CONFIRM_WITHIN;
            (at.patience > Patience::Nothing && !overdue).then_some(Verdict::Wait)
        }
    }

    /// Keeps `skew` true where one stream's clock drifts, or jumps without the other's. Says
    /// whether enough has come to do so.
    fn follow_clocks(&mut self, at: &Situation, lag: Ns) -> bool {
        let Some(period) = at.period else { return true };
        let (colors, depths) = (self.colors.waiting(), self.depths.times());
        let jump = match [&self.colors, &self.depths].map(|own| own.last_jump(period, at.beat)) {
            [Some(color), None] => -color,
            [None, Some(depth)] => depth,
            [None, None] if self.two_clocks => {
                let skews = lag::skews(self.colors.times(), depths, lag, at.beat / 2);
                self.skew = median(skews).unwrap_or(self.skew);
                return true;
            }
            _ => return true,
        };
        let ahead = &colors[..colors.len().min(TO_MEASURE)];
        let skews: Vec<_> = lag::skews(ahead, depths, lag, at.beat / 3).collect();
        let mut own = lag::skews(&colors[..1], depths, lag, at.beat / 3);
        if own.any(|skew| (skew - self.skew).abs() <= at.slack()) {
            return true;
        }
        if at.patience == Patience::Confirmation
            && skews.len() < TO_TRUST
            && ahead.len() < TO_MEASURE
        {
            return false;
        }
        // A backlog that is dropped looks like a jump too, but it brings the streams together.
        if let Some(&skew) = skews.get(TO_TRUST - 1)
            && skews.iter().all(|other| (other - skew).abs() <= at.slack())
            && (skew - self.skew - jump).abs() <= period / 2
            && (self.two_clocks || (lag - skew).abs() > lag.abs())
        {
            (self.skew, self.two_clocks) = (skew, skew.abs() > period / 2);
        }
        true
    }

    /// Takes the depth image whose stamp is nearest.
    fn by_stamp(&self, at: &Situation) -> Verdict {
        let (color, waiting) = (at.color, self.depths.waiting());
        let later_by =
            |depth: &Times| depth.stamp - color.stamp - if self.two_clocks { self.skew } else { 0 };
        let places = waiting.iter().zip(self.depths.passed()..);
        let Some((&depth, place)) = places.min_by_key(|(depth, _)| later_by(depth).abs()) else {
            return at.wait_or(Unpaired::NoDepth);
        };
        let (gap, lag) = (later_by(&depth).abs(), depth.arrival - color.arrival);
        let may_confirm = at.patience == Patience::Confirmation;
        if gap <= at.period.map_or(SAME_EXPOSURE, |period| SAME_EXPOSURE.min(period / 4)) {
            // Equal stamps may yet turn out to be those of a clock that stands still.
            let plain = at.live && lag.abs() <= SENT_TOGETHER && color.stamp % SECOND != 0;
            if may_confirm && !plain && !self.has_seen(TO_TRUST) {
                return Verdict::Wait;
            }
        } else {
            let period = self.depths.slower_period(at.period).or(at.period);
            // No image still to come can be nearer than one within a third of the period.
            let is_nearest = period.is_some_and(|period| gap <= period / 3)
                || waiting.iter().any(|depth| later_by(depth) > 0);
            let is_measured = self.has_seen(TO_MEASURE) || (!may_confirm && gap <= SENT_TOGETHER);
            if !(is_nearest && is_measured) && at.patience > Patience::Nothing {
                return Verdict::Wait;
            }
            // Half a period, and some jitter. Beyond that, the true partner was lost.
            let share = if self.colors.period().is_some() { 60 } else { 75 };
            if gap > period.map_or(FARTHEST, |period| FARTHEST.min(period * share / 100)) {
                return Verdict::Drop(Unpaired::NoDepth);
            }
        }
        Verdict::Pair(place)
    }

    /// Takes the one depth image that came when the partner was due, unless its stamp says no.
    /// Stamps recur no sooner than `recur`, or else at once.
    fn by_arrival(&self, at: &Situation, usual_lag: Ns, recur: Option<Ns>) -> Verdict {
        let (color, colors, depths) = (at.color, self.colors.times(), self.depths.times());
        let (lag, reach) = match recur.zip(at.period) {
            Some((recur, period)) => {
                (usual_lag, (recur.saturating_mul(at.beat) / period / 2).max(at.beat / 3))
            }
            None => (lag::refined(colors, depths, usual_lag, at.beat), at.beat / 3),
        };
        let stamps_count = self.colors.mostly_repeats() == self.depths.mostly_repeats();
        let fits = |color: &Times, depth: &Times| {
            (depth.arrival - color.arrival - lag).abs() <= reach
                && (!stamps_count || (depth.stamp - color.stamp - self.skew).abs() <= at.slack())
        };
        let mut fitting = depths.iter().zip(0..).filter(|(depth, _)| fits(&color, depth));
        let (first, second) = (fitting.next(), fitting.next());
        let is_shared = |times: &[Times], own: &Times| {
            times.iter().filter(|other| other.stamp == own.stamp).count() > 1
        };
        let rivals_due = match first {
            Some(_) if recur.is_some() => Ns::MIN,
            Some((depth, _)) => (color.arrival + lag).max(depth.arrival - lag) + reach,
            None if depths.last().is_some_and(|last| last.stamp > color.stamp + self.skew) => {
                color.arrival + lag + reach.min(at.beat)
            }
            None => color.arrival + lag + reach,
        };
        if at.now <= rivals_due && at.patience > Patience::Nothing {
            return Verdict::Wait;
        }
        let Some((depth, place)) = first else { return Verdict::Drop(Unpaired::Ambiguous) };
        let by_arrival_alone =
            recur.is_none() && (is_shared(colors, &color) || is_shared(depths, depth));
        let decided = second.is_none()
            && place >= self.depths.passed()
            && colors.iter().filter(|color| fits(color, depth)).count() == 1
            && (!by_arrival_alone || lag::is_steady(colors, depths, lag, at.beat));
        if decided { Verdict::Pair(place) } else { Verdict::Drop(Unpaired::Ambiguous) }
    }
}
