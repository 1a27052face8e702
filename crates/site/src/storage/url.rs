//! Names a store and a site, and makes the client for a store.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, RetryConfig};
use percent_encoding::percent_decode_str;

use super::{BucketClient, Storage, aws_profile};

const SITE_NAME_BYTES_MAX: usize = 253;

/// Where sites are stored: a folder, or a bucket and a prefix in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreUrl(Backend);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Backend {
    Folder(PathBuf),
    Bucket(Bucket),
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Bucket {
    /// `s3`, `gs` or `az`.
    scheme: String,
    name: String,
    prefix: Key,
    endpoint: Option<String>,
    region: Option<String>,
    profile: Option<String>,
}

/// A site's name, which is also its folder in the store. Any host name is one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SiteName(Arc<str>);

/// Selects the timeouts and retries of a store's client.
#[derive(Clone, Copy, Debug)]
pub enum TimeoutProfile {
    /// An edge, whose clients are waiting.
    Serving,
    /// A command, perhaps on a slow line.
    Deploying,
}

impl FromStr for StoreUrl {
    type Err = String;

    fn from_str(text: &str) -> Result<StoreUrl, String> {
        const KINDS: &str = "name a folder, or write s3://bucket, gs://bucket or az://container";
        let text = text.trim();
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let backend = match &*scheme.to_ascii_lowercase() {
            "" if ["s3:", "gs:", "az:"].iter().any(|scheme| text.starts_with(scheme)) => {
                return Err(format!("{text:?} needs two slashes; {KINDS}"));
            }
            "" | "file" if rest.is_empty() => return Err(format!("the store is empty; {KINDS}")),
            "" if text == "~" || text.starts_with("~/") => {
                return Err("only a shell knows what ~ is; write the folder's full path".to_owned());
            }
            "" => Backend::Folder(text.into()),
            "file" => match rest.strip_prefix("localhost").unwrap_or(rest) {
                path if path.starts_with('/') => {
                    Backend::Folder(percent_decode_str(path).decode_utf8_lossy().as_ref().into())
                }
                _ => return Err("write file:///full/path, or just the folder's path".to_owned()),
            },
            scheme @ ("s3" | "gs" | "az") => Backend::Bucket(Bucket::parse(scheme, rest)?),
            "http" | "https" => {
                return Err(
                    "for a server that speaks S3, write s3://bucket?endpoint=URL".to_owned()
                );
            }
            other => return Err(format!("{other:?} is not a kind of store; {KINDS}")),
        };
        Ok(StoreUrl(backend))
    }
}

impl Bucket {
    fn parse(scheme: &str, text: &str) -> Result<Bucket, String> {
        let (path, options) = text.split_once('?').unwrap_or((text, ""));
        let (name, prefix) = path.split_once('/').unwrap_or((path, ""));
        // The text is not repeated, since it may hold a secret.
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
        {
            return Err(format!(
                "a bucket's name must follow {scheme}://; credentials go into the environment, and \
                 a server into ?endpoint=URL"
            ));
        }
        let prefix = Key::parse(prefix).map_err(|error| format!("the prefix is bad: {error}"))?;
        let mut endpoint = None;
        let mut region = None;
        let mut profile = None;
        for option in options.split('&').filter(|option| !option.is_empty()) {
            let (name, value) = option.split_once('=').unwrap_or((option, ""));
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match name {
                "endpoint" => endpoint = Some(check_endpoint(value)?),
                "region" if scheme == "s3" => region = Some(value),
                "profile" if scheme == "s3" => profile = Some(value),
                _ => {
                    return Err(format!(
                        "{name:?} is not an option; there are endpoint and, for S3, region and profile"
                    ));
                }
            }
        }
        Ok(Bucket {
            scheme: scheme.to_owned(),
            name: name.to_owned(),
            prefix,
            endpoint,
            region,
            profile,
        })
    }

    /// Credentials come from the environment, as each provider's own tools take them.
    fn connect(&self, timeouts: TimeoutProfile) -> Result<Arc<dyn BucketClient>, String> {
        let (max_retries, seconds, timeout) = match timeouts {
            TimeoutProfile::Serving => (2, 3, "30s"),
            TimeoutProfile::Deploying => (6, 60, "15m"),
        };
        let retry_timeout = Duration::from_secs(seconds);
        let retry = RetryConfig { max_retries, retry_timeout, ..RetryConfig::default() };
        // The three builders have the same methods, but no trait in common.
        macro_rules! build {
            ($builder:expr, $key:ident, $($endpoint:ident)|+) => {{
                let mut builder = $builder.with_retry(retry);
                if let Some(endpoint) = &self.endpoint {
                    $(builder = builder.with_config($key::$endpoint, endpoint);)+
                }
                for endpoint in [$(builder.get_config_value(&$key::$endpoint)),+].into_iter().flatten() {
                    // An explicit `http://` endpoint opts in to plain HTTP.
                    if check_endpoint(endpoint)?.starts_with("http://") {
                        builder = builder.with_config($key::Client(ClientConfigKey::AllowHttp), "true");
                    }
                }
                let builder = builder.with_config($key::Client(ClientConfigKey::Timeout), timeout);
                Ok(Arc::new(builder.build().map_err(explain_build_error)?))
            }};
        }
        match &*self.scheme {
            "s3" => {
                let builder =
                    aws_profile::apply(AmazonS3Builder::from_env(), self.profile.as_deref())?;
                let mut builder = builder.with_bucket_name(&self.name);
                if let Some(region) = &self.region {
                    builder = builder.with_region(region);
                }
                build!(builder, AmazonS3ConfigKey, Endpoint | S3Endpoint)
            }
            "gs" => {
                let builder = GoogleCloudStorageBuilder::from_env().with_bucket_name(&self.name);
                build!(builder, GoogleConfigKey, BaseUrl)
            }
            _ => {
                let builder = MicrosoftAzureBuilder::from_env().with_container_name(&self.name);
                build!(builder, AzureConfigKey, Endpoint)
            }
        }
    }
}

