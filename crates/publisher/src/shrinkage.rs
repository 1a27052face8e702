//! Holds back a scan that has lost most of its ids, since a failed export or a table that is being
//! reloaded looks just like that.

/// A loss of fewer ids than this is always accepted, however small the set was.
const LOSS_MIN: u64 = 10;

#[derive(Debug)]
pub(crate) struct ShrinkGuard {
    /// In the last scan that was published or confirmed, in this run or the one before.
    trusted_rows: u64,
    held_back_rows: Option<u64>,
}

impl ShrinkGuard {
    pub(crate) fn new(trusted_rows: u64) -> ShrinkGuard {
        ShrinkGuard { trusted_rows, held_back_rows: None }
    }

    pub(crate) fn trusted_rows(&self) -> u64 {
        self.trusted_rows
    }

    /// Whether a scan that found so many rows may be published. The error is how many there were.
    pub(crate) fn check(&mut self, rows: u64) -> Result<(), u64> {
        let lost = self.trusted_rows.saturating_sub(rows);
        self.held_back_rows = None;
        if lost > rows && lost >= LOSS_MIN {
            self.held_back_rows = Some(rows);
            return Err(self.trusted_rows);
        }
        self.trusted_rows = rows;
        Ok(())
    }

    /// Accepts the scan that is held back. A later loss must be confirmed again.
    pub(crate) fn confirm(&mut self) {
        self.trusted_rows = self.held_back_rows.take().unwrap_or(self.trusted_rows);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_of_most_ids_passes_only_once_it_is_confirmed() {
        let mut shrinkage = ShrinkGuard::new(1000);
        shrinkage.confirm();
        assert_eq!([500, 249].map(|rows| shrinkage.check(rows)), [Ok(()), Err(500)]);
        shrinkage.confirm();
        assert_eq!([0, 249].map(|rows| shrinkage.check(rows)), [Err(249), Ok(())]);
        assert_eq!(ShrinkGuard::new(9).check(0), Ok(()));
    }
}
