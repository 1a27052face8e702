//! Holds back a scan that has lost most of its ids, since a failed export or a table that is being
//! reloaded looks just like that.

/// A set that has lost fewer ids than this has not lost many, however small it was.
const LOSS_MIN: u64 = 10;

#[derive(Debug)]
pub(crate) struct Shrinkage {
    /// In the last scan that was published or confirmed, in this run or the one before.
    trusted_rows: u64,
    held_back_rows: Option<u64>,
}

impl Shrinkage {
    pub(crate) fn new(trusted_rows: u64) -> Shrinkage {
        Shrinkage { trusted_rows, held_back_rows: None }
    }

    pub(crate) fn trusted_rows(&self) -> u64 {
        self.trusted_rows
    }

    /// Whether a scan that found so many rows may be published. The error is how many there were.
    pub(crate) fn check(&mut self, rows: u64) -> Result<(), u64> {
        let lost = self.trusted_rows.saturating_sub(rows);
        self.held_back_rows = (lost > rows && lost >= LOSS_MIN).then_some(rows);
        if self.held_back_rows.is_some() {
            return Err(self.trusted_rows);
        }
        self.trusted_rows = rows;
        Ok(())
    }

    /// Takes the operator's word for the scan that is held back, and for no later loss.
    pub(crate) fn confirm(&mut self) {
        self.trusted_rows = self.held_back_rows.take().unwrap_or(self.trusted_rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_of_most_ids_passes_only_once_it_is_confirmed() {
        let mut shrinkage = Shrinkage::new(1000);
        shrinkage.confirm();
        assert_eq!([500, 249].map(|rows| shrinkage.check(rows)), [Ok(()), Err(500)]);
        shrinkage.confirm();
        assert_eq!([0, 249].map(|rows| shrinkage.check(rows)), [Err(249), Ok(())]);
        assert_eq!(Shrinkage::new(9).check(0), Ok(()));
    }
}
