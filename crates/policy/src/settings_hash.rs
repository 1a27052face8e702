//! Ties a stored response to the settings that shaped it, so that a reload drops only those
//! responses that its changes could have made different.

use std::time::Duration;

use twox_hash::XxHash64;

use crate::{Freshness, Rules, Statuses};

/// The hashes that a route's stored responses may carry: one for each combination of the settings
/// that shape only some responses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SettingsHashes([u64; 4]);

/// The responses that a setting shapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Affects {
    /// Every one.
    All,
    /// Those that were fetched with a cookie or another credential.
    Credentialed,
    /// Those that the route gave a lifetime.
    RouteLifetime,
}

/// A setting that shapes stored responses, by its key in the file.
#[derive(Clone, Debug)]
pub struct Setting {
    /// The key.
    pub key: &'static str,
    /// Its value, as text. The same value must give the same text in every release.
    pub value: String,
    /// What it shapes.
    pub affects: Affects,
}

impl SettingsHashes {
    /// For a route with these settings. Those with no value do not count, so adding a key to a
    /// later release changes no hash.
    pub fn of(settings: &[Setting]) -> SettingsHashes {
        let hash = |is_credentialed: bool, lifetime_depends_on_route_settings: bool| {
            let applies = |setting: &&Setting| match setting.affects {
                _ if setting.value.is_empty() => false,
                Affects::All => true,
                Affects::Credentialed => is_credentialed,
                Affects::RouteLifetime => lifetime_depends_on_route_settings,
            };
            let mut text = format!("{is_credentialed} {lifetime_depends_on_route_settings}\n");
            for Setting { key, value, .. } in settings.iter().filter(applies) {
                text += &format!("{key}={value}\n");
            }
            XxHash64::oneshot(0, text.as_bytes())
        };
        SettingsHashes([hash(false, false), hash(false, true), hash(true, false), hash(true, true)])
    }

    /// The hash for a response that is being stored.
    pub fn for_response(self, is_credentialed: bool, freshness: &Freshness) -> u64 {
        self.0[usize::from(is_credentialed) * 2
            + usize::from(freshness.lifetime_depends_on_route_settings)]
    }

    /// Whether a response that was stored with the hash `settings_hash` may be used. One from
    /// release 0.1 has a hash of another kind, but is revalidated first in any case.
    #[inline]
    pub fn accepts(&self, settings_hash: u64, freshness: &Freshness) -> bool {
        self.0.contains(&settings_hash) || freshness.is_from_release_0_1
    }
}

impl Rules {
    /// The rules that shape what is stored. The stale windows do not: they are applied at each use.
    pub fn settings(&self) -> Vec<Setting> {
        let flag = |is_set: bool| if is_set { "true".to_owned() } else { String::new() };
        // `[]` removes every cookie, so it is not the same as no list.
        let kept = self.keep_cookies.as_ref().map(|names| format!("[{}]", names.to_text()));
        let setting = |key, value, affects| Setting { key, value, affects };
        vec![
            setting("override_ttl or override_status_ttl", text_of(&self.overrides), Affects::All),
            setting("key_headers", self.key_headers.to_text(), Affects::All),
            setting("key_cookies", self.key_cookies.to_text(), Affects::All),
            setting("bypass_headers", self.bypass_headers.to_text(), Affects::All),
            setting("store_without_set_cookie", flag(self.store_without_set_cookie), Affects::All),
            setting("ttl or status_ttl", text_of(&self.lifetimes), Affects::RouteLifetime),
            setting("guess_ttl", flag(self.guess_ttl), Affects::RouteLifetime),
            setting("remove_cookies", self.remove_cookies.to_text(), Affects::Credentialed),
            setting("keep_cookies", kept.unwrap_or_default(), Affects::Credentialed),
            setting("bypass_cookies", self.bypass_cookies.to_text(), Affects::Credentialed),
            setting("share_credentialed", flag(self.share_credentialed), Affects::Credentialed),
        ]
    }
}

fn text_of(lifetimes: &[(Statuses, Duration)]) -> String {
    let mut sorted = lifetimes.to_vec();
    sorted.sort();
    sorted.iter().map(|(statuses, time)| format!("{statuses}:{} ", time.as_millis())).collect()
}
