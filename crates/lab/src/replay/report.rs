//! A replay's measurements, for people.

use forestall_policy::admission::Admit;

use super::Replay;
use super::run::ReplayRun;
use super::sampler::Sample;
use crate::report::{Axis, LineChart, Report, Table, Unit, Value, describe_logs};
use crate::simulate::{Policy, describe_trace};

/// Past this, the load generator's own lag shows in the latencies.
const LAG_MS_MAX: f64 = 100.0;
/// The tolerated error of a forecast, in hit ratio and as a share of the bytes written.
const HIT_RATIO_ERROR_MAX: f64 = 0.01;
const WRITTEN_ERROR_MAX: f64 = 0.1;

/// A label, a path in a run's JSON, and the unit of the number there.
type TableRow = (&'static str, &'static str, Unit);

const SUMMARY: &[TableRow] = &[
    ("Hit ratio", "hit_ratio", Unit::Share),
    ("Hit ratio, as simulated", "predicted/hit_ratio", Unit::Share),
    ("Hit ratio after the first fifth", "warm_hit_ratio", Unit::Share),
    ("From the origin", "origin_bytes", Unit::Bytes),
    ("Written to disk", "disk_bytes_written", Unit::Bytes),
    ("Written to disk, as simulated", "predicted/disk_bytes_written", Unit::Bytes),
    ("Median latency", "latency_ms/p50", Unit::Milliseconds),
    ("Latency, 99th percentile", "latency_ms/p99", Unit::Milliseconds),
    ("Fell behind at, requests a second", "fell_behind_at", Unit::Count),
    ("The cache's CPU time", "process/cpu_seconds", Unit::Seconds),
    ("The cache's memory, at most", "process/memory_bytes", Unit::Bytes),
    ("The machine's disk writes", "machine/disk_writes", Unit::Count),
    ("Wrong bodies", "wrong_bodies", Unit::Count),
    ("Wrong statuses", "wrong_statuses", Unit::Count),
    ("Failed requests", "failed", Unit::Count),
];

const DETAILS: &[TableRow] = &[
    ("Disk tier", "disk_bytes", Unit::Bytes),
    ("Memory tier", "memory_bytes", Unit::Bytes),
    ("Time taken", "seconds", Unit::Seconds),
    ("Byte hit ratio", "byte_hit_ratio", Unit::Share),
    ("Requests to the origin", "origin_requests", Unit::Count),
    ("Requests that overlapped one for the same URL", "overlapping_requests", Unit::Count),
    ("Latency, 99.9th percentile", "latency_ms/p999", Unit::Milliseconds),
    ("Longest latency", "latency_ms/max", Unit::Milliseconds),
    ("Reads of the disk tier", "metrics/disk_reads", Unit::Count),
    ("Writes to the disk tier", "metrics/disk_writes", Unit::Count),
    ("Fills dropped as the disk was behind", "metrics/dropped_fills", Unit::Count),
    ("Read from disk, by the kernel's count", "process/disk_bytes_read", Unit::Bytes),
    ("Written to disk, by the kernel's count", "process/disk_bytes_written", Unit::Bytes),
    ("The machine's disk reads", "machine/disk_reads", Unit::Count),
    ("The machine's cores, busy", "machine/busy", Unit::Share),
    ("The machine's cores, waiting for I/O", "machine/io_wait", Unit::Share),
    ("The machine's load average at the end", "machine/load", Unit::Number),
];

/// A title, the y axis's label and unit, and how to get the value from a sample.
type Chart = (&'static str, &'static str, Unit, fn(&Sample) -> Option<f64>);

