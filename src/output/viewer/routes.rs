//! What the viewer answers to each request.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Method, Request, Response, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use super::access::Access;
use super::{PATIENCE, pictures};
use crate::dataset::Dataset;
use crate::frame::{Rect, Target};
use crate::output::json_line;
use crate::runtime::{Health, Pick, Recognition, Teacher};
use crate::teach::Lesson;
use crate::workers::lock;
use crate::{Error, ErrorKind, Result};

const MAX_BODY_BYTES: usize = 4 << 10;
/// How many lessons may be under way at once.
const MAX_LESSONS: usize = 4;
/// Pictures are made at most this often, however many browsers ask.
const PICTURES_EVERY: Duration = Duration::from_millis(66);
/// A request for a newer result is answered without one after this long.
const LONG_POLL: Duration = Duration::from_secs(1);
const SCRIPT: &str = include_str!("page.js");
const STYLE: &str = include_str!("page.css");
const TARGETS: [Target; 2] = [Target::Object, Target::Scene];

static PAGE: LazyLock<String> = LazyLock::new(|| {
    include_str!("page.html").replacen("/* style */", STYLE, 1).replacen("/* script */", SCRIPT, 1)
});

/// The page may run its own script and style, and reach nothing but this server.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let [script, style] = [SCRIPT, STYLE].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; \
         img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    )
});

pub(super) struct Site {
    access: Access,
    newest: watch::Receiver<Option<Arc<Recognition>>>,
    health: Health,
    teacher: Teacher,
    /// The last result that was drawn, and when.
    drawn: Mutex<Option<(u64, Instant, Arc<str>)>>,
    lessons: Arc<Semaphore>,
}

pub(super) struct Refusal {
    status: StatusCode,
    problem: String,
}

impl Refusal {
    pub fn new(status: StatusCode, problem: impl Display) -> Self {
        Self { status, problem: problem.to_string() }
    }

    fn bad(problem: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, problem)
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        match error.kind() {
            ErrorKind::Io | ErrorKind::System => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
            }
            ErrorKind::NotInUse => Self::new(StatusCode::CONFLICT, error),
            _ => Self::bad(error),
        }
    }
}

