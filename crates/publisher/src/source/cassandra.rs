//! A column of a Cassandra table, read by token ranges, several at once, page by page.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use forestall_filter::KeyType;
use futures_util::{StreamExt, TryStreamExt, stream};
use rustls::ClientConfig;
use scylla::client::execution_profile::ExecutionProfile;
use scylla::client::session::Session;
use scylla::client::session_builder::SessionBuilder;
use scylla::deserialize::row::DeserializeRow;
use scylla::policies::load_balancing::DefaultPolicy;
use scylla::response::PagingState;
use scylla::response::query_result::QueryRowsResult;
use scylla::serialize::row::SerializeRow;
use scylla::statement::Consistency;
use scylla::statement::prepared::PreparedStatement;
use scylla::value::CqlValue;
use tokio::sync::OnceCell;

use super::url::{PASSWORD_ADVICE, ServerUrl, password};
use super::{Database, IdSink, SourceError, find, quote, wrong_type};
use crate::spelling::uuid_text;

const PORT: u16 = 9042;
const RANGES_PER_WORKER: usize = 16;
const PAGE_ROWS: i32 = 5000;
const PAGE_TRIES: u32 = 3;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct Cassandra {
    nodes: Vec<String>,
    login: Option<(String, String)>,
    tls: Option<Arc<ClientConfig>>,
    consistency: Consistency,
    /// The only datacenter whose nodes are asked.
    datacenter: Option<String>,
    /// How many ranges are read at once.
    parallelism: usize,
    keyspace: String,
    table: String,
    column: String,
    key_type: KeyType,
    /// The driver reconnects by itself.
    session: OnceCell<Session>,
}

impl Cassandra {
    pub(super) fn new(mut url: ServerUrl, database: &Database<'_>) -> Result<Cassandra, String> {
        let (keyspace, table) =
            database.table.split_once('.').unwrap_or((&url.path, database.table));
        let keyspace = keyspace.to_owned();
        let table = table.to_owned();
        if url.hosts.is_empty() || keyspace.is_empty() {
            return Err("write cassandra://HOST/KEYSPACE".to_owned());
        }
        if database.condition.is_some() {
            return Err(
                "Cassandra cannot scan with a `where`; remove it, and the ids that it would \
                        leave out are passed to the origin"
                    .to_owned(),
            );
        }
        // Only `all` overlaps every level that a writer may use.
        let consistency = match url.take("consistency").map(|c| c.to_ascii_lowercase()).as_deref() {
            None | Some("all") => Consistency::All,
            Some("each_quorum") => Consistency::EachQuorum,
            Some("quorum") => Consistency::Quorum,
            Some("local_quorum") => Consistency::LocalQuorum,
            Some("one") => Consistency::One,
            Some(_) => {
                let levels = "all, each_quorum, quorum, local_quorum or one";
                return Err(format!("`consistency` must be {levels}, and overlap the writers'"));
            }
        };
        let parallelism = url.take("parallel").map_or(Some(8), |text| text.parse().ok());
        let parallelism =
            parallelism.filter(|n| (1..=256).contains(n)).ok_or("`parallel` must be 1 to 256")?;
        let datacenter = url.take("datacenter");
        let tls = url.tls(database)?;
        url.finish("consistency, datacenter, parallel, sslmode and sslrootcert")?;
        let login = match (url.user, password(database, None)?) {
            (Some(_), None) => return Err(format!("the user needs a password; {PASSWORD_ADVICE}")),
            (user, password) => user.zip(password),
        };
        let node = |(host, port): &(String, Option<u16>)| {
            let (open, close) = if host.contains(':') { ("[", "]") } else { ("", "") };
            format!("{open}{host}{close}:{}", port.unwrap_or(PORT))
        };
        Ok(Cassandra {
            nodes: url.hosts.iter().map(node).collect(),
            login,
            tls,
            consistency,
            datacenter,
            parallelism,
            keyspace,
            table,
            column: database.column.to_owned(),
            key_type: database.key_type,
            session: OnceCell::new(),
        })
    }