const CHARTS: &[Chart] = &[
    ("Hit ratio", "Hit ratio", Unit::Share, |s| s.hit_ratio),
    ("Origin traffic", "Bytes a second", Unit::Bytes, |s| s.rate(s.origin_bytes)),
    ("Median latency", "Latency", Unit::Milliseconds, |s| Some(s.latency_ms?.p50)),
    ("Latency, 99th percentile", "Latency", Unit::Milliseconds, |s| Some(s.latency_ms?.p99)),
    ("The cache's CPU", "Cores", Unit::Number, |s| Some(s.process?.cpu_seconds / s.interval)),
    ("The cache's memory", "Resident", Unit::Bytes, |s| Some(s.process?.memory_bytes as f64)),
    ("The cache's disk writes", "Bytes a second", Unit::Bytes, |s| {
        s.rate(s.process?.io?.disk_bytes_written)
    }),
    ("The machine's disk operations", "Operations a second", Unit::Number, |s| {
        s.rate(s.machine?.disk_reads + s.machine?.disk_writes)
    }),
    ("The machine's load", "Load average", Unit::Number, |s| Some(s.machine?.load)),
    ("The machine's I/O wait", "Share of all cores", Unit::Share, |s| Some(s.machine?.io_wait)),
];

impl Replay {
    /// The conclusion, then the tables and charts behind it.
    pub fn report(&self) -> Report {
        let mut report = Report::new("What a live cache did with this log", self.conclusion());
        let speed = self.speed.map(|speed| ("Speed", Value::new(speed, Unit::Times).at("/speed")));
        let planned = Value::new(self.planned_seconds, Unit::Seconds).at("/planned_seconds");
        let figures = [
            ("Requests", Value::count(self.runs[0].requests).at("/runs/0/requests")),
            ("Objects", Value::count(self.trace.objects).at("/trace/objects")),
            ("Sent in", planned),
        ];
        report.figures(figures.into_iter().chain(speed)).table(self.table(SUMMARY));
        for caveat in self.runs.iter().flat_map(caveats) {
            report.text(caveat);
        }
        report.text(
            "The built-in origin lets every object be stored for a year, so the hit ratios are \
             upper bounds.",
        );
        self.list_problems(&mut report);
        report.page_only(|page| {
            page.heading("Over time");
            self.chart(page);
            page.heading("In detail").table(self.table(DETAILS));
            describe_trace(page, &self.trace);
            describe_logs(page, &self.logs, "/logs");
        });
        report
    }

    fn conclusion(&self) -> String {
        if let Some(run) = self.runs.iter().find(|run| run.failures.count() > 0) {
            let [failures, requests] = [run.failures.count(), run.requests].map(Value::count);
            return format!(
                "{} got {failures} of {requests} requests wrong or not done.",
                run.name
            );
        }
        let is_always = |run: &&ReplayRun| run.policy == Some(Policy::Server(Admit::Always));
        let run = self.runs.iter().find(|run| !is_always(run)).unwrap_or(&self.runs[0]);
        let hits = Value::share(run.hit_ratio);
        let mut text = format!("{} answered {hits} of requests from its cache", run.name);
        if let Some(bytes) = run.disk_bytes_written {
            text += &format!(" and wrote {} to disk", Value::bytes(bytes));
        }
        if !is_always(&run)
            && let Some(other) = self.runs.iter().find(is_always)
        {
            let written = Value::bytes(other.disk_bytes_written.unwrap_or(0));
            text +=
                &format!(", against {} and {written} for always", Value::share(other.hit_ratio));
        }
        text + "; every body was right."
    }

    /// A column for each run. A row that no run has a figure for is left out.
    fn table(&self, rows: &[TableRow]) -> Table {
        let names = self.runs.iter().map(|run| run.name.as_str());
        let mut table = Table::new(["Figure"].into_iter().chain(names));
        let json = serde_json::to_value(self).expect("a replay has only text for keys");
        for &(label, key, unit) in rows {
            let cell = |index| {
                let pointer = format!("/runs/{index}/{key}");
                Some(Value::new(json.pointer(&pointer)?.as_f64()?, unit).at(pointer))
            };
            let cells: Vec<_> = (0..self.runs.len()).map(cell).collect();
            if cells.iter().any(Option::is_some) {
                let cells = cells.into_iter().map(|c| c.unwrap_or(Value::new(f64::NAN, unit)));
                table.row([Value::text(label)].into_iter().chain(cells));
            }
        }
        table
    }

