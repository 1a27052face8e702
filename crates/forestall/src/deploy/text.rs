//! What the deploy commands print without `--json`.

use std::time::{Duration, UNIX_EPOCH};

use bytesize::ByteSize;
use forestall_logs::printable;
use forestall_site::SiteName;
use forestall_site::publish::{Changes, Deployed, Pruned, Record, SiteRecord, Switched};
use indicatif::HumanCount;

use crate::messages::pluralize;

pub(super) fn deployed(done: &Deployed, site: &SiteName, is_preview: bool) -> String {
    let Deployed { id, files, uploaded_files, uploaded_bytes, .. } = done;
    let state = if is_preview { "is stored for preview on" } else { "is live on" };
    if done.unchanged {
        return format!("{id} {state} {site} already: nothing has changed");
    }
    format!(
        "{id} {state} {site}: {}, {} new, {} uploaded",
        pluralize(*files, "file"),
        HumanCount(*uploaded_files),
        ByteSize(*uploaded_bytes)
    )
}

pub(super) fn changes(changes: &Changes) -> String {
    let Changes { added, changed, removed, rules_changed } = changes;
    let mut lines = Vec::new();
    for (mark, paths) in [('+', added), ('~', changed), ('-', removed)] {
        lines.extend(paths.iter().map(|path| format!("{mark} {}", printable(path))));
    }
    if lines.is_empty() && !rules_changed {
        return "nothing would change".to_owned();
    }
    lines.push(format!(
        "would add {}, change {} and remove {}{}",
        pluralize(added.len() as u64, "file"),
        HumanCount(changed.len() as u64),
        HumanCount(removed.len() as u64),
        if *rules_changed { ", and change the rules or the application" } else { "" }
    ));
    lines.join("\n")
}

pub(super) fn switched(done: &Switched, site: &SiteName) -> String {
    let id = &done.id;
    match &done.replaced {
        Some(old) => format!("{id} is live on {site}, in place of {old}"),
        None if done.unchanged => format!("{id} is live on {site} already"),
        None => format!("{id} is live on {site}"),
    }
}

pub(super) fn pruned(done: &Pruned, is_dry_run: bool) -> String {
    format!(
        "{} {} and {}, {}",
        if is_dry_run { "would remove" } else { "removed" },
        pluralize(done.deployments.len() as u64, "deployment"),
        pluralize(done.objects, "object"),
        ByteSize(done.bytes)
    )
}

pub(super) fn deployments(records: &[Record]) -> String {
    let row = |[id, state, created, files, size, commit, message]: [&str; 7]| {
        let line = format!(
            "{id:<12}  {state:<10}  {created:<20}  {files:>9}  {size:>10}  {commit:<8.8}  {message}"
        );
        line.trim_end().to_owned()
    };
    let first_line = |text: &Option<String>| {
        printable(text.iter().flat_map(|text| text.lines()).next().unwrap_or_default())
    };
    let mut lines = vec![row(["ID", "STATE", "CREATED", "FILES", "SIZE", "COMMIT", "MESSAGE"])];
    for record in records {
        lines.push(row([
            &record.id.to_string(),
            &format!("{:?}", record.state).to_lowercase(),
            &time(record.created),
            &record.files.map(|files| files.to_string()).unwrap_or_default(),
            &record.bytes.map(|bytes| ByteSize(bytes).to_string()).unwrap_or_default(),
            &first_line(&record.commit),
            &first_line(&record.message),
        ]));
    }
    lines.join("\n")
}

pub(super) fn sites(sites: &[SiteRecord]) -> String {
    let width = sites.iter().map(|site| site.name.len()).fold("SITE".len(), usize::max);
    let row = |[name, live, since, deployments]: [&str; 4]| {
        format!("{name:<width$}  {live:<12}  {since:<20}  {deployments:>11}")
    };
    let mut lines = vec![row(["SITE", "LIVE", "SINCE", "DEPLOYMENTS"])];
    for site in sites {
        lines.push(row([
            &site.name,
            &site.live.as_ref().map_or("-".to_owned(), ToString::to_string),
            &site.switched.map_or("-".to_owned(), time),
            &site.deployments.to_string(),
        ]));
    }
    lines.join("\n")
}

fn time(unix_seconds: u64) -> String {
    // The last second that RFC 3339 can spell.
    let time = UNIX_EPOCH + Duration::from_secs(unix_seconds.min(253_402_300_799));
    humantime::format_rfc3339_seconds(time).to_string()
}