/// A media type and a body.
type Reply = Result<(&'static str, Bytes), Refusal>;

#[derive(Deserialize)]
struct Query {
    token: Option<String>,
    after: Option<u64>,
    label: Option<String>,
    #[serde(default)]
    place: bool,
    #[serde(default)]
    view: usize,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Teach {
    label: String,
    id: Option<u64>,
    #[serde(rename = "box")]
    rect: Option<[usize; 4]>,
    #[serde(default)]
    place: bool,
    seconds: Option<f32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Class {
    label: String,
    #[serde(default)]
    place: bool,
}

impl Site {
    pub fn new(
        access: Access,
        newest: watch::Receiver<Option<Arc<Recognition>>>,
        health: Health,
        teacher: Teacher,
    ) -> Self {
        let lessons = Arc::new(Semaphore::new(MAX_LESSONS));
        Self { access, newest, health, teacher, drawn: Mutex::default(), lessons }
    }

    /// Waits until the viewer is dropped.
    pub async fn ended(&self) {
        let mut newest = self.newest.clone();
        while newest.changed().await.is_ok() {}
    }

    pub async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        let (status, (kind, body)) = match self.route(request).await {
            Ok(reply) => (StatusCode::OK, reply),
            Err(Refusal { status, problem }) => (status, json_reply(&json!({"error": problem}))),
        };
        let mut response = Response::new(Full::new(body));
        *response.status_mut() = status;
        let headers = [
            ("content-type", kind),
            ("content-security-policy", POLICY.as_str()),
            ("cross-origin-resource-policy", "same-origin"),
            ("x-content-type-options", "nosniff"),
            ("referrer-policy", "same-origin"),
            ("cache-control", "no-store"),
        ];
        let header =
            |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
        response.headers_mut().extend(headers.map(header));
        Ok(response)
    }

    async fn route(&self, request: Request<Incoming>) -> Reply {
        let (request, body) = request.into_parts();
        let query: Query = serde_urlencoded::from_str(request.uri.query().unwrap_or_default())
            .map_err(Refusal::bad)?;
        self.access.check(&request, query.token.as_deref())?;
        match (&request.method, request.uri.path()) {
            (&Method::GET, "/") => Ok(("text/html; charset=utf-8", PAGE.as_str().into())),
            (&Method::GET, "/frame") => Ok(self.frame(query.after).await),
            (&Method::GET, "/classes") => Ok(json_reply(&self.classes())),
            (&Method::GET, "/forgotten") => {
                let [objects, places] = TARGETS.map(|target| self.teacher.forgotten(target));
                Ok(json_reply(&json!({"objects": objects, "places": places})))
            }
            (&Method::GET, "/preview") => self.preview(&query).await,
            (&Method::POST, "/teach") => {
                let Teach { label, id, rect, place, seconds } = read(&request, body).await?;
                let pick = match (id, rect, place) {
                    (None, None, false) => Pick::Front,
                    (Some(id), None, false) => Pick::Id(id),
                    (None, Some([x0, y0, x1, y1]), false) => Pick::Box(Rect { x0, y0, x1, y1 }),
                    (None, None, true) => Pick::Place,
                    _ => return Err(Refusal::bad("give at most one of id, box and place")),
                };
                let time = seconds
                    .map(Duration::try_from_secs_f32)
                    .transpose()
                    .map_err(|_| Refusal::bad("seconds must be 0 to 60"))?;
                self.change(move |teacher| teacher.teach_for(&label, pick, time)).await
            }
            (&Method::POST, "/forget") => {
                let Class { label, place } = read(&request, body).await?;
                self.change(move |teacher| teacher.forget(&label, target(place))).await
            }
            (&Method::POST, "/restore") => {
                let Class { label, place } = read(&request, body).await?;
                self.change(move |teacher| teacher.restore(&label, target(place))).await
            }
            _ => Err(Refusal::new(StatusCode::NOT_FOUND, "there is no such request")),
        }
    }

    /// The health and, unless none comes after the result `after`, the newest result in pictures.
    async fn frame(&self, after: Option<u64>) -> (&'static str, Bytes) {
        let drawn = || lock(&self.drawn).clone();
        let fresh = || {
            drawn().filter(|(index, at, _)| Some(*index) != after && at.elapsed() < PICTURES_EVERY)
        };
        let mut shown = fresh();
        if shown.is_none() {
            if let Some((_, at, _)) = drawn() {
                tokio::time::sleep_until((at + PICTURES_EVERY).into()).await;
            }
            let mut newest = self.newest.clone();
            let is_new = |result: &Option<Arc<Recognition>>| {
                result.as_ref().is_some_and(|r| Some(r.index) != after)
            };
            let result = timeout(LONG_POLL, newest.wait_for(is_new))
                .await
                .ok()
                .and_then(|result| result.ok()?.clone());
            shown = result.map(|result| {
                // Another browser's request may have drawn one meanwhile.
                let shown =
                    fresh().unwrap_or_else(|| (result.index, Instant::now(), draw(&result).into()));
                lock(&self.drawn).insert(shown).clone()
            });
        }
        let versions =
            TARGETS.map(|target| self.teacher.classifier(target).map(|(_, version)| version));
        let (health, problems) = (json!(self.health.report()), json!(self.teacher.problems()));
        let (versions, view) = (json!(versions), shown.as_ref().map_or("null", |(.., view)| view));
        let body = format!(
            r#"{{"health":{health},"problems":{problems},"versions":{versions},"view":{view}}}"#
        );
        ("application/json", body.into())
    }

    /// For objects and for places: the taught classes, or `null` where they cannot be taught.
    fn classes(&self) -> Value {
        let [objects, places] = TARGETS.map(|target| {
            let (classifier, _) =
                self.teacher.classifier(target).filter(|_| self.teacher.can_teach(target))?;
            let class = |label: &String| {
                let (views, previews) = classifier.examples(label)?;
                Some(json!({"label": label, "views": views, "previews": previews.len()}))
            };
            Some(Vec::from_iter(classifier.labels().iter().filter_map(class)))
        });
        json!({"objects": objects, "places": places})
    }

    async fn preview(&self, query: &Query) -> Reply {
        let sample = || {
            let (classifier, _) = self.teacher.classifier(target(query.place))?;
            classifier.examples(query.label.as_ref()?)?.1.get(query.view).cloned()
        };
        let sample =
            sample().ok_or(Refusal::new(StatusCode::NOT_FOUND, "there is no such view"))?;
        let draw = move || {
            let view = Dataset::new("", Vec::new()).load(&sample)?;
            Ok::<_, crate::Error>(pictures::color(view.frame.shrunk(200).color()))
        };
        let drawn = tokio::task::spawn_blocking(draw).await;
        let drawn =
            drawn.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
        // Its label may be in the middle of being forgotten.
        Ok((
            "image/jpeg",
            drawn.map_err(|error| Refusal::new(StatusCode::NOT_FOUND, error))?.into(),
        ))
    }

    /// Runs a change to its end, even if the browser goes away.
    async fn change(
        &self,
        work: impl FnOnce(&Teacher) -> Result<Lesson> + Send + 'static,
    ) -> Reply {
        let busy = |_| {
            Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "other lessons are under way; try again")
        };
        let (turn, teacher) =
            (self.lessons.clone().try_acquire_owned().map_err(busy)?, self.teacher.clone());
        let done = tokio::task::spawn_blocking(move || (work(&teacher), turn).0).await;
        let lesson =
            done.map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))??;
        Ok(json_reply(&json!(lesson)))
    }
}

fn draw(result: &Recognition) -> String {
    let (frame, line) = (&result.frame, json_line(result));
    let shown = frame.shrunk(960);
    let [color, depth] =
        [pictures::color(shown.color()), pictures::depth(shown.shrunk(424).depth())]
            .map(|jpeg| BASE64_STANDARD.encode(jpeg));
    let Rect { x1: width, y1: height, .. } = frame.bounds();
    format!(
        r#"{{"width":{width},"height":{height},"color":"{color}","depth":"{depth}","result":{line}}}"#
    )
}

/// Reads a body of JSON. A form on another site cannot send that type.
async fn read<T: DeserializeOwned>(request: &Parts, body: Incoming) -> Result<T, Refusal> {
    if !request
        .headers
        .get(CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(b"application/json"))
    {
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send application/json"));
    }
    let body = timeout(PATIENCE, Limited::new(body, MAX_BODY_BYTES).collect()).await;
    let body =
        body.map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not come"))?;
    let problem = format!("the body is cut short, or over the limit of {MAX_BODY_BYTES} bytes");
    let body = body.map_err(|_| Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, problem))?;
    serde_json::from_slice(&body.to_bytes()).map_err(Refusal::bad)
}

fn json_reply(value: &Value) -> (&'static str, Bytes) {
    ("application/json", value.to_string().into())
}

fn target(place: bool) -> Target {
    if place { Target::Scene } else { Target::Object }
}
