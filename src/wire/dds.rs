//! A ROS 2 node whose messages stay serialised.
//!
//! It is built on the DDS layer of `ros2-client`, not on that crate's own node, which fixes the
//! distribution when it is compiled and a service's framing when it is created.

mod environment;
mod graph;
mod service;
mod sockets;

use std::convert::Infallible;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::thread::Thread;
use std::time::Duration;

use environment::Reach;
use graph::Graph;
use ros2_client::dds::rustdds::bytes::Bytes;
use ros2_client::dds::rustdds::{
    self, DomainParticipant, DomainParticipantBuilder, GUID, QosPolicies, QosPolicyBuilder,
    RTPSEntity, RepresentationIdentifier as Encoding, Timestamp, TopicKind, WriteOptionsBuilder,
    no_key, policy,
};
use ros2_client::{Name, NodeName};
pub(crate) use rustdds::SampleIdentity as Identity;
pub(crate) use service::Service;

use super::messages::Message;
use super::{Problem, Topic};
use crate::{Error, Result};

/// The largest message that is read. A 4K image with alpha is half of it.
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// How messages are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    /// ROS's sensor profile: best effort, the last five.
    Sensor,
    /// ROS's default profile: reliable, the last ten.
    Reliable,
    /// Reliable, and kept for whoever joins later.
    Latched,
}

impl Delivery {
    fn depth(self) -> i32 {
        match self {
            Self::Sensor => 5,
            Self::Reliable => 10,
            Self::Latched => 100,
        }
    }

    fn qos(self) -> QosPolicies {
        let qos =
            QosPolicyBuilder::new().history(policy::History::KeepLast { depth: self.depth() });
        match self {
            Self::Sensor => qos.best_effort(),
            _ => qos.reliable(rustdds::Duration::ZERO),
        }
        .durability(match self {
            Self::Latched => policy::Durability::TransientLocal,
            _ => policy::Durability::Volatile,
        })
        .build()
    }
}

/// A topic that some other node publishes.
pub(crate) struct Offer {
    pub topic: Arc<Topic>,
    dds_type: String,
    /// The strongest delivery that it gives.
    pub delivery: Delivery,
}

/// A member of the ROS 2 graph. Its owner calls [`Node::tend`] a few times a second.
pub(crate) struct Node {
    graph: Graph,
    dds: Participant,
    reach: Reach,
}

impl Node {
    /// Joins the domain that ROS's environment variables name, as the node `name`.
    pub fn join(name: &str) -> Result<Self> {
        let name = full_name(name)?;
        let (namespace, base) = name.rsplit_once('/').unwrap_or_default();
        let name = NodeName::new(if namespace.is_empty() { "/" } else { namespace }, base)
            .map_err(|error| Error::setting("ROS name", format!("{name}: {error}")))?;
        let reach = Reach::read(&|key| Some(std::env::var_os(key)?.to_string_lossy().into()))?;
        let mut builder = DomainParticipantBuilder::new(reach.domain);
        if reach.localhost_only {
            builder = builder.with_only_networks([Ipv4Addr::LOCALHOST]);
        }
        let dds = Participant::new(sockets::join(builder, reach.localhost_only)?)?;
        Ok(Self { graph: Graph::new(&dds, name)?, dds, reach })
    }

    /// Where it looks for other nodes, in words.
    pub fn reach(&self) -> impl Display {
        self.reach
    }

    /// Tells other nodes what this one has, when that is due.
    pub fn tend(&mut self) {
        self.graph.tend();
    }

    /// What other nodes publish.
    pub fn offers(&self) -> Vec<Offer> {
        let writers = self.dds.participant.discovered_writers().into_iter();
        let offer = |data: rustdds::discovery::PublicationBuiltinTopicData| {
            let kind = data.type_name.rsplit("::").next()?.strip_suffix('_')?;
            let topic = Topic::new(data.topic_name.strip_prefix("rt")?, kind, false);
            let delivery = match (data.reliability, data.durability) {
                (Some(policy::Reliability::BestEffort), _) => Delivery::Sensor,
                (_, None | Some(policy::Durability::Volatile)) => Delivery::Reliable,
                _ => Delivery::Latched,
            };
            Some(Offer { topic, dds_type: data.type_name, delivery })
        };
        writers.filter_map(|writer| offer(writer.publication_topic_data)).collect()
    }

    pub fn subscribe(&mut self, offer: &Offer, delivery: Delivery) -> Result<Reader> {
        let name = format!("rt{}", offer.topic.name);
        let reader = self.dds.reader(&name, &offer.dds_type, delivery)?;
        self.graph.readers.push(reader.0.guid());
        Ok(reader)
    }

    pub fn unsubscribe(&mut self, reader: Reader) {
        self.graph.readers.retain(|guid| *guid != reader.0.guid());
    }

    /// A reliable publisher of `M` on the topic with this full name.
    pub fn advertise<M: Message>(&mut self, topic: &str) -> Result<Writer> {
        let kind = format!("{}_", M::TYPE.replace('/', "::msg::dds_::"));
        let writer = self.dds.writer(&format!("rt{topic}"), &kind, Delivery::Reliable)?;
        self.graph.writers.push(writer.0.guid());
        Ok(writer)
    }
}

/// A name that ROS accepts, with one slash before it and none after.
pub(crate) fn full_name(name: &str) -> Result<String> {
    let full = format!("/{}", name.trim_matches('/'));
    let plain = full.chars().all(|c| c.is_ascii_alphanumeric() || "/_".contains(c));
    if plain && full.len() <= 200 && Name::parse(&full).is_ok() {
        return Ok(full);
    }
    let problem = format!("{name:?} is not a name such as /robot/front_camera");
    Err(Error::setting("ROS name", problem))
}

