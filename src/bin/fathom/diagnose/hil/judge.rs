//! Holding a run to a scenario's limits.

use super::scenario::{Expect, Injected};
use super::transcript::{HealthLine, Transcript};
use super::{Check, Figures, Scenario, objects};

/// A restart of the capture program holds this many more descriptors for a moment.
const PASSING_DESCRIPTORS: usize = 4;

pub(super) fn judge(
    scenario: &Scenario,
    run: &Transcript,
    figures: &Figures,
    reference: Option<&Transcript>,
) -> Vec<Check> {
    let expect = &scenario.expect;
    let ending = run.trouble.as_deref().unwrap_or("it ended cleanly");
    let mut checks = vec![Check::new("runs", run.trouble.is_none(), ending)];
    let wanted = expect.min_results.or(scenario.frames).unwrap_or(1);
    let mut results = at_least("results", Some(figures.results as f64), wanted as f64, "");
    if let Some(problem) = run.samples.last().and_then(|sample| sample.problem.as_ref()) {
        results.detail += &format!("; at the end: {problem}");
    }
    checks.push(results);
    checks.extend(expect.scene.iter().map(|scene| objects::scene(scene, &run.lines)));
    checks.extend(expect.objects.iter().map(|object| objects::object(object, &run.lines)));
    if let Some((parity, reference)) = expect.parity.as_ref().zip(reference) {
        checks.extend(objects::parity(parity, &run.lines, reference));
    }
    checks.extend(limits(expect, figures));
    if let Some(limit) = expect.max_memory_growth_mib {
        checks.extend(leaks(&run.samples, limit));
    }
    checks.extend(scenario.faults.iter().map(|fault| recovery(fault, expect.max_recovery_ms, run)));
    if !scenario.faults.is_empty() {
        let back = run.lines.windows(2).find(|pair| pair[1].stamp_ns <= pair[0].stamp_ns);
        let detail =
            back.map(|pair| format!("that of frame {} is not after the last", pair[1].frame));
        checks.push(Check::new(
            "stamps",
            back.is_none(),
            detail.as_deref().unwrap_or("they only rise"),
        ));
    }
    checks.extend(scenario.waived.iter().map(|key| Check::skipped(key, "the target is emulated")));
    checks
}

fn at_least(name: &str, found: Option<f64>, limit: f64, unit: &str) -> Check {
    compare(name, found, found >= Some(limit), format!("at least {limit}{unit}"), unit)
}

fn at_most(name: &str, found: Option<f64>, limit: f64, unit: &str) -> Check {
    let holds = found.is_some_and(|found| found <= limit);
    compare(name, found, holds, format!("at most {limit}{unit}"), unit)
}

fn compare(name: &str, found: Option<f64>, holds: bool, wanted: String, unit: &str) -> Check {
    let rounded = found.map(|found| format!("{}{unit}", (found * 100.0).round() / 100.0 + 0.0));
    let found = rounded.unwrap_or("there was nothing to measure".into());
    Check::new(name, holds, format!("{found}; expected {wanted}"))
}

fn limits(expect: &Expect, figures: &Figures) -> Vec<Check> {
    let restarts = Some(figures.restarts as f64);
    let mut checks = vec![
        expect.min_rate_hz.map(|hz| at_least("rate", figures.rate_hz, hz, " Hz")),
        expect.max_memory_mib.map(|mib| at_most("memory", figures.memory_mib, mib, " MiB")),
        expect.max_temperature_c.map(|c| at_most("temperature", figures.temperature_c, c, " °C")),
        expect.min_restarts.map(|count| at_least("enough restarts", restarts, count as f64, "")),
        expect.max_restarts.map(|count| at_most("restarts", restarts, count as f64, "")),
    ];
    if let Some(most) = &expect.max_latency_ms {
        let found = figures.latency_ms;
        let ranks = [
            ("latency p50", found.map(|found| found.p50), most.p50),
            ("latency p90", found.map(|found| found.p90), most.p90),
            ("latency p99", found.map(|found| found.p99), most.p99),
            ("latency max", found.map(|found| found.max), most.max),
        ];
        checks.extend(ranks.map(|(name, found, most)| Some(at_most(name, found, most?, " ms"))));
    }
    checks.into_iter().flatten().collect()
}

