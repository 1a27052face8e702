//! An analysis in steps, which a cluster runs on many machines. spark/ has the job that does so.
//!
//! ```text
//! plan ─▶ parse ═╦═ names ═▶ sum ─▶ review ──┬──────────────────────────────┐
//!                ╚═ URLs ═════════════════▶ survey ═ paths, routes… ═▶ sum ─▶ report
//! ```
//!
//! Double lines are shuffles. Whoever runs the steps only moves frames, and understands no count.
//! A step takes one thread, and reads all of its input before it writes.

use std::io::{Read, Write};
use std::num::NonZero;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use serde::{Deserialize, Serialize};

use super::count::{Counts, Period, widen};
use super::frames::{Frame, Kind, Output, refuse};
use super::groups::{Groups, Room};
use super::parameters::{MostUsed, Names};
use super::survey::{self, Regrouped, Survey, Totals};
use super::url::UrlSum;
use super::{Analysis, Error, Limits};
use forestall_logs::{Batch, Logs, Options, Reading, Summary};

/// One step of a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Shares the logs out into batches of about so many bytes.
    Plan(u64),
    /// Reads one batch, and sums by URL and by parameter's name, into so many shares.
    Parse(NonZero<u16>),
    /// Boils one share of any other sums down to a partial result.
    Sum,
    /// Judges what was read, and chooses the parameters to examine.
    Review,
    /// Visits one share of the URLs, and sums by path, route and query, into so many shares.
    Survey(NonZero<u16>),
    /// Merges the partial results.
    Report,
}

/// Small results, which merge in any order.
#[derive(Default, Serialize, Deserialize)]
struct Partial {
    /// With each batch's number.
    readings: Vec<(usize, Reading)>,
    period: Period,
    names: MostUsed,
    survey: Survey,
    /// Those whose URLs were surveyed.
    requests: u64,
}

/// What is known once all logs have been read.
#[derive(Serialize, Deserialize)]
struct Review {
    summary: Summary,
    period: Period,
    names: MostUsed,
}

/// A step at work.
struct Task<'a, R, W> {
    input: R,
    output: Output<W>,
    limits: &'a Limits,
    budget: usize,
    done: AtomicU64,
}

impl Step {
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
        let ((_, budget), done) = (limits.shares(), AtomicU64::new(0));
        let mut task = Task { input, output: Output(output), limits, budget, done };
        match self {
            Self::Plan(bytes) => {
                let batches = Logs::open(paths, options)?.into_batches(bytes)?;
                batches.iter().try_for_each(|batch| task.output.json(Kind::Batch, 0, batch))?;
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

impl<R: Read, W: Write + Send> Task<'_, R, W> {
    fn parse(&mut self, options: &Options, shares: NonZero<u16>) -> Result<(), Error> {
        let batch: Batch = self.first(Kind::Batch)?;
        let (number, logs) = (batch.number, batch.open(options)?);
        let room = self.room(logs.text_bytes());
        let Counts { reading, period, mut urls, names } =
            Counts::new(logs, 1, None, &room, self.budget)?;
        let budget = survey::close(&mut urls, self.budget)?;
        self.output.records(Kind::Urls, urls, shares, budget)?;
        self.output.records(Kind::Names, names, shares, budget)?;
        let partial = Partial { readings: vec![(number, reading)], period, ..Partial::default() };
        self.output.json(Kind::Partial, (number % usize::from(shares.get())) as u16, &partial)
    }

    fn sum(&mut self) -> Result<(), Error> {
        let (room, budget, mut partial) = (self.room(None), self.budget / 4, Partial::default());
        let (mut names, mut paths) = (Groups::new(&room, budget), Groups::new(&room, budget));
        let (mut routes, mut rests) = (Groups::new(&room, budget), Groups::new(&room, budget));
        while let Some(frame) = Frame::read(&mut self.input)? {
            if frame.is(Kind::Names) {
                frame.records(Kind::Names, |key, sum| names.add(key, sum))?;
            } else if frame.is(Kind::Paths) {
                frame.records(Kind::Paths, |key, sum| paths.add(key, sum))?;
            } else if frame.is(Kind::Routes) {
                frame.records(Kind::Routes, |key, sum| routes.add(key, sum))?;
            } else if frame.is(Kind::Rests) {
                frame.records(Kind::Rests, |key, sum| rests.add(key, sum))?;
            } else {
                partial.merge(frame.json(Kind::Partial)?);
            }
        }
        partial.names.merge(survey::most_used(vec![names], budget, &self.done)?);
        let regrouped = Regrouped { paths: vec![paths], routes: vec![routes], rests: vec![rests] };
        partial.survey.merge(regrouped.add_up(budget, &self.done)?);
        self.output.json(Kind::Partial, 0, &partial)
    }

    fn review(&mut self) -> Result<(), Error> {
        let Partial { mut readings, period, names, .. } = self.merge_the_rest()?;
        readings.sort_unstable_by_key(|&(number, _)| number);
        if !readings.iter().map(|&(number, _)| number).eq(0..readings.len()) {
            return Err(refuse("a batch of logs is missing, or came twice"));
        }
        let mut whole = Reading::default();
        readings.into_iter().for_each(|(_, reading)| whole.append(reading));
        self.output.json(Kind::Review, 0, &Review { summary: whole.summarise()?, period, names })
    }

    fn survey(&mut self, shares: NonZero<u16>) -> Result<(), Error> {
        let names = Names::new(&self.first::<Review>(Kind::Review)?.names);
        let (room, mut requests) = (self.room(None), 0);
        let mut urls = vec![Groups::new(&room, self.budget / 2)];
        while let Some(frame) = Frame::read(&mut self.input)? {
            frame.records(Kind::Urls, |key, sum: &UrlSum| {
                requests += sum.gets + sum.others;
                urls[0].add(key, sum)
            })?;
        }
        let budget = survey::close(&mut urls, self.budget)?;
        let (survey, Regrouped { paths, routes, rests }) =
            Survey::of_urls(urls, None, &names, &room, budget, &self.done)?;
        self.output.records(Kind::Paths, paths, shares, budget)?;
        self.output.records(Kind::Routes, routes, shares, budget)?;
        self.output.records(Kind::Rests, rests, shares, budget)?;
        self.output.json(Kind::Partial, 0, &Partial { survey, requests, ..Partial::default() })
    }

    fn report(&mut self) -> Result<Analysis, Error> {
        let Review { summary, period, names } = self.first(Kind::Review)?;
        let Partial { survey, requests, .. } = self.merge_the_rest()?;
        if requests != summary.requests {
            let read = summary.requests;
            return Err(refuse(format!("{read} requests were read, but {requests} came through")));
        }
        Ok(survey.into_analysis(summary, period, &Names::new(&names)))
    }

    fn first<T: serde::de::DeserializeOwned>(&mut self, kind: Kind) -> Result<T, Error> {
        Frame::read(&mut self.input)?.ok_or_else(|| refuse("none came"))?.json(kind)
    }

    fn merge_the_rest(&mut self) -> Result<Partial, Error> {
        let mut whole = Partial::default();
        while let Some(frame) = Frame::read(&mut self.input)? {
            whole.merge(frame.json(Kind::Partial)?);
        }
        Ok(whole)
    }

    fn room(&self, text_bytes: Option<u64>) -> Room {
        Room::new(self.limits.temp_dir.clone(), text_bytes)
    }
}

impl Totals for Partial {
    fn merge(&mut self, other: Self) {
        self.readings.extend(other.readings);
        self.period = widen(self.period, other.period);
        self.names.merge(other.names);
        self.survey.merge(other.survey);
        self.requests += other.requests;
    }
}