fn failed<E: Display>(action: &'static str) -> impl FnOnce(E) -> Error {
    move |error| Error::ros(format!("cannot {action}: {error}"))
}

struct Participant {
    publisher: rustdds::Publisher,
    subscriber: rustdds::Subscriber,
    participant: DomainParticipant,
}

impl Participant {
    fn new(participant: DomainParticipant) -> Result<Self> {
        let qos = QosPolicies::qos_none();
        Ok(Self {
            publisher: participant.create_publisher(&qos).map_err(failed("publish"))?,
            subscriber: participant.create_subscriber(&qos).map_err(failed("subscribe"))?,
            participant,
        })
    }

    fn topic(&self, name: &str, kind: &str, qos: &QosPolicies) -> Result<rustdds::Topic> {
        let topic = self.participant.create_topic(name.into(), kind.into(), qos, TopicKind::NoKey);
        topic.map_err(failed("make a topic"))
    }

    fn reader(&self, name: &str, kind: &str, delivery: Delivery) -> Result<Reader> {
        // Without a limit, the last 64 images would be kept after they are read.
        let most = delivery.depth();
        let limits = policy::ResourceLimits {
            max_samples: most,
            max_instances: 1,
            max_samples_per_instance: most,
        };
        let qos =
            delivery.qos().modify_by(&QosPolicyBuilder::new().resource_limits(limits).build());
        let reader =
            self.subscriber.create_simple_datareader_no_key(&self.topic(name, kind, &qos)?, None);
        reader.map(Reader).map_err(failed("subscribe"))
    }

    fn writer(&self, name: &str, kind: &str, delivery: Delivery) -> Result<Writer> {
        let topic = self.topic(name, kind, &delivery.qos())?;
        self.publisher.create_datawriter_no_key(&topic, None).map(Writer).map_err(failed("publish"))
    }
}

/// A message that has come.
pub(crate) struct Received {
    /// In CDR behind its four-byte header, unless it is too large.
    pub cdr: Result<Vec<u8>, Problem>,
    /// Its publisher, and its number among that publisher's messages.
    pub identity: Identity,
    related: Option<Identity>,
    /// How long ago it came.
    pub age: Duration,
}

/// A subscription.
pub(crate) struct Reader(no_key::SimpleDataReader<Result<Vec<u8>, Problem>, Serialised>);

impl Reader {
    /// The next message. If there is none, its coming will unpark this thread.
    pub fn take(&self) -> Option<Received> {
        self.0.set_waker(Some(Waker::from(Arc::new(Unpark(std::thread::current())))));
        self.0.drain_read_notifications();
        let change = loop {
            match self.0.try_take_one_with(Serialised) {
                Ok(change) => break change?,
                Err(error) => log::debug!("a message is passed over: {error}"),
            }
        };
        let age_ns = Timestamp::now().duration_since(change.receive_instant).to_nanoseconds();
        Some(Received {
            identity: Identity {
                writer_guid: change.writer_guid,
                sequence_number: change.sequence_number,
            },
            related: change.related_sample_identity(),
            age: Duration::from_nanos(age_ns.max(0) as u64),
            cdr: change.sample,
        })
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A publisher. It never waits for a subscriber.
pub(crate) struct Writer(no_key::DataWriter<Bytes, Serialised>);

impl Writer {
    /// Sends a message, and says whether there was room for it.
    pub fn send(&self, message: &impl Message) -> bool {
        self.write(message.to_cdr(), WriteOptionsBuilder::new())
    }

    fn write(&self, cdr: Vec<u8>, options: WriteOptionsBuilder) -> bool {
        let options = options.source_timestamp(Timestamp::now()).build();
        self.0.write_with_options(Bytes::from(cdr).slice(4..), options).is_ok()
    }

    /// Waits at most `patience` for reliable subscribers to have everything.
    pub fn flush(&self, patience: Duration) {
        let _ = self.0.wait_for_acknowledgments(patience);
    }
}

/// Passes CDR through, so that DDS's generic code is compiled once for all types.
#[derive(Clone)]
struct Serialised;

impl no_key::SerializerAdapter<Bytes> for Serialised {
    type Error = Infallible;

    fn output_encoding() -> Encoding {
        Encoding::CDR_LE
    }

    fn to_bytes(body: &Bytes) -> Result<Bytes, Infallible> {
        Ok(body.clone())
    }
}

impl no_key::DeserializerAdapter<Result<Vec<u8>, Problem>> for Serialised {
    type Error = Infallible;
    type Decoded = Result<Vec<u8>, Problem>;

    fn supported_encodings() -> &'static [Encoding] {
        &[Encoding::CDR_LE, Encoding::CDR_BE]
    }

    fn transform_decoded(decoded: Self::Decoded) -> Self::Decoded {
        decoded
    }
}

impl no_key::Decode<'_, Result<Vec<u8>, Problem>> for Serialised {
    type Error = Infallible;

    fn decode_bytes(
        self,
        body: &[u8],
        encoding: Encoding,
    ) -> Result<Result<Vec<u8>, Problem>, Infallible> {
        Ok(if body.len() > MAX_MESSAGE_BYTES {
            Err(format!("a message is over the limit of {} MiB", MAX_MESSAGE_BYTES >> 20).into())
        } else {
            Ok([&encoding.to_bytes(), &[0; 2], body].concat())
        })
    }
}

/// Whether an endpoint is Cyclone DDS's. A GUID starts with its vendor's number.
fn is_cyclone(guid: GUID) -> bool {
    guid.to_bytes().starts_with(&[0x01, 0x10])
}
