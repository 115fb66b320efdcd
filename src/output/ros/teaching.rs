//! The services `teach`, `forget` and `restore`.
//!
//! Their type is one that every ROS 2 install has, and that carries named values in and an outcome
//! with its reason out. So a caller needs no package of Fathom's.

use std::time::Duration;

use crate::Result;
use crate::error::Problem;
use crate::frame::Rect;
use crate::runtime::{Pick, Teacher};
use crate::source::Stop;
use crate::wire::dds::{Node, Service};
use crate::wire::messages::{Parameter, SetParametersResult, from_cdr, to_cdr};

const TYPE: &str = "rcl_interfaces/SetParametersAtomically";
/// ROS's numbers for the kinds of value.
const UNSET: u8 = 0;
const BOOL: u8 = 1;
const INTEGER: u8 = 2;
const DOUBLE: u8 = 3;
const STRING: u8 = 4;
const INTEGERS: u8 = 7;

pub(super) struct Teaching {
    teach: Service,
    forget: Service,
    restore: Service,
    teacher: Teacher,
}

impl Teaching {
    pub fn offer(node: &mut Node, name: &str, teacher: Teacher) -> Result<Self> {
        let mut serve = |service| node.serve(&format!("{name}/{service}"), TYPE);
        let (teach, forget, restore) = (serve("teach")?, serve("forget")?, serve("restore")?);
        Ok(Self { teach, forget, restore, teacher })
    }

    /// Answers one request at a time, until `done` is asked and this thread is unparked.
    pub fn serve(&self, done: &Stop) {
        let teach = |Request { label, pick, time }| {
            let lesson = self.teacher.teach_for(&label, pick, time);
            lesson.map(|lesson| format!("taught {} views of {}", lesson.views, lesson.label))
        };
        let forget = |Request { label, pick, .. }| {
            let lesson = self.teacher.forget(&label, pick.target());
            lesson.map(|lesson| format!("forgot {} views of {}", lesson.views, lesson.label))
        };
        let restore = |Request { label, pick, .. }| {
            let lesson = self.teacher.restore(&label, pick.target());
            lesson.map(|lesson| format!("restored {} views of {}", lesson.views, lesson.label))
        };
        while !done.is_requested() {
            let taught = self.teach.answer(&|cdr| reply(cdr, &TEACH_TAKES, &teach));
            let forgot = self.forget.answer(&|cdr| reply(cdr, &TEACH_TAKES[..2], &forget));
            let restored = self.restore.answer(&|cdr| reply(cdr, &TEACH_TAKES[..2], &restore));
            if !(taught || forgot || restored) {
                std::thread::park_timeout(super::TEND_EVERY);
            }
        }
    }
}

/// `forget` and `restore` take the first two.
const TEACH_TAKES: [&str; 5] = ["label", "place", "id", "box", "seconds"];

fn reply(
    cdr: Result<Vec<u8>, Problem>,
    takes: &[&str],
    act: &dyn Fn(Request) -> Result<String>,
) -> Vec<u8> {
    let request = cdr.and_then(|cdr| Request::read(&cdr, takes));
    let outcome = request.and_then(|request| act(request).map_err(Problem::from));
    let successful = outcome.is_ok();
    to_cdr(&SetParametersResult {
        successful,
        reason: outcome.unwrap_or_else(|why| why.to_string()),
    })
}

struct Request {
    label: String,
    pick: Pick,
    time: Option<Duration>,
}

impl Request {
    /// A value's `type` may be left out, since its name implies it.
    fn read(cdr: &[u8], takes: &[&str]) -> Result<Self, Problem> {
        let parameters: Vec<Parameter> =
            from_cdr(cdr).map_err(|problem| format!("the request cannot be read: {problem}"))?;
        let (mut label, mut picks, mut time) = (None, Vec::new(), None);
        for Parameter { name, value } in parameters {
            let needs = |what| format!("{name} needs {what}");
            match (name.as_str(), value.kind) {
                (name, _) if !takes.contains(&name) => {
                    return Err(format!("{name:?} is not one of {}", takes.join(", ")).into());
                }
                ("label", UNSET | STRING) if label.is_none() => label = Some(value.string_value),
                ("label", _) => return Err(needs("one string_value").into()),
                ("place", UNSET | BOOL) => picks.extend(value.bool_value.then_some(Pick::Place)),
                ("place", _) => return Err(needs("a bool_value").into()),
                ("id", kind) => {
                    // Detections give their ids as text.
                    let id = match (kind, value.string_value.as_str()) {
                        (UNSET | INTEGER, "") => value.integer_value.try_into().ok(),
                        (UNSET | STRING, text) => text.parse().ok(),
                        _ => None,
                    };
                    picks.push(Pick::Id(id.ok_or_else(|| needs("a detection's id"))?));
                }
                ("box", kind) => {
                    let corners = value.integer_array_value.iter().map(|&n| n.try_into().ok());
                    match (kind, corners.collect::<Option<Vec<usize>>>().as_deref()) {
                        (UNSET | INTEGERS, Some(&[x0, y0, x1, y1])) if x0 < x1 && y0 < y1 => {
                            picks.push(Pick::Box(Rect { x0, y0, x1, y1 }));
                        }
                        _ => return Err(needs("an integer_array_value of x0, y0, x1, y1").into()),
                    }
                }
                (_, kind) => {
                    let seconds = value.double_value + value.integer_value as f64;
                    let given = Duration::try_from_secs_f64(seconds).ok();
                    let given = given.filter(|_| matches!(kind, UNSET | INTEGER | DOUBLE));
                    time = Some(given.ok_or_else(|| needs("a double_value from 0 to 60"))?);
                }
            }
        }
        let pick = match picks[..] {
            [] => Pick::Front,
            [pick] => pick,
            _ => return Err("give only one of id, box and place".into()),
        };
        Ok(Self { label: label.ok_or("label is missing")?, pick, time })
    }
}
