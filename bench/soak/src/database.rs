//! The table of ids, in the PostgreSQL that `scripts/with-postgres` started.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Mutex;

pub(crate) struct Database {
    pub(crate) address: SocketAddr,
    pub(crate) password: String,
    session: Mutex<(ChildStdin, BufReader<ChildStdout>)>,
    _psql: Child,
}

impl Database {
    pub(crate) fn connect() -> Result<Database> {
        let setting = |name| {
            std::env::var(name).with_context(|| format!("{name} is not set; run `make soak`"))
        };
        let (port, password) = (setting("TEST_POSTGRES_PORT")?, setting("TEST_POSTGRES_PASSWORD")?);
        let mut psql = Command::new("psql")
            .args(["--no-psqlrc", "--quiet", "--set", "ON_ERROR_STOP=1"])
            .arg(format!("postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable"))
            .env("PGPASSWORD", &password)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start psql")?;
        let (input, output) = psql.stdin.take().zip(psql.stdout.take()).context("no pipes")?;
        let address = (Ipv4Addr::LOCALHOST, port.parse::<u16>()?).into();
        let session = Mutex::new((input, BufReader::new(output)));
        Ok(Database { address, password, session, _psql: psql })
    }

    pub(crate) async fn insert(&self, id: u64) -> Result<()> {
        self.run(&format!("INSERT INTO items VALUES ({id}) ON CONFLICT DO NOTHING")).await
    }

    /// Returns once the statement is committed.
    pub(crate) async fn run(&self, statement: &str) -> Result<()> {
        let (input, output) = &mut *self.session.lock().await;
        // A caller that was cancelled has left its own mark unread.
        let mark = crate::clock::now().as_nanos().to_string();
        input.write_all(format!("{statement};\n\\echo {mark}\n").as_bytes()).await?;
        let mut line = String::new();
        while line.trim() != mark {
            line.clear();
            ensure!(output.read_line(&mut line).await? > 0, "PostgreSQL refused: {statement}");
        }
        Ok(())
    }
}