fn explain_build_error(error: object_store::Error) -> String {
    let text = error.to_string();
    let kind = text.split_once("unknown variant `").and_then(|(_, rest)| rest.split_once('`'));
    let Some((kind, _)) = kind else { return text };
    format!(
        "Google credentials of the type {kind:?} are not supported. These are: a service account's \
         key file, the file of `gcloud auth application-default login`, and the machine's account"
    )
}

fn check_endpoint(text: String) -> Result<String, String> {
    let is_valid = text
        .parse::<http::Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && !text.contains('@'));
    let advice = "the endpoint is not a URL; write one such as https://s3.example.com";
    if is_valid { Ok(text) } else { Err(advice.to_owned()) }
}

impl StoreUrl {
    /// The same store, with a folder's relative path taken from `base`.
    pub fn relative_to(self, base: &Path) -> StoreUrl {
        match self.0 {
            Backend::Folder(path) => StoreUrl(Backend::Folder(base.join(path))),
            Backend::Bucket(_) => self,
        }
    }

    /// A folder's real path, though it may be yet to be made.
    pub(crate) fn folder(&self) -> Option<PathBuf> {
        let Backend::Folder(path) = &self.0 else { return None };
        let mut real = PathBuf::new();
        for part in std::path::absolute(path).unwrap_or_else(|_| path.clone()).components() {
            if part == Component::ParentDir {
                real.pop();
            } else {
                real.push(part);
                real = real.canonicalize().unwrap_or(real);
            }
        }
        Some(real)
    }

    pub(super) fn connect(&self, timeouts: TimeoutProfile) -> Result<Storage, String> {
        let url = self.clone();
        if let Backend::Bucket(bucket) = &self.0 {
            let client = bucket.connect(timeouts)?;
            let pager = Some(Arc::clone(&client));
            return Ok(Storage { client, pager, prefix: bucket.prefix.clone(), url, folder: None });
        }
        let folder = self.folder().unwrap_or_default();
        let prefix = Key::from_absolute_path(&folder).map_err(|error| error.to_string())?;
        let client = Arc::new(LocalFileSystem::new().with_fsync(true));
        Ok(Storage { client, pager: None, prefix, url, folder: Some(folder) })
    }

    pub(super) fn endpoint(&self) -> Option<&str> {
        let Backend::Bucket(bucket) = &self.0 else { return None };
        bucket.endpoint.as_deref()
    }

    /// What to check when it fails.
    pub(super) fn advice(&self) -> &'static str {
        match &self.0 {
            Backend::Folder(_) => "check the folder, its permissions and its free space",
            Backend::Bucket(bucket) => match &*bucket.scheme {
                "s3" => {
                    "check the bucket, its region or endpoint, and AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                }
                "gs" => "check the bucket and GOOGLE_APPLICATION_CREDENTIALS",
                _ => {
                    "check the container, AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY"
                }
            },
        }
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Backend::Folder(path) => path.display().fmt(f),
            Backend::Bucket(Bucket { scheme, name, prefix, .. }) => {
                write!(f, "{scheme}://{name}{}{prefix}", if prefix.is_root() { "" } else { "/" })
            }
        }
    }
}

impl FromStr for SiteName {
    type Err = String;

    fn from_str(text: &str) -> Result<SiteName, String> {
        let name = text.trim().to_ascii_lowercase();
        let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
            && name.len() <= SITE_NAME_BYTES_MAX;
        if is_valid {
            Ok(SiteName(name.into()))
        } else {
            Err(format!(
                "{text:?} is not a site's name; write one such as shop or shop.example, in up \
                 to {SITE_NAME_BYTES_MAX} ASCII letters, digits, dots, dashes and underscores"
            ))
        }
    }
}

impl std::borrow::Borrow<str> for SiteName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl SiteName {
    /// The name of a folder that no site can have.
    pub(super) fn reserved(name: &str) -> SiteName {
        debug_assert!(name.parse::<SiteName>().is_err());
        SiteName(name.into())
    }

    /// In lower case.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for SiteName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