    pub(super) async fn scan(&self, take: IdSink<'_>) -> Result<(), SourceError> {
        let session = self.session.get_or_try_init(|| self.connect()).await?;
        check_datacenter(self.datacenter.as_deref(), self.consistency, &datacenters(session))?;
        let mut select =
            session.prepare(self.select(session).await?).await.map_err(classify_error)?;
        select.set_consistency(self.consistency);
        select.set_page_size(PAGE_ROWS);
        select.set_is_idempotent(true);
        let ranges = ranges(self.parallelism * RANGES_PER_WORKER).map(|range| {
            let select = &select;
            let start = Some(PagingState::start());
            stream::try_unfold(start, move |state| page(session, select, range, state)).boxed()
        });
        let mut pages = stream::iter(ranges).flatten_unordered(self.parallelism);
        while let Some(page) = pages.try_next().await? {
            for row in page.rows::<(Option<CqlValue>,)>().map_err(classify_error)? {
                match row.map_err(classify_error)?.0 {
                    None | Some(CqlValue::Empty) => {}
                    Some(CqlValue::Uuid(id)) => take(&uuid_text(id.as_bytes()))?,
                    Some(CqlValue::Timeuuid(id)) => take(&uuid_text(id.as_bytes()))?,
                    Some(CqlValue::Text(id) | CqlValue::Ascii(id)) => take(id.as_bytes())?,
                    Some(CqlValue::BigInt(id)) => take(id.to_string().as_bytes())?,
                    Some(CqlValue::Int(id)) => take(id.to_string().as_bytes())?,
                    Some(CqlValue::SmallInt(id)) => take(id.to_string().as_bytes())?,
                    Some(CqlValue::TinyInt(id)) => take(id.to_string().as_bytes())?,
                    Some(_) => {
                        return Err(SourceError::Transient("the column's type changed".into()));
                    }
                }
            }
        }
        Ok(())
    }

    async fn connect(&self) -> Result<Session, SourceError> {
        let mut policy = DefaultPolicy::builder();
        if let Some(datacenter) = &self.datacenter {
            policy = policy.prefer_datacenter(datacenter.clone()).permit_dc_failover(false);
        }
        let profile = ExecutionProfile::builder()
            .request_timeout(Some(PAGE_TIMEOUT))
            .load_balancing_policy(policy.build());
        let mut builder = SessionBuilder::new()
            .known_nodes(&self.nodes)
            .tls_context(self.tls.clone())
            .fetch_schema_metadata(false)
            .default_execution_profile_handle(profile.build().into_handle());
        if let Some((user, password)) = &self.login {
            builder = builder.user(user, password);
        }
        builder.build().await.map_err(classify_error)
    }

    /// Checks the table, and writes the query for one range.
    async fn select(&self, session: &Session) -> Result<String, SourceError> {
        let sql = "SELECT partitioner FROM system.local";
        let partitioners = all::<(String,)>(session, sql, ()).await?;
        if !partitioners.iter().all(|(name,)| name.ends_with("Murmur3Partitioner")) {
            return Err(SourceError::Config(
                "only the Murmur3Partitioner's tokens are known".into(),
            ));
        }
        let names = |rows: Vec<(String,)>| rows.into_iter().map(|(name,)| name).collect::<Vec<_>>();
        let sql = "SELECT keyspace_name FROM system_schema.keyspaces";
        let keyspace = find("keyspace", &self.keyspace, names(all(session, sql, ()).await?))?;
        let sql = "SELECT table_name FROM system_schema.tables WHERE keyspace_name = ?";
        let table = find("table", &self.table, names(all(session, sql, (&keyspace,)).await?))?;
        let sql = "SELECT position, column_name, kind, type FROM system_schema.columns \
                   WHERE keyspace_name = ? AND table_name = ?";
        let mut columns: Vec<(i32, String, String, String)> =
            all(session, sql, (&keyspace, &table)).await?;
        columns.sort();
        let column = find("column", &self.column, columns.iter().map(|c| c.1.clone()).collect())?;
        for (.., kind) in columns.iter().filter(|(_, name, ..)| *name == column) {
            let expected = match kind.as_str() {
                "text" | "ascii" => Some(self.key_type),
                "uuid" | "timeuuid" => Some(KeyType::Uuid),
                "bigint" | "int" | "smallint" | "tinyint" => Some(KeyType::Int),
                _ => None,
            };
            if expected != Some(self.key_type) {
                return Err(wrong_type(&column, kind, self.key_type, expected));
            }
        }
        let key = columns.iter().filter(|(_, _, role, _)| role == "partition_key");
        let key = key.map(|(_, name, ..)| quote(name)).collect::<Vec<_>>().join(", ");
        let column = quote(&column);
        let keyspace = quote(&keyspace);
        let table = quote(&table);
        let distinct = if key == column { "DISTINCT " } else { "" };
        Ok(format!(
            "SELECT {distinct}{column} FROM {keyspace}.{table} \
             WHERE token({key}) > ? AND token({key}) <= ?"
        ))
    }
}

