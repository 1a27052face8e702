//! Compares figures with their targets. A miss fails the run, but only once all figures are out.

/// The targets that were missed so far.
#[derive(Default)]
pub(crate) struct Verdicts {
    missed: Vec<String>,
}

impl Verdicts {
    /// Returns the words for a table's last column.
    pub(crate) fn at_most(&mut self, what: &str, figure: f64, target: f64) -> String {
        self.record(what, figure <= target, format!("at most {target}"))
    }

    pub(crate) fn at_least(&mut self, what: &str, figure: f64, target: f64) -> String {
        self.record(what, figure >= target, format!("at least {target}"))
    }

    /// As [`Self::at_most`], but reaching the target misses it.
    pub(crate) fn under(&mut self, what: &str, figure: f64, target: f64) -> String {
        self.record(what, figure < target, format!("under {target}"))
    }

    pub(crate) fn finish(self) -> anyhow::Result<()> {
        anyhow::ensure!(self.missed.is_empty(), "targets missed: {}", self.missed.join("; "));
        Ok(())
    }

    fn record(&mut self, what: &str, is_met: bool, target: String) -> String {
        if !is_met {
            self.missed.push(what.to_owned());
        }
        format!("{target}: {}", if is_met { "met" } else { "MISSED" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_or_a_figure_that_is_no_number_fails_the_run() {
        let mut verdicts = Verdicts::default();

        assert_eq!(verdicts.at_most("equal", 1.1, 1.1), "at most 1.1: met");
        assert_eq!(verdicts.under("reached", 10.0, 10.0), "under 10: MISSED");
        verdicts.at_most("unmeasured", f64::NAN, 1.0);

        let error = verdicts.finish().unwrap_err();
        assert_eq!(error.to_string(), "targets missed: reached; unmeasured");
    }
}
