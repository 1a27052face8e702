//! Probes a portable filter where it lies, in a buffer or a mapped file.

use std::fmt;
use std::ops::Range;

use super::{PortableHash, PortableHeader, base64};
use crate::{Error, Stats};

/// No header is near this long. The limit keeps a wrong file from being searched to its end.
const HEADER_BYTES_MAX: usize = 64 * 1024;

/// A read-only portable filter over borrowed bytes. It never decodes or copies the bits.
///
/// ```
/// use forestall_filter::PortableView;
///
/// // One of the two samples that Vercel has published. It has no checksum, and its own tag.
/// let file = br#"{"version":"bulk-redirects","bloom":{"n":3,"p":1e-7,"m":102,"k":23,"s":0}}
/// "Mec7FxGVcJ0fHdj8HA==""#;
/// assert!(PortableView::new(file).is_err());
///
/// let view = PortableView::unverified(file)?;
/// assert!(view.may_contain(b"/old-path"));
/// assert!(!view.may_contain(b"/nope"));
/// # Ok::<(), forestall_filter::Error>(())
/// ```
#[derive(Clone)]
pub struct PortableView<'a> {
    header: PortableHeader,
    checksum: Option<u64>,
    /// The characters between the second line's quotes: at least enough for every bit.
    text: &'a [u8],
    /// Where `text` starts in the file.
    text_offset: usize,
}

impl<'a> PortableView<'a> {
    /// Opens a filter that can be trusted to say "absent". This reads every byte once.
    ///
    /// # Errors
    ///
    /// [`Error::UnknownVersion`], or [`Error::Damaged`] if any parameter or bit has changed.
    pub fn new(file: &'a [u8]) -> Result<Self, Error> {
        let view = Self::unverified(file)?;
        if !view.header.is_known_version() {
            return Err(Error::UnknownVersion(view.header.version().to_owned()));
        }
        view.verify()?;
        Ok(view)
    }

    /// Opens a filter with any version tag, reading only its header and its last few bytes.
    ///
    /// Until [`verify`](Self::verify) passes, damage that turns one Base64 character into another
    /// goes unseen. For an unknown tag, the hashing is assumed to be ours.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] if the header is invalid or the second line is cut short, and
    /// [`Error::UnknownVersion`] if the header has both another tag and another shape.
    pub fn unverified(file: &'a [u8]) -> Result<Self, Error> {
        let (line, text_range) = split_lines(file)?;
        let (header, checksum) = PortableHeader::parse(line)?;
        let text_offset = text_range.start;
        let text = &file[text_range];
        let needed = base64::characters_used(header.bits());
        if (text.len() as u64) < needed {
            return Err(Error::damaged(format!(
                "its second line has {} characters, but {} bits need {needed}",
                text.len(),
                header.bits(),
            )));
        }
        Ok(Self { header, checksum, text, text_offset })
    }

    /// Checks the checksum or, in a file without one, that every bit lies in a Base64 character.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`].
    pub fn verify(&self) -> Result<(), Error> {
        if self.checksum.is_some_and(|claimed| claimed == self.header.checksum(self.text)) {
            return Ok(());
        }
        let used = &self.text[..base64::characters_used(self.header.bits()) as usize];
        match used.iter().position(|&character| !base64::is_valid(character)) {
            Some(index) => Err(self.invalid_character(index)),
            None if self.checksum.is_some() => Err(Error::damaged("its checksum does not match")),
            None => Ok(()),
        }
    }

    /// Whether the file has a checksum. Without one, most damage cannot be noticed.
    pub fn has_checksum(&self) -> bool {
        self.checksum.is_some()
    }

    /// The filter's parameters.
    pub fn header(&self) -> &PortableHeader {
        &self.header
    }

    /// Returns `false` only if `key` was never inserted. Damage that a probe meets says "maybe".
    #[inline]
    pub fn may_contain(&self, key: &[u8]) -> bool {
        self.try_may_contain(key).unwrap_or(true)
    }

    /// Like [`may_contain`](Self::may_contain), for callers that count or report damage.
    ///
    /// # Errors
    ///
    /// [`Error::Damaged`] if a probed character is not Base64.
    #[inline]
    pub fn try_may_contain(&self, key: &[u8]) -> Result<bool, Error> {
        let hash = PortableHash::new(key, self.header.seed());
        for bit in hash.positions(self.header.bits(), self.header.probes()) {
            let (index, mask) = base64::locate(bit);
            let character = self.text[index];
            if !base64::is_valid(character) {
                return Err(self.invalid_character(index));
            }
            if base64::value(character) & mask == 0 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The fill, and the count and rate that follow from it.
    pub fn stats(&self) -> Stats {
        super::stats(&self.header, |index| self.text[index])
    }

    /// Where the characters between the quotes lie in the file.
    pub(super) fn text_range(&self) -> Range<usize> {
        self.text_offset..self.text_offset + self.text.len()
    }

    #[cold]
    fn invalid_character(&self, index: usize) -> Error {
        Error::damaged(format!(
            "byte {} is '{}', which is not Base64",
            self.text_offset + index,
            self.text[index].escape_ascii(),
        ))
    }
}

impl fmt::Debug for PortableView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PortableView").field("header", &self.header).finish_non_exhaustive()
    }
}

/// Finds the first line, and the inside of the second line's quotes.
///
/// Editors and Git add byte-order marks and change line ends. Neither changes the filter.
fn split_lines(file: &[u8]) -> Result<(&[u8], Range<usize>), Error> {
    let content = file.strip_prefix(b"\xef\xbb\xbf").unwrap_or(file).trim_ascii_start();
    if content.is_empty() {
        return Err(Error::damaged("it is empty"));
    }
    if content[0] != b'{' {
        return Err(Error::damaged("it does not start with a JSON header"));
    }
    let Some(line_len) = content.iter().take(HEADER_BYTES_MAX).position(|&byte| byte == b'\n')
    else {
        return Err(Error::damaged("no second line follows its header"));
    };
    let (line, rest) = content.split_at(line_len);
    let rest = rest.trim_ascii_start();
    match rest.trim_ascii_end() {
        [b'"', text @ .., b'"'] => {
            let start = file.len() - rest.len() + 1;
            Ok((line, start..start + text.len()))
        }
        [] | [b'"', ..] => Err(Error::damaged("its second line is cut short, or text follows it")),
        _ => Err(Error::damaged("its second line is not a quoted string")),
    }
}