fn datacenters(session: &Session) -> BTreeSet<String> {
    let cluster = session.get_cluster_state();
    cluster.get_nodes_info().iter().filter_map(|node| node.datacenter.clone()).collect()
}

/// A local quorum overlaps the writers' only in their own datacenter.
fn check_datacenter(
    named: Option<&str>,
    consistency: Consistency,
    known: &BTreeSet<String>,
) -> Result<(), SourceError> {
    let listed = known.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    match named {
        Some(name) if !known.contains(name) => Err(SourceError::Config(format!(
            "there is no datacenter {name:?}; set ?datacenter= to one of {listed}"
        ))),
        None if consistency == Consistency::LocalQuorum && known.len() > 1 => {
            Err(SourceError::Config(format!(
                "local_quorum may miss rows that were written in another datacenter; set \
                 ?datacenter= to the one of {listed} that takes the writes"
            )))
        }
        _ => Ok(()),
    }
}

/// Splits the ring. Each range leaves out its start; no key has the lowest token.
fn ranges(count: usize) -> impl Iterator<Item = (i64, i64)> {
    let bound = move |at: usize| {
        (i128::from(i64::MIN) + i128::from(u64::MAX) * at as i128 / count as i128) as i64
    };
    (0..count).map(move |at| (bound(at), bound(at + 1)))
}

/// One page of a range, and where the next begins.
async fn page(
    session: &Session,
    select: &PreparedStatement,
    range: (i64, i64),
    state: Option<PagingState>,
) -> Result<Option<(QueryRowsResult, Option<PagingState>)>, SourceError> {
    let Some(state) = state else { return Ok(None) };
    let mut tries = 1;
    let (result, next) = loop {
        match session
            .execute_single_page(select, range, state.clone())
            .await
            .map_err(classify_error)
        {
            Err(SourceError::Transient(_)) if tries < PAGE_TRIES => tries += 1,
            outcome => break outcome?,
        }
        tokio::time::sleep(Duration::from_millis(200) * tries).await;
    };
    let next = next.into_paging_control_flow().continue_value();
    Ok(Some((result.into_rows_result().map_err(classify_error)?, next)))
}

async fn all<Row: for<'a, 'b> DeserializeRow<'a, 'b>>(
    session: &Session,
    sql: &str,
    values: impl SerializeRow,
) -> Result<Vec<Row>, SourceError> {
    let rows = session.query_unpaged(sql, values).await.map_err(classify_error)?;
    let rows = rows.into_rows_result().map_err(classify_error)?;
    rows.rows().map_err(classify_error)?.collect::<Result<_, _>>().map_err(classify_error)
}

/// The driver nests causes in a dozen types that do not all name their source, so we read the text.
fn classify_error(error: impl std::fmt::Display) -> SourceError {
    let text = error.to_string();
    let has = |words: &str| text.to_ascii_lowercase().contains(words);
    if has("authenticat") {
        SourceError::Config(format!("{text}; name the user in the URL, and {PASSWORD_ADVICE}"))
    } else if has("permission") {
        SourceError::Config(format!("{text}; GRANT SELECT on the table to this user"))
    } else if has("certificate") {
        SourceError::Config(format!("{text}; name the authority's PEM file with ?sslrootcert="))
    } else {
        SourceError::Transient(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_local_quorum_among_several_datacenters_needs_one_named() {
        let one = BTreeSet::from(["east".to_owned()]);
        let two = BTreeSet::from(["east".to_owned(), "west".to_owned()]);
        let error = check_datacenter(None, Consistency::LocalQuorum, &two).unwrap_err();
        assert!(error.to_string().contains("east, west"));
        check_datacenter(Some("west"), Consistency::LocalQuorum, &two).unwrap();
        check_datacenter(None, Consistency::LocalQuorum, &one).unwrap();
        check_datacenter(None, Consistency::Quorum, &two).unwrap();
    }

    #[test]
    fn the_ranges_cover_the_ring_without_a_gap() {
        for count in [1, 7, 128, 4096] {
            let ranges: Vec<_> = ranges(count).collect();
            assert_eq!((ranges[0].0, ranges[count - 1].1), (i64::MIN, i64::MAX));
            assert!(ranges.windows(2).all(|pair| pair[0].1 == pair[1].0 && pair[0].0 < pair[0].1));
        }
    }
}