    fn list_problems(&self, report: &mut Report) {
        if self.all_succeeded() {
            return;
        }
        let mut table = Table::new(["Cache", "Problem", "URL"]);
        for run in &self.runs {
            for problem in &run.failures.problems {
                table.row([&run.name, &problem.problem, &problem.url].map(Value::text));
            }
        }
        report.heading("The first problems").table(table);
    }

    fn chart(&self, page: &mut Report) {
        let time = || Axis::new("Time since the run's start", Unit::Seconds);
        let rate = Axis::new("Requests a second", Unit::Count);
        let mut pace = LineChart::new("Requests due, and answered", time(), rate);
        for run in &self.runs {
            pace.series(&run.name, points(run, |s| s.rate(s.ended)));
        }
        pace.series("due", points(&self.runs[0], |s| s.rate(s.due)));
        page.lines(pace);
        for &(title, label, unit, figure) in CHARTS {
            let axis = if unit == Unit::Milliseconds { Axis::logarithmic } else { Axis::new };
            let mut chart = LineChart::new(title, time(), axis(label, unit));
            for run in &self.runs {
                chart.series(&run.name, points(run, figure));
            }
            if self.runs.iter().any(|run| !points(run, figure).is_empty()) {
                page.lines(chart);
            }
        }
    }
}

impl Sample {
    fn rate(&self, count: u64) -> Option<f64> {
        if self.interval > 0.0 { Some(count as f64 / self.interval) } else { None }
    }
}

/// A last sample that is much shorter than the others would be mostly noise.
fn points(run: &ReplayRun, figure: fn(&Sample) -> Option<f64>) -> Vec<(f64, f64)> {
    let interval = run.timeline.first().map_or(0.0, |sample| sample.interval);
    let samples = run.timeline.iter().filter(|sample| sample.interval >= interval / 2.0);
    samples.filter_map(|sample| Some((sample.seconds, figure(sample)?))).collect()
}

/// What a reader must know before trusting a run's figures.
fn caveats(run: &ReplayRun) -> Vec<String> {
    let name = &run.name;
    let lag = Value::new(run.lag_ms, Unit::Milliseconds);
    let [cached, unnumbered] = [run.objects_cached_before, run.stray_requests].map(Value::count);
    let dropped = run.metrics.map_or(0, |metrics| metrics.dropped_fills);
    let is_off = run.predicted.zip(run.disk_bytes_written).is_some_and(|(predicted, written)| {
        let error = predicted.disk_bytes_written.abs_diff(written) as f64;
        (predicted.hit_ratio - run.hit_ratio).abs() > HIT_RATIO_ERROR_MAX
            || error > WRITTEN_ERROR_MAX * written as f64
    });
    let mut caveats = Vec::new();
    if run.lag_ms > LAG_MS_MAX {
        caveats.push(format!(
            "Replay itself sent up to {lag} late to {name}, which its latencies include."
        ));
    }
    if run.objects_cached_before > 0 {
        caveats.push(format!(
            "{name} already held {cached} of the objects; empty it for a fair figure."
        ));
    }
    if run.stray_requests > 0 {
        caveats.push(format!(
            "The origin refused {unnumbered} requests that {name} made of its own accord."
        ));
    }
    if dropped > 0 {
        let dropped = Value::count(dropped);
        caveats.push(format!(
            "Objects that {name} left unwritten, as its disk was behind: {dropped}."
        ));
    }
    if is_off && run.overlapping_requests > 0 {
        caveats.push(format!(
            "{name} strayed from the forecast, which takes one request at a time: here {} \
             overlapped another for the same URL. Send more slowly, or with --connections 1.",
            Value::count(run.overlapping_requests),
        ));
    }
    if run.process.is_none() {
        caveats.push(format!(
            "No process was found for {name}; on Linux, --pid adds its CPU and memory."
        ));
    }
    caveats
}
