//! An analysis in steps, which a cluster runs on many machines. spark/ has the job that does so.
//!
//! ```text
//! plan ─▶ parse ═╦═ names ═▶ sum ─▶ review ──┬──────────────────────────────┐
//!                ╚═ URLs ═════════════════▶ survey ═ paths, routes… ═▶ sum ─▶ report
//! ```
//!
//! Double lines are shuffles. The cluster only moves frames, and never parses them. A step uses one
//! thread, and reads all of its input before it writes.

use std::io::{Read, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::aggregator::{Aggregator, GroupContext};
use super::count::{FirstPass, TimeRange, union};
use super::frames::{Frame, FrameKind, FrameWriter, invalid_input};
use super::parameters::{ParameterNames, TopNames};
use super::survey::{self, Merge, Regrouped, Survey};
use super::url::UrlSum;
use super::{Analysis, Error, Limits};
use forestall_logs::{Batch, FileSummaries, Logs, Options, Summary};

/// One step of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum JobStep {
    /// Divides the logs into batches of about so many bytes.
    Plan(u64),
    /// Reads one batch, and sums by URL and by parameter's name, into so many shares.
    Parse(NonZero<u16>),
    /// Reduces one share of any other sums to a partial result.
    Sum,
    /// Checks the files' summaries, and chooses the parameters to examine.
    Review,
    /// Visits one share of the URLs, and sums by path, route and query, into so many shares.
    Survey(NonZero<u16>),
    /// Merges the partial results.
    Report,
}

/// Small results, which merge in any order.
#[derive(Default, Serialize, Deserialize)]
struct PartialResult {
    /// With each batch's number.
    readings: Vec<(usize, FileSummaries)>,
    period: TimeRange,
    names: TopNames,
    survey: Survey,
    /// The requests whose URLs were surveyed.
    requests: u64,
}

/// What is known once all logs have been read.
#[derive(Serialize, Deserialize)]
struct Review {
    summary: Summary,
    period: TimeRange,
    names: TopNames,
}

/// The input, output and limits of a running step.
struct StepRunner<'a, R, W> {
    input: R,
    output: FrameWriter<W>,
    limits: &'a Limits,
    budget: usize,
    done: AtomicU64,
}

impl JobStep {
    /// Only the last step gives an analysis, and only the first looks at `paths`.
    pub fn run(
        self,
        paths: &[PathBuf],
        options: &Options,
        limits: &Limits,
        input: impl Read,
        output: impl Write + Send,
    ) -> Result<Option<Analysis>, Error> {
        let limits = &Limits { threads: NonZero::<usize>::MIN, ..limits.clone() };
        let (_, budget) = limits.workers_and_budget();
        let done = AtomicU64::new(0);
        let mut task = StepRunner { input, output: FrameWriter(output), limits, budget, done };
        match self {
            Self::Plan(bytes) => {
                let batches = Logs::open(paths, options)?.into_batches(bytes)?;
                batches
                    .iter()
                    .try_for_each(|batch| task.output.json(FrameKind::Batch, 0, batch))?;
            }
            Self::Parse(shares) => task.parse(options, shares)?,
            Self::Sum => task.sum()?,
            Self::Review => task.review()?,
            Self::Survey(shares) => task.survey(shares)?,
            Self::Report => return task.report().map(Some),
        }
        task.output.0.flush().map_err(Error::Job)?;
        Ok(None)
    }
}

