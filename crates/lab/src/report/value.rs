//! Figures, and how they are written for people.

use std::fmt;

/// What a number measures.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    /// A whole number: `12,345`.
    Count,
    /// Any number, to three digits or so: `0.35`, `1,204`.
    Number,
    /// `1.5 GiB`.
    Bytes,
    /// A fraction of 1, as a percentage: `42.1%`.
    Share,
    /// A difference between two shares: `+2.3 points`.
    Points,
    /// A multiple: `2.41×`.
    Times,
    /// A length of time, given in seconds: `350 µs`, `2.5 h`.
    Seconds,
    /// A length of time, given in milliseconds.
    Milliseconds,
}

/// A number with its unit, or a piece of text.
#[derive(Debug, Clone, PartialEq)]
pub struct Value {
    content: Content,
    pub(super) pointer: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
enum Content {
    Number(f64, Unit),
    Text(String),
}

impl Value {
    /// A number. One that is not finite is shown as a dash.
    pub fn new(number: f64, unit: Unit) -> Self {
        Self { content: Content::Number(number, unit), pointer: None }
    }

    /// A whole number.
    pub fn count(count: u64) -> Self {
        Self::new(count as f64, Unit::Count)
    }

    /// A size.
    pub fn bytes(bytes: u64) -> Self {
        Self::new(bytes as f64, Unit::Bytes)
    }

    /// A fraction of 1.
    pub fn share(share: f64) -> Self {
        Self::new(share, Unit::Share)
    }

    /// Any text.
    pub fn text(text: impl Into<String>) -> Self {
        Self { content: Content::Text(text.into()), pointer: None }
    }

    /// Says where the value stands in the command's JSON, as an RFC 6901 pointer such as
    /// `/runs/0/hit_ratio`. The page carries it, so that the two can be compared.
    #[must_use]
    pub fn at(self, pointer: impl Into<String>) -> Self {
        Self { pointer: Some(pointer.into()), ..self }
    }

    pub(super) fn is_number(&self) -> bool {
        matches!(self.content, Content::Number(..))
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Number(number, unit) => f.pad(&unit.format(*number)),
            Content::Text(text) => f.pad(text),
        }
    }
}

const SIZES: [(f64, &str); 6] = [
    (1.0, "B"),
    ((1u64 << 10) as f64, "KiB"),
    ((1u64 << 20) as f64, "MiB"),
    ((1u64 << 30) as f64, "GiB"),
    ((1u64 << 40) as f64, "TiB"),
    ((1u64 << 50) as f64, "PiB"),
];

const TIMES: [(f64, &str); 6] =
    [(1e-6, "µs"), (1e-3, "ms"), (1.0, "s"), (60.0, "min"), (3600.0, "h"), (86400.0, "d")];

impl Unit {
    pub(super) fn format(self, number: f64) -> String {
        match self {
            _ if !number.is_finite() => "–".to_owned(),
            Self::Count => grouped(number),
            Self::Number => rounded(number),
            Self::Share => format!("{:.1}%", number * 100.0),
            Self::Points => format!("{:+.1} points", number * 100.0),
            Self::Times => format!("{}×", rounded(number)),
            Self::Seconds | Self::Milliseconds if number == 0.0 => "0 s".to_owned(),
            Self::Bytes | Self::Seconds | Self::Milliseconds => {
                let (scale, name) = self.scale(number);
                format!("{} {name}", rounded(number / scale))
            }
        }
    }

    pub(super) fn format_briefly(self, number: f64) -> String {
        match self {
            Self::Share => format!("{:.0}%", number * 100.0),
            Self::Points => format!("{:+.1}", number * 100.0),
            _ => self.format(number),
        }
    }

    /// The largest named multiple of the unit that fits in the number.
    pub(super) fn scale(self, number: f64) -> (f64, &'static str) {
        let (steps, factor) = match self {
            Self::Bytes => (SIZES, 1.0),
            Self::Seconds => (TIMES, 1.0),
            Self::Milliseconds => (TIMES, 1000.0),
            _ => return (1.0, ""),
        };
        let steps = steps.map(|(size, name)| (size * factor, name));
        steps.into_iter().rfind(|(size, _)| number.abs() >= *size).unwrap_or(steps[0])
    }
}

/// Three digits or more, without trailing zeros.
fn rounded(number: f64) -> String {
    if number.abs() >= 100.0 || number == 0.0 {
        return grouped(number);
    }
    let decimals = (2.0 - number.abs().log10().floor()).min(9.0) as usize;
    format!("{number:.decimals$}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

fn grouped(number: f64) -> String {
    let digits = format!("{:.0}", number.abs());
    let mut text = String::from(if number <= -0.5 { "-" } else { "" });
    for (index, digit) in digits.chars().enumerate() {
        if index > 0 && (digits.len() - index) % 3 == 0 {
            text.push(',');
        }
        text.push(digit);
    }
    text
}
