//! Random requests, origin changes, purges, restarts and clock steps, several at once, checked against the
//! promises: no response is older than the rules allow, survives its purge, or reaches a client
//! that it was not for.
//!
//! `FORESTALL_SEED=N` repeats a run's choices, and `FORESTALL_ROUNDS=N` makes it longer.

use std::sync::Arc;

use fastrand::Rng;
use forestall_testing::{env_number, random};
use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::support::*;

const PAGES: usize = 12;
const LIFETIME: u64 = 10;
const WINDOW: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Public,
    WithWindow,
    ByTheme,
    Private,
    SetsCookie,
    NoCache,
    /// The same for all strangers, and each user's own, though it claims to be shareable.
    ByLogin,
    /// The same, and it says `public`.
    ByLoginAndPublic,
    /// The same, with one `ETag` for everybody's, and revalidated at each use.
    ByLoginWithOneTag,
    /// Each user's own, and its `Vary` names some kinds of credential only.
    ByLoginWithVary,
    /// Each user's own, and strangers get a 404 that is stored.
    MembersOnly,
}

/// Each kind of credential, up to the user's name.
const CREDENTIALS: [(&str, &str); 7] = [
    ("authorization", "Bearer "),
    ("cookie", "session="),
    ("cookie", "_ga=1; id="),
    ("x-api-key", ""),
    ("x_auth_token", ""),
    ("x-amz-signature", ""),
    ("remote-user", ""),
];

const KINDS: [Kind; 11] = [
    Kind::Public,
    Kind::WithWindow,
    Kind::ByTheme,
    Kind::Private,
    Kind::SetsCookie,
    Kind::NoCache,
    Kind::ByLogin,
    Kind::ByLoginAndPublic,
    Kind::ByLoginWithOneTag,
    Kind::ByLoginWithVary,
    Kind::MembersOnly,
];

/// One version of a page.
#[derive(Debug)]
struct Version {
    kind: Kind,
    /// The last second at which the origin sent or confirmed it.
    vouched: u64,
    /// The last tick at which it did.
    vouched_tick: u64,
}

#[derive(Debug, Default)]
struct World {
    seconds: u64,
    /// The time before the clock's last step.
    earlier_seconds: u64,
    /// Orders all events.
    tick: u64,
    pages: [Vec<Version>; PAGES],
    /// The tick at which the latest finished hard purge of each page began.
    purged: [u64; PAGES],
}

impl World {
    fn next_tick(&mut self) -> u64 {
        self.tick += 1;
        self.tick
    }

    /// The origin's answer, whose body says which version it is and whom it is for.
    fn answer(&mut self, asked: &OriginRequest) -> OriginResponse {
        let page: usize = asked.target.rsplit('/').next().unwrap().parse().unwrap();
        let (seconds, tick, number) = (self.seconds, self.next_tick(), self.pages[page].len() - 1);
        let version = &mut self.pages[page][number];
        (version.vouched, version.vouched_tick) = (seconds, tick);
        let client = asked.header("x-client");
        let user = CREDENTIALS.iter().find_map(|(name, prefix)| {
            let value = asked.header(name);
            value.strip_prefix(prefix).filter(|user| !user.is_empty()).map(str::to_owned)
        });
        let code = if version.kind == Kind::MembersOnly && user.is_none() { 404 } else { 200 };
        let user = user.unwrap_or_else(|| "stranger".to_owned());
        let (header, audience) = match version.kind {
            Kind::Public => ("x: y", "all".to_owned()),
            Kind::WithWindow => ("cache-control: stale-while-revalidate=5", "all".to_owned()),
            Kind::ByTheme => ("vary: x-theme", asked.header("x-theme")),
            Kind::Private => ("cache-control: private", client),
            Kind::SetsCookie => ("set-cookie: a=1", client),
            Kind::NoCache => ("cache-control: no-cache", "all".to_owned()),
            Kind::ByLogin => ("x: y", user),
            Kind::ByLoginAndPublic | Kind::MembersOnly => ("cache-control: public", user),
            Kind::ByLoginWithOneTag => ("cache-control: no-cache, must-revalidate", user),
            Kind::ByLoginWithVary => ("vary: cookie, x-api-key", user),
        };
        let label = format!("{page} {number} {audience}");
        let etag = match version.kind {
            Kind::ByLoginWithOneTag => format!("\"{number}\""),
            _ => format!("\"{}\"", label.replace(' ', "-")),
        };
        let tag = format!("cache-tag: t{}", page % 3);
        let headers = [
            "cache-control: max-age=10",
            "content-type: text/plain",
            header,
            &tag,
            &format!("etag: {etag}"),
        ];
        if asked.header("if-none-match") == etag {
            return status(304, &headers, "");
        }
        status(code, &headers, format!("{label}\n").repeat(300))
    }
}

fn path(page: usize) -> String {
    format!("/{}/{page}", page % 2)
}

