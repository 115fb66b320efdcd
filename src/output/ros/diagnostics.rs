//! A run's health as `diagnostic_msgs`.

use std::time::SystemTime;

use serde_json::Value;

use crate::runtime::HealthReport;
use crate::source::State;
use crate::wire::messages::{DiagnosticArray, DiagnosticStatus, Header, KeyValue, Time};

const OK: u8 = 0;
const WARN: u8 = 1;
const ERROR: u8 = 2;
const STALE: u8 = 3;

/// One status, whose values are the fields of the health file.
pub(super) fn message(node: &str, report: &HealthReport, warnings: &[String]) -> DiagnosticArray {
    let level = match (report.state, &report.problem) {
        (State::Stopped, _) => STALE,
        (State::Streaming, None) if warnings.is_empty() => OK,
        (State::Starting, None) | (State::Streaming, _) => WARN,
        _ => ERROR,
    };
    let problem = report.problem.as_ref().or(warnings.first());
    let mut values = Vec::new();
    flatten("", &serde_json::json!(report), &mut values);
    let status = DiagnosticStatus {
        level,
        name: format!("{}: recognition", node.trim_start_matches('/')),
        message: problem.cloned().unwrap_or_else(|| report.to_string()),
        hardware_id: node.into(),
        values,
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let header =
        Header { stamp: Time::from_nanoseconds(now.as_nanos() as u64), ..Header::default() };
    DiagnosticArray { header, status: vec![status] }
}

fn flatten(key: &str, value: &Value, values: &mut Vec<KeyValue>) {
    match value {
        Value::Null => {}
        Value::Object(fields) => {
            for (name, field) in fields {
                flatten(format!("{key}.{name}").trim_start_matches('.'), field, values);
            }
        }
        Value::String(text) => values.push(KeyValue { key: key.into(), value: text.clone() }),
        other => values.push(KeyValue { key: key.into(), value: other.to_string() }),
    }
}
