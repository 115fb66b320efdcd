//! One topic that is read, and whether its images get through.

use std::sync::Arc;
use std::time::Instant;

use super::PATIENCE;
use crate::Result;
use crate::source::streams::Role;
use crate::wire::Topic;
use crate::wire::dds::{Delivery, Identity, Node, Offer, Reader, Received};

/// Images are failing to come once this many more than a tenth of them are lost...
const TOLERATED_LOSSES: i64 = 5;
/// ...or once this many `camera_info` messages have come with no image. A frame has one or two.
const TOLERATED_ABSENCES: u32 = 20;

pub(super) struct Subscription {
    pub topic: Arc<Topic>,
    pub role: Option<Role>,
    pub reader: Reader,
    pub delivery: Delivery,
    since: Instant,
    last: Option<(Instant, Identity)>,
    /// Nine for each message that was lost, less one for each that came.
    debt: i64,
    absences: u32,
}

impl Subscription {
    pub fn new(node: &mut Node, offer: &Offer, delivery: Delivery) -> Result<Self> {
        let (since, reader) = (Instant::now(), node.subscribe(offer, delivery)?);
        let (topic, role) = (offer.topic.clone(), Role::of(&offer.topic));
        Ok(Self { topic, role, reader, delivery, since, last: None, debt: 0, absences: 0 })
    }

    /// The next message, and how many were lost just before it.
    pub fn take(&mut self) -> Option<(Received, u64)> {
        // DDS hands a new subscription what an earlier one has already had.
        let sample = std::iter::from_fn(|| self.reader.take()).find(|sample| {
            self.delivery == Delivery::Latched || sample.age <= self.since.elapsed()
        })?;
        let lost = match self.last.replace((Instant::now(), sample.identity)) {
            Some((_, last)) if last.writer_guid == sample.identity.writer_guid => {
                let [last, this] = [last, sample.identity].map(|id| i64::from(id.sequence_number));
                this.saturating_sub(last).clamp(1, 1000) - 1
            }
            _ => 0,
        };
        (self.debt, self.absences) = ((self.debt + 9 * lost - 1).max(0), 0);
        Some((sample, lost as u64))
    }

    /// Notes that the camera has made a frame.
    pub fn expect(&mut self) {
        self.absences = self.absences.saturating_add(1);
    }

    pub fn is_image(&self) -> bool {
        self.role.is_some_and(Role::has_pixels)
    }

    pub fn has_spoken(&self) -> bool {
        self.last.is_some()
    }

    pub fn is_silent(&self) -> bool {
        self.last.map_or(self.since, |(at, _)| at).elapsed() > PATIENCE
    }

    /// How to subscribe anew, if that is due, given what the publisher offers.
    ///
    /// One lost datagram loses a whole image, unless the publisher sends it again. Where nothing
    /// helps, a new subscription at least frees the parts of images that DDS is holding.
    pub fn renewal(&self, offered: Delivery) -> Option<Delivery> {
        let failing = self.is_image()
            && (self.debt > 9 * TOLERATED_LOSSES || self.absences > TOLERATED_ABSENCES);
        match (self.delivery, offered) {
            (Delivery::Sensor, Delivery::Reliable | Delivery::Latched) if failing => {
                Some(Delivery::Reliable)
            }
            (Delivery::Reliable | Delivery::Latched, Delivery::Sensor) => Some(Delivery::Sensor),
            _ => (failing && self.since.elapsed() > PATIENCE).then_some(self.delivery),
        }
    }
}