async fn request(edge: &Edge, world: &Mutex<World>, mut rng: Rng) {
    let (page, client) = (rng.usize(..PAGES), format!("client{}", rng.u64(..)));
    let theme = ["light", "dark"][rng.usize(..2)];
    let user = rng.bool().then(|| format!("user{}", rng.u8(..3)));
    let insists = rng.u8(..10) == 0;
    let mut headers = vec![
        format!("x-client: {client}"),
        format!("x-theme: {theme}"),
        format!("accept-encoding: {}", ["", "gzip", "br", "zstd"][rng.usize(..4)]),
    ];
    let (name, prefix) = CREDENTIALS[rng.usize(..CREDENTIALS.len())];
    match &user {
        Some(user) => headers.push(format!("{name}: {prefix}{user}")),
        None if rng.bool() => headers.push("cookie: _ga=1".to_owned()),
        None => {}
    }
    headers.extend(insists.then(|| "cache-control: no-cache".to_owned()));
    let (began, purged) = {
        let mut world = world.lock();
        (world.next_tick(), world.purged[page])
    };

    let seen =
        edge.get_with(&path(page), &headers.iter().map(String::as_str).collect::<Vec<_>>()).await;

    let text = seen.decoded().await;
    let label = text.lines().next().unwrap();
    let story = format!("{label:?} for {headers:?}, as {}", seen.outcome());
    assert_eq!(text, format!("{label}\n").repeat(300), "{story}");
    let [its_page, number, audience] = label.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{story}")
    };
    let world = world.lock();
    let version = &world.pages[page][number.parse::<usize>().unwrap()];
    // A user may get what an anonymous client would, if that is a 2xx and was said to be shareable.
    let is_for_strangers =
        user.is_none() || (seen.status == 200 && version.kind != Kind::ByLoginWithOneTag);
    let mut ours = vec!["all", theme, &client];
    ours.extend(user.as_deref());
    ours.extend(is_for_strangers.then_some("stranger"));
    assert!(
        its_page == page.to_string() && ours.contains(&audience),
        "not for this client: {story}"
    );
    assert!(version.vouched_tick > purged, "it survived a purge: {story}");
    let allowed = LIFETIME + if version.kind == Kind::WithWindow { WINDOW } else { 0 };
    // The clock may step while a background fetch is under way. Whoever joins that gets its answer
    // as it arrives, as with any origin that takes longer than its own lifetime.
    let spans_step =
        seen.outcome().contains("collapsed") && version.vouched == world.earlier_seconds;
    assert!(spans_step || world.seconds < version.vouched + allowed, "too old: {story}");
    if insists || matches!(version.kind, Kind::NoCache | Kind::ByLoginWithOneTag) {
        assert!(version.vouched_tick > began, "it was not validated: {story}");
    }
}

async fn purge(edge: &Edge, world: &Mutex<World>, mut rng: Rng) {
    let page = rng.usize(..PAGES);
    let (order, covers): (_, fn(usize, usize) -> bool) = match rng.u8(..7) {
        0 => (r#""all": true"#.to_owned(), |_, _| true),
        1 | 2 => (format!(r#""tags": ["t{}"]"#, page % 3), |a, b| a % 3 == b % 3),
        3 => (format!(r#""prefixes": ["/{}/"]"#, page % 2), |a, b| a % 2 == b % 2),
        _ => (format!(r#""urls": ["{}"]"#, path(page)), |a, b| a == b),
    };
    let (is_soft, began) = (rng.u8(..4) == 0, world.lock().next_tick());
    edge.purge(&format!(r#"{{{order}, "soft": {is_soft}}}"#)).await;
    for other in (0..PAGES).filter(|&other| covers(page, other) && !is_soft) {
        let purged = &mut world.lock().purged[other];
        *purged = began.max(*purged);
    }
}

async fn act(edge: &Edge, world: &Mutex<World>, mut rng: Rng) {
    for _ in 0..6 {
        match rng.u8(..20) {
            0 => purge(edge, world, rng.fork()).await,
            1..=3 => {
                let version =
                    Version { kind: KINDS[rng.usize(..KINDS.len())], vouched: 0, vouched_tick: 0 };
                world.lock().pages[rng.usize(..PAGES)].push(version);
            }
            _ => request(edge, world, rng.fork()).await,
        }
    }
}

#[tokio::test]
async fn no_response_is_too_old_survives_its_purge_or_reaches_the_wrong_client() {
    let mut rng = random();
    let world = Arc::new(Mutex::new(World::default()));
    for (page, kind) in world.lock().pages.iter_mut().zip(KINDS.into_iter().cycle()) {
        page.push(Version { kind, vouched: 0, vouched_tick: 0 });
    }
    let shared = Arc::clone(&world);
    let origin = Origin::waiting(move |asked| {
        let answer = shared.lock().answer(&asked);
        async move {
            // Some answers are slow, so that purges and other fetches overtake them.
            tokio::time::sleep(std::time::Duration::from_millis(asked.number as u64 % 3 * 2)).await;
            Some(answer)
        }
    });
    // So little memory that entries are evicted too, and come back from the disk.
    let admit = ["probation", "second-hit", "always"][rng.usize(..3)];
    let tiers = format!("[cache]\nmemory = '48KiB'\ndisk = '2MiB'\nadmit = '{admit}'");
    let (mut edge, mut hits) = (Edge::with_route(&origin, &tiers), 0);

    for _ in 0..env_number("FORESTALL_ROUNDS").unwrap_or(40) {
        join_all((0..6).map(|_| act(&edge, &world, rng.fork()))).await;
        // Often to the very second at which a lifetime or a window ends.
        let step = [0, 1, WINDOW, LIFETIME, LIFETIME + WINDOW][rng.usize(..5)];
        edge.advance(step);
        if step > 0 {
            let mut world = world.lock();
            (world.earlier_seconds, world.seconds) = (world.seconds, world.seconds + step);
        }
        if rng.u8(..8) == 0 {
            hits += edge.metric("cache_hits_total").await;
            edge.restart().await;
        }
    }

    assert!(hits + edge.metric("cache_hits_total").await > 0, "nothing was ever cached");
}