impl<R: Read, W: Write + Send> StepRunner<'_, R, W> {
    fn parse(&mut self, options: &Options, shares: NonZero<u16>) -> Result<(), Error> {
        let batch: Batch = self.first(FrameKind::Batch)?;
        let number = batch.number;
        let logs = batch.open(options)?;
        let context = self.context(logs.text_bytes());
        let FirstPass { summaries, period, mut urls, names } =
            FirstPass::new(logs, 1, None, &context, self.budget)?;
        let budget = survey::close(&mut urls, self.budget)?;
        self.output.records(FrameKind::Urls, urls, shares, budget)?;
        self.output.records(FrameKind::Names, names, shares, budget)?;
        let partial = PartialResult {
            readings: vec![(number, summaries)],
            period,
            ..PartialResult::default()
        };
        self.output.json(FrameKind::Partial, (number % usize::from(shares.get())) as u16, &partial)
    }

    fn sum(&mut self) -> Result<(), Error> {
        let context = self.context(None);
        let budget = self.budget / 4;
        let mut partial = PartialResult::default();
        let mut names = Aggregator::new(&context, budget);
        let mut paths = Aggregator::new(&context, budget);
        let mut routes = Aggregator::new(&context, budget);
        let mut rests = Aggregator::new(&context, budget);
        while let Some(frame) = Frame::read(&mut self.input)? {
            if frame.is(FrameKind::Names) {
                frame.records(FrameKind::Names, |key, sum| names.add(key, sum))?;
            } else if frame.is(FrameKind::Paths) {
                frame.records(FrameKind::Paths, |key, sum| paths.add(key, sum))?;
            } else if frame.is(FrameKind::Routes) {
                frame.records(FrameKind::Routes, |key, sum| routes.add(key, sum))?;
            } else if frame.is(FrameKind::Rests) {
                frame.records(FrameKind::Rests, |key, sum| rests.add(key, sum))?;
            } else {
                partial.merge(frame.json(FrameKind::Partial)?);
            }
        }
        partial.names.merge(survey::most_used(vec![names], budget, &self.done)?);
        let regrouped = Regrouped { paths: vec![paths], routes: vec![routes], rests: vec![rests] };
        partial.survey.merge(regrouped.aggregate(budget, &self.done)?);
        self.output.json(FrameKind::Partial, 0, &partial)
    }

    fn review(&mut self) -> Result<(), Error> {
        let PartialResult { mut readings, period, names, .. } = self.merge_remaining()?;
        readings.sort_unstable_by_key(|&(number, _)| number);
        if !readings.iter().map(|&(number, _)| number).eq(0..readings.len()) {
            return Err(invalid_input("a batch of logs is missing, or came twice"));
        }
        let mut whole = FileSummaries::default();
        readings.into_iter().for_each(|(_, summaries)| whole.append(summaries));
        self.output.json(
            FrameKind::Review,
            0,
            &Review { summary: whole.summarise()?, period, names },
        )
    }

    fn survey(&mut self, shares: NonZero<u16>) -> Result<(), Error> {
        let names = ParameterNames::new(&self.first::<Review>(FrameKind::Review)?.names);
        let context = self.context(None);
        let mut requests = 0;
        let mut urls = vec![Aggregator::new(&context, self.budget / 2)];
        while let Some(frame) = Frame::read(&mut self.input)? {
            frame.records(FrameKind::Urls, |key, sum: &UrlSum| {
                requests += sum.gets + sum.others;
                urls[0].add(key, sum)
            })?;
        }
        let budget = survey::close(&mut urls, self.budget)?;
        let (survey, Regrouped { paths, routes, rests }) =
            Survey::of_urls(urls, None, &names, &context, budget, &self.done)?;
        self.output.records(FrameKind::Paths, paths, shares, budget)?;
        self.output.records(FrameKind::Routes, routes, shares, budget)?;
        self.output.records(FrameKind::Rests, rests, shares, budget)?;
        self.output.json(
            FrameKind::Partial,
            0,
            &PartialResult { survey, requests, ..PartialResult::default() },
        )
    }

    fn report(&mut self) -> Result<Analysis, Error> {
        let Review { summary, period, names } = self.first(FrameKind::Review)?;
        let PartialResult { survey, requests, .. } = self.merge_remaining()?;
        if requests != summary.requests {
            let read = summary.requests;
            return Err(invalid_input(format!(
                "{read} requests were read, but {requests} came through"
            )));
        }
        Ok(survey.into_analysis(summary, period, &ParameterNames::new(&names)))
    }

    fn first<T: serde::de::DeserializeOwned>(&mut self, kind: FrameKind) -> Result<T, Error> {
        Frame::read(&mut self.input)?.ok_or_else(|| invalid_input("none came"))?.json(kind)
    }

    fn merge_remaining(&mut self) -> Result<PartialResult, Error> {
        let mut whole = PartialResult::default();
        while let Some(frame) = Frame::read(&mut self.input)? {
            whole.merge(frame.json(FrameKind::Partial)?);
        }
        Ok(whole)
    }

    fn context(&self, text_bytes: Option<u64>) -> GroupContext {
        GroupContext::new(self.limits.temp_dir.clone(), text_bytes)
    }
}

impl Merge for PartialResult {
    fn merge(&mut self, other: Self) {
        self.readings.extend(other.readings);
        self.period = union(self.period, other.period);
        self.names.merge(other.names);
        self.survey.merge(other.survey);
        self.requests += other.requests;
    }
}
