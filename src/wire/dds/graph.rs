//! Telling `ros2 node list` and its like which topics are this node's.
//!
//! This is the one message that differs between distributions: an endpoint's id is 24 bytes up to
//! Humble and 16 from Iron on. Humble misreads the short form, so the node waits to hear which one
//! its peers use, and keeps to the long one once any does.

use ros2_client::NodeName;
use ros2_client::dds::rustdds::{GUID, RTPSEntity, WriteOptionsBuilder};

use super::{Delivery, Participant, Reader, Writer};
use crate::Result;
use crate::wire::messages::to_cdr;

const TOPIC: &str = "ros_discovery_info";
const TYPE: &str = "rmw_dds_common::msg::dds_::ParticipantEntitiesInfo_";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ids {
    Short,
    Long,
}

pub(super) struct Graph {
    pub readers: Vec<GUID>,
    pub writers: Vec<GUID>,
    name: NodeName,
    participant: GUID,
    heard: Reader,
    told: Writer,
    ids: Option<Ids>,
    last_told: Vec<u8>,
}

impl Graph {
    pub fn new(dds: &Participant, name: NodeName) -> Result<Self> {
        Ok(Self {
            readers: Vec::new(),
            writers: Vec::new(),
            name,
            participant: dds.participant.guid(),
            heard: dds.reader(TOPIC, TYPE, Delivery::Latched)?,
            told: dds.writer(TOPIC, TYPE, Delivery::Latched)?,
            ids: None,
            last_told: Vec::new(),
        })
    }

    pub fn tend(&mut self) {
        while let Some(sample) = self.heard.take() {
            // A long id ends in eight zeros. A short one is followed by a count of nodes, and then
            // by the end or by the length of a name.
            let long = sample.cdr.is_ok_and(|cdr| cdr.get(20..28) == Some(&[0; 8]));
            self.ids = self.ids.max(Some(if long { Ids::Long } else { Ids::Short }));
        }
        let message = match self.ids {
            None => return,
            Some(Ids::Short) => self.message::<0>(),
            Some(Ids::Long) => self.message::<8>(),
        };
        if message != self.last_told && self.told.write(message.clone(), WriteOptionsBuilder::new())
        {
            self.last_told = message;
        }
    }

    fn message<const PADDING: usize>(&self) -> Vec<u8>
    where
        [u8; PADDING]: serde::Serialize,
    {
        let id = |guid: &GUID| (guid.to_bytes(), [0u8; PADDING]);
        let ids = |guids: &[GUID]| guids.iter().map(id).collect::<Vec<_>>();
        let node =
            (self.name.namespace(), self.name.base_name(), ids(&self.readers), ids(&self.writers));
        to_cdr(&(id(&self.participant), vec![node]))
    }
}
