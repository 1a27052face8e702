//! Resident memory for each object on disk, with the default admission.

use std::cell::Cell;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::ops::Range;
use std::thread;
use std::time::Instant;

use anyhow::{Context, ensure};

use super::{start, wait_for_writes};
use crate::client::{SITE, get_all};
use crate::edge::Edge;
use crate::nginx::Nginx;
use crate::process::resident_bytes;
use crate::testbed::Testbed;
use crate::verdicts::Verdicts;

const BYTES_PER_OBJECT_MAX: f64 = 5.0;
const FLAGS: &str = "--memory 8MiB --disk 40GiB";
const CONNECTIONS: u32 = 8;
/// Objects whose requests are sent before any response is read.
const PIPELINE: usize = 32;
/// So many objects, spread over all, must hit. That also fills the index's block cache.
const SAMPLE: u32 = 100_000;

pub(super) async fn run(
    testbed: &Testbed,
    origin: &Nginx,
    objects: u32,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    let dir = testbed.folder()?;
    let edge = start(testbed, origin, &dir, FLAGS)?;
    for tenth in 0..10 {
        request_twice(edge.address, objects / 10 * tenth..objects / 10 * (tenth + 1))?;
        eprintln!("{} objects", edge.counter("forestall_disk_objects").await?);
    }
    println!(
        "| | Objects | Sample that hits | Resident, MB | Fixed caches, MB | Index filters | Admission \
         | Bytes an object | Target |\n|---|--:|--:|--:|--:|--:|--:|--:|---|"
    );
    report("After the fills", &edge, objects, verdicts).await?;
    drop(edge);
    let started = Instant::now();
    let edge = start(testbed, origin, &dir, FLAGS)?;
    get_all(edge.address, [path(0)], |response| response.expect_cache_status("detail=disk"))
        .await?;
    let first_hit = started.elapsed();
    report("After a restart", &edge, objects, verdicts).await?;
    let bytes = edge.counter("forestall_disk_bytes").await?;
    println!(
        "\n{} MB on disk. From the restart to the first hit: {first_hit:.2?}",
        bytes / 1_000_000
    );
    Ok(())
}

async fn report(
    name: &str,
    edge: &Edge,
    objects: u32,
    verdicts: &mut Verdicts,
) -> anyhow::Result<()> {
    wait_for_writes(edge).await?;
    let stored = edge.counter("forestall_disk_objects").await? as f64;
    let hits = Cell::new(0);
    let sample: Vec<_> =
        (0..objects).step_by(objects.div_ceil(SAMPLE) as usize).map(path).collect();
    let sample_size = sample.len() as f64;
    get_all(edge.address, sample, |response| {
        hits.set(hits.get() + u32::from(response.has_cache_status("hit")));
        response.expect_body(response.path.as_bytes())
    })
    .await?;
    wait_for_writes(edge).await?;

    let gauge = async |name| anyhow::Ok(edge.counter(&format!("forestall_{name}")).await? as f64);
    let resident = resident_bytes(edge.process.pid())? as f64;
    let fixed = gauge("cache_bytes").await? + gauge("disk_index_cache_bytes").await?;
    let per_object = (resident - fixed) / stored;
    println!(
        "| {name} | {stored} | {:.2}% | {:.1} | {:.1} | {:.2} | {:.2} | {per_object:.2} | {} |",
        f64::from(hits.get()) / sample_size * 100.0,
        resident / 1e6,
        fixed / 1e6,
        gauge("disk_index_filter_bytes").await? / stored,
        gauge("admission_bytes").await? / stored,
        verdicts.at_most(name, per_object, BYTES_PER_OBJECT_MAX),
    );
    Ok(())
}

/// The origin answers it with itself.
fn path(number: u32) -> String {
    format!("/tagged/small/{number:010}")
}

/// Requests each object twice, which admits it. Pipelining keeps twenty million requests cheap.
fn request_twice(address: SocketAddr, numbers: Range<u32>) -> anyhow::Result<()> {
    let connection = |first| {
        let mut stream = BufReader::new(TcpStream::connect(address)?);
        let numbers: Vec<_> =
            (numbers.start + first..numbers.end).step_by(CONNECTIONS as usize).collect();
        let mut read = Vec::new();
        for batch in numbers.chunks(PIPELINE) {
            let paths: Vec<_> = batch.iter().chain(batch).map(|&number| path(number)).collect();
            let request = |path| format!("GET {path} HTTP/1.1\r\nHost: {SITE}\r\n\r\n");
            stream.get_mut().write_all(paths.iter().map(request).collect::<String>().as_bytes())?;
            for path in paths {
                read.clear();
                while !read.ends_with(path.as_bytes()) {
                    let last = *path.as_bytes().last().context("a path is not empty")?;
                    let count = stream.read_until(last, &mut read)?;
                    ensure!(count > 0 && read.len() < 4096, "{path}: {}", read.escape_ascii());
                }
            }
        }
        anyhow::Ok(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> =
            (0..CONNECTIONS).map(|first| scope.spawn(move || connection(first))).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a client panicked")?)
    })
}
