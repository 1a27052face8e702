//! What the keys of JSON, the columns of tables and nginx's variables mean.
//!
//! Names are compared by their letters and digits alone, so `request.uri`, `request_uri` and
//! `RequestURI` are one name.

use std::str::FromStr;

use super::detect::Mismatch;

/// What a value says about a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    Time,
    Date,
    Method,
    Host,
    Url,
    Query,
    /// A request line, or just its method or its target.
    Request,
    Status,
    Bytes,
}

pub(super) const FIELD_COUNT: usize = KNOWN.len();

/// Each field's own name, then others. Where a log has several, the first here wins.
const KNOWN: [(Field, &str, &str); 9] = [
    (
        Field::Time,
        "time",
        "msec timeiso8601 timelocal edgestarttimestamp timestamp ts time datetime startutc \
         starttime timereceived eventtime requesttimestamp",
    ),
    (Field::Date, "date", "date"),
    (
        Field::Method,
        "method",
        "method requestmethod clientrequestmethod csmethod httpmethod httprequestmethod \
         httprequestrequestmethod reqmethod verb",
    ),
    (
        Field::Host,
        "host",
        "xhostheader httphost requesthost clientrequesthost reqhost cshost vhost urldomain \
         authority host servername domain",
    ),
    (
        Field::Url,
        "url",
        "requesturi clientrequesturi requesturl httprequestrequesturl urloriginal httpurl requrl \
         url csuri uri requestpath clientrequestpath csuristem urlpath httppath reqpath path \
         requesttarget target",
    ),
    (Field::Query, "query", "csuriquery querystring requestquery urlquery querystr args query"),
    (Field::Request, "request", "requestline request"),
    (
        Field::Status,
        "status",
        "edgeresponsestatus scstatus responsestatus statuscode responsestatuscode httpstatus \
         httpstatuscode httpresponsestatuscode httprequeststatus downstreamstatus responsecode \
         resstatuscode status response code",
    ),
    (
        Field::Bytes,
        "bytes",
        "bodybytessent edgeresponsebodybytes responsebodysize httpresponsebodybytes \
         edgeresponsebytes scbytes responsebytes bytessent sentbytes responsesize \
         httprequestresponsesize downstreamcontentsize bodybytes bytes size objectsize objsize",
    ),
];

/// A name's field, and its rank among that field's names. The lowest rank wins.
#[derive(Debug, Clone, Copy)]
pub(super) struct FieldMatch {
    pub(super) field: Field,
    pub(super) rank: u8,
}

/// The value of `--field`, such as `url=request_path`.
#[derive(Debug, Clone)]
pub struct Mapping {
    pub(super) field: Field,
    pub(super) name: String,
}

impl FromStr for Mapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mapping = text.split_once('=').and_then(|(field, name)| {
            let field = field_match(field.as_bytes(), &[])?.field;
            if !name.trim().is_empty() {
                Some(Self { field, name: name.trim().to_owned() })
            } else {
                None
            }
        });
        mapping.ok_or_else(|| {
            let fields = KNOWN.map(|(_, name, _)| name).join(", ");
            format!("write FIELD=NAME, as in url=resource, where FIELD is one of {fields}")
        })
    }
}

impl Field {
    pub(super) fn name(self) -> &'static str {
        KNOWN[self as usize].1
    }
}

/// The field that a name stands for. A field given with `--field` matches only that name.
pub(super) fn field_match(name: &[u8], mappings: &[Mapping]) -> Option<FieldMatch> {
    let name = normalize(name);
    if let Some(mapping) = mappings.iter().find(|m| normalize(m.name.as_bytes()) == name) {
        return Some(FieldMatch { field: mapping.field, rank: 0 });
    }
    KNOWN.iter().find_map(|&(field, _, names)| {
        let rank = names.split(' ').position(|known| known.as_bytes() == name)? as u8 + 1;
        if mappings.iter().any(|mapping| mapping.field == field) {
            return None;
        }
        Some(FieldMatch { field, rank })
    })
}

pub(super) fn normalize(name: &[u8]) -> Vec<u8> {
    let counts = |byte: &&u8| byte.is_ascii_alphanumeric() || !byte.is_ascii();
    name.iter().filter(counts).map(u8::to_ascii_lowercase).collect()
}

/// The fields that a file has. A line that lacks one of those that matter is malformed.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct FieldSet(u16);

impl FieldSet {
    pub(super) fn has(self, field: Field) -> bool {
        self.0 & 1 << field as u16 != 0
    }

    pub(super) fn has_target(self) -> bool {
        self.has(Field::Url) || self.has(Field::Request)
    }

    pub(super) fn all() -> impl Iterator<Item = Field> {
        KNOWN.iter().map(|&(field, ..)| field)
    }

    /// Fails if the target, or a name given with `--field`, is missing.
    pub(super) fn check(self, mappings: &[Mapping]) -> Result<(), Mismatch> {
        let missing =
            if let Some(Mapping { field, name }) = mappings.iter().find(|m| !self.has(m.field)) {
                format!("nothing is named {name:?}, as --field {} says", field.name())
            } else if !self.has_target() {
                "no name is known to hold the URL; pass --field url=NAME".to_owned()
            } else {
                return Ok(());
            };
        Err(Mismatch::MissingField(missing))
    }

    pub(super) fn warnings(self) -> Vec<String> {
        [(Field::Status, "status", "200"), (Field::Bytes, "size", "0")]
            .into_iter()
            .filter(|&(field, ..)| !self.has(field))
            .map(|(field, what, assumed)| {
                let flag = format!("--field {}=NAME", field.name());
                format!("no {what} was found, so each counts as {assumed}; name one with {flag}")
            })
            .collect()
    }
}

impl FromIterator<Field> for FieldSet {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        Self(fields.into_iter().fold(0, |set, field| set | 1 << field as u16))
    }
}
