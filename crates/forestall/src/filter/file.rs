//! Reads a filter file of either format. Any fault is an error that names the file.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, bail};
use forestall_filter::{Error, GuavaFilter, PortableView};

use crate::messages::warn;
use forestall_logs::text::Input;

/// More than the longest header.
const START_BYTES: u64 = 128 << 10;

pub(super) struct FilterFile {
    pub(super) name: String,
    pub(super) bytes: Vec<u8>,
    is_guava: bool,
}

pub(super) enum Filter<'a> {
    Portable(PortableView<'a>),
    Guava(GuavaFilter),
}

impl FilterFile {
    pub(super) fn read(path: &Path) -> Result<Self> {
        let (Input { name, bytes: mut reader }, head) = Input::open(path)?.decompress()?;
        // Detected from the first bytes, so that a large file of another kind is refused unread.
        let is_guava = match head.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&head) {
            [0 | 1] | [0 | 1, 1..=u8::MAX, ..] => true,
            text if matches!(text.trim_ascii_start(), [] | [b'{', ..]) => false,
            _ => bail!(
                "{name} is not a filter in the portable format or Guava's, or its start is damaged; \
                 `forestall filter build` makes one"
            ),
        };
        let mut bytes = Vec::new();
        let unreadable = || format!("cannot read {name}");
        reader.by_ref().take(START_BYTES).read_to_end(&mut bytes).with_context(unreadable)?;
        // A JSON log starts like a portable filter. Read no further unless the second line fits
        // too; `open` then reports the error.
        let second_line = bytes.trim_ascii_start().splitn(2, |&byte| byte == b'\n').nth(1);
        if is_guava || second_line.is_some_and(|line| line.trim_ascii_start().starts_with(b"\"")) {
            reader.read_to_end(&mut bytes).with_context(unreadable)?;
        }
        Ok(Self { name, bytes, is_guava })
    }

    /// Checks all that the format allows to be checked.
    pub(super) fn open(&self) -> Result<Filter<'_>> {
        let filter = if self.is_guava {
            GuavaFilter::from_bytes(&self.bytes).map(Filter::Guava)
        } else {
            self.open_portable().map(Filter::Portable)
        };
        filter.with_context(|| self.name.clone())
    }

    fn open_portable(&self) -> Result<PortableView<'_>, Error> {
        let view = PortableView::unverified(&self.bytes)?;
        view.verify()?;
        if !view.header().is_known_version() {
            warn(format_args!(
                "{}: version {:?} is unknown, so its hashing is assumed to be ours; \
                 check that a known member gets \"maybe\"",
                self.name,
                view.header().version(),
            ));
        }
        Ok(view)
    }
}
