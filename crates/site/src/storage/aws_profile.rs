//! Takes S3's keys, region and endpoint from a profile in `~/.aws`, as AWS's own tools do.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::PathBuf;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Setting};

type Profile = HashMap<String, String>;

/// Keys of profiles whose credentials only AWS's own tools can get.
const UNSUPPORTED: [&str; 5] =
    ["role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"];

/// Fills in what the environment has not set. The keys of a profile that the store's URL names win
/// over those of the environment.
pub(super) fn apply(
    mut builder: AmazonS3Builder,
    in_url: Option<&str>,
) -> Result<AmazonS3Builder, String> {
    let has = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    let has_keys = in_url.is_none()
        && (has(&builder, Setting::AccessKeyId) || has(&builder, Setting::WebIdentityTokenFile));
    let named = in_url.map(str::to_owned).or_else(|| variable("AWS_PROFILE"));
    let name = named.as_deref().unwrap_or("default");
    if has_keys && named.is_none() {
        return Ok(builder);
    }
    let profile = match read(name) {
        Ok(Some(profile)) => profile,
        // The machine's role may do.
        _ if named.is_none() || has_keys => return Ok(builder),
        Ok(None) => return Err(format!("the AWS profile {name:?} does not exist")),
        Err(why) => return Err(why),
    };

    if in_url.is_some() {
        builder = without_credentials();
    }
    if let Some(region) = profile.get("region")
        && !has(&builder, Setting::Region)
    {
        builder = builder.with_region(region);
    }
    if let Some(endpoint) = profile.get("endpoint_url")
        && !has(&builder, Setting::Endpoint)
    {
        builder = builder.with_endpoint(endpoint);
    }
    if has_keys {
        return Ok(builder);
    }
    if let Some(key) = UNSUPPORTED.iter().find(|&&key| profile.contains_key(key)) {
        if named.is_none() {
            return Ok(builder);
        }
        return Err(format!(
            "the AWS profile {name:?} uses {key}, and only stored keys are read; put its keys into \
             the environment with `aws configure export-credentials --format env`"
        ));
    }
    for (key, setting) in [
        ("aws_access_key_id", Setting::AccessKeyId),
        ("aws_secret_access_key", Setting::SecretAccessKey),
        ("aws_session_token", Setting::Token),
    ] {
        if let Some(value) = profile.get(key) {
            builder = builder.with_config(setting, value);
        }
    }
    Ok(builder)
}

/// The environment's settings, but for its keys.
fn without_credentials() -> AmazonS3Builder {
    let mut builder = AmazonS3Builder::new();
    for (name, value) in std::env::vars_os() {
        let name = name.to_string_lossy().to_ascii_lowercase();
        if name.starts_with("aws_")
            && let Ok(setting) = name.parse()
            && !matches!(setting, Setting::AccessKeyId | Setting::SecretAccessKey | Setting::Token)
        {
            builder = builder.with_config(setting, value.to_string_lossy());
        }
    }
    builder
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `None` if neither file has the profile. The credentials file wins.
fn read(name: &str) -> Result<Option<Profile>, String> {
    let prefixed = format!("profile {name}");
    let mut profile = None::<Profile>;
    for (path_variable, file_name) in
        [("AWS_CONFIG_FILE", "config"), ("AWS_SHARED_CREDENTIALS_FILE", "credentials")]
    {
        let in_home = || Some(std::env::home_dir()?.join(".aws").join(file_name));
        let Some(path) = variable(path_variable).map(PathBuf::from).or_else(in_home) else {
            continue;
        };
        let text = match std::fs::read_to_string(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.map_err(|error| format!("cannot read {path:?}: {error}"))?,
        };
        if let Some(found) = section(&text, &[name, &prefixed]) {
            profile.get_or_insert_default().extend(found);
        }
    }
    Ok(profile)
}

/// The keys of an INI section that has one of these titles.
fn section(text: &str, titles: &[&str]) -> Option<Profile> {
    let mut found = None::<Profile>;
    let mut is_inside = false;
    // After a key without a value, such as `s3 =`, indented lines are that key's own.
    let mut is_nested = false;
    for line in text.trim_start_matches('\u{feff}').lines() {
        let trimmed = line.trim();
        if trimmed.starts_with(['#', ';']) || is_nested && line.starts_with([' ', '\t']) {
            continue;
        }
        if let Some((title, _)) = trimmed.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            let words: Vec<_> = title.split_whitespace().collect();
            is_inside = titles.contains(&words.join(" ").replace('"', "").as_str());
            is_nested = false;
            if is_inside {
                found.get_or_insert_default();
            }
        } else if let Some((key, value)) = trimmed.split_once('=') {
            let value = value.split_whitespace().next().unwrap_or_default();
            is_nested = value.is_empty();
            if is_inside && !is_nested {
                let key = key.trim().to_ascii_lowercase();
                found.get_or_insert_default().insert(key, value.to_owned());
            }
        }
    }
    found
}
