//! A ROS 2 service that answers each client in that client's own framing.
//!
//! Fast DDS and Connext name a request beside its bytes, as DDS-RPC's enhanced mapping says.
//! Cyclone DDS puts 16 bytes before them, which the reply repeats.

use std::time::{Duration, Instant};

use ros2_client::dds::rustdds::{
    DomainParticipant, GUID, RTPSEntity, SampleIdentity, SequenceNumber, WriteOptionsBuilder,
};

use super::{Delivery, Node, Reader, Writer, is_cyclone};
use crate::Result;
use crate::error::Problem;

/// The largest request.
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// Where Cyclone's client id and request number lie. They keep the rest aligned.
const CYCLONE_HEADER: std::ops::Range<usize> = 4..20;

pub(crate) struct Service {
    requests: Reader,
    replies: Writer,
    reply_topic: String,
    participant: DomainParticipant,
}

impl Node {
    /// Offers the service with this full name, of the type `package/Name`.
    pub fn serve(&mut self, name: &str, kind: &str) -> Result<Service> {
        let (kind, delivery) = (kind.replace('/', "::srv::dds_::"), Delivery::Reliable);
        let reply_topic = format!("rr{name}Reply");
        let requests =
            self.dds.reader(&format!("rq{name}Request"), &format!("{kind}_Request_"), delivery)?;
        let replies = self.dds.writer(&reply_topic, &format!("{kind}_Response_"), delivery)?;
        self.graph.readers.push(requests.0.guid());
        self.graph.writers.push(replies.0.guid());
        Ok(Service { requests, replies, reply_topic, participant: self.dds.participant.clone() })
    }
}

impl Service {
    /// Answers one request, and says whether there was any. Both ways are CDR.
    pub fn answer(&self, reply_to: &dyn Fn(Result<Vec<u8>, Problem>) -> Vec<u8>) -> bool {
        let Some(sample) = self.requests.take() else { return false };
        let (mut request, mut header) = (sample.cdr, Vec::new());
        if is_cyclone(sample.identity.writer_guid)
            && let Ok(cdr) = &mut request
            && cdr.len() >= CYCLONE_HEADER.end
        {
            header.extend(cdr.drain(CYCLONE_HEADER));
            if cdr[1] == 0 {
                // The request is big-endian, and the reply is not.
                header.chunks_mut(8).for_each(<[u8]>::reverse);
            }
        }
        if request.as_ref().is_ok_and(|cdr| cdr.len() > MAX_REQUEST_BYTES) {
            request = Err(format!("the request is over {} KiB", MAX_REQUEST_BYTES >> 10).into());
        }
        let mut reply = reply_to(request);
        reply.splice(CYCLONE_HEADER.start..CYCLONE_HEADER.start, header);
        // Fast DDS names the reader that awaits the reply, and leaves the number to the sample.
        let named = sample.related.unwrap_or(sample.identity);
        let sequence_number = Some(named.sequence_number)
            .filter(|&number| number != SequenceNumber::UNKNOWN)
            .unwrap_or(sample.identity.sequence_number);
        let related = SampleIdentity { sequence_number, ..named };
        self.await_reader(sample.identity.writer_guid);
        self.replies.write(reply, WriteOptionsBuilder::new().related_sample_identity(related));
        true
    }

    /// A new client's request can come before news of its reader, and a reply would then be lost.
    fn await_reader(&self, client: GUID) {
        let deadline = Instant::now() + Duration::from_secs(1);
        let known = || {
            self.participant.discovered_readers().iter().any(|reader| {
                reader.reader_proxy.remote_reader_guid.prefix == client.prefix
                    && *reader.subscription_topic_data.topic_name() == self.reply_topic
            })
        };
        let mut found = known();
        while !found && Instant::now() < deadline {
            // The last pause gives DDS time to match the reader.
            found = known();
            std::thread::sleep(Duration::from_millis(20));
        }
    }
}