/// The most that was held in the last third of the run, against the most in the first.
fn leaks(samples: &[HealthLine], limit_mib: f64) -> [Check; 2] {
    let working: Vec<_> = samples.iter().filter(|sample| sample.results > 0).collect();
    let third = working.len() / 3;
    let growth = |of: fn(&HealthLine) -> f64| {
        let most = |part: &[&HealthLine]| part.iter().map(|&sample| of(sample)).reduce(f64::max);
        Some(most(&working[working.len() - third..])? - most(&working[..third])?)
    };
    let descriptors = growth(|sample| sample.usage.descriptors as f64);
    [
        at_most("memory growth", growth(|s| s.usage.memory_kib as f64 / 1024.0), limit_mib, " MiB"),
        at_most("descriptor growth", descriptors, PASSING_DESCRIPTORS as f64, ""),
    ]
}

/// From the end of a fault to the result of the first frame that was captured after it.
fn recovery(Injected(fault, text): &Injected, limit_ms: Option<f64>, run: &Transcript) -> Check {
    let name = format!("recovery from {text}");
    let since_start_ms = |stamp_ns: u64| {
        Some((i128::from(stamp_ns) - i128::from(run.samples.first()?.started_ns)) as f64 / 1e6)
    };
    let end_ms = 1e3 * (fault.at_s + fault.for_s);
    let taken_ms = run.lines.iter().find_map(|line| {
        let after_ms = since_start_ms(line.stamp_ns)? - end_ms;
        (after_ms >= 0.0).then_some((after_ms + line.latency_ms).round())
    });
    match (taken_ms, limit_ms) {
        (None, _) => Check::new(&name, false, "no result came after it"),
        (Some(taken_ms), None) => Check::new(&name, true, format!("{taken_ms} ms")),
        (Some(_), Some(limit_ms)) => at_most(&name, taken_ms, limit_ms, " ms"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::report::Status;
    use super::*;

    const START_NS: u64 = 1_700_000_000_000_000_000;

    /// Nine seconds at 10 Hz, with no frame from 2 s to 4.5 s. It gains a MiB and a descriptor a second.
    fn run() -> Transcript {
        let mut run = Transcript::default();
        for tenth in (0..20).chain(45..90) {
            let stamp_ns = START_NS + tenth * 100_000_000;
            let latency_ms = if tenth == 45 { 70 } else { 20 };
            let line = json!({"frame": tenth, "stamp_ns": stamp_ns, "latency_ms": latency_ms, "objects": []});
            run.add(line.to_string());
        }
        for second in 1..=9 {
            let sample = json!({
                "started_ns": START_NS, "uptime_s": second, "results": 10 * second, "dropped": 0,
                "restarts": 1, "memory_kib": (100 + second) * 1024, "descriptors": second,
            });
            run.add(sample.to_string());
        }
        run
    }

    #[test]
    fn each_limit_fails_just_past_the_figure_and_names_it() {
        let cases = [
            ("min_results = 65", "min_results = 66", "65;"),
            ("min_rate_hz = 10", "min_rate_hz = 10.1", "10 Hz"),
            ("max_recovery_ms = 1570", "max_recovery_ms = 1569", "1570 ms"),
            ("max_latency_ms.p50 = 20", "max_latency_ms.p50 = 19", "20 ms"),
            ("max_latency_ms.max = 70", "max_latency_ms.max = 69", "70 ms"),
            ("max_memory_mib = 109", "max_memory_mib = 108", "109 MiB"),
            ("min_restarts = 1", "min_restarts = 2", "1;"),
            ("max_restarts = 1", "max_restarts = 0", "1;"),
            ("", "max_memory_growth_mib = 5", "6 MiB"),
            ("", "max_memory_growth_mib = 6", "6; expected at most 4"),
            ("", "max_temperature_c = 90", "there was nothing"),
        ];
        let failures = |expect: &str| -> Vec<String> {
            let text = format!("source = 'realsense'\nfaults = ['off@2+1']\n[expect]\n{expect}");
            let checks = judge(&toml::from_str(&text).unwrap(), &run(), &Figures::of(&run()), None);
            checks.into_iter().filter(|c| c.status == Status::Failed).map(|c| c.detail).collect()
        };
        for (holds, fails, figure) in cases {
            assert_eq!(failures(holds), [""; 0], "{holds}");
            assert!(failures(fails)[0].starts_with(figure), "{fails}: {:?}", failures(fails));
        }
    }
}
