//! The edge's CPU for one request, as sites and their redirects grow.

use std::fs;

use crate::edge::Edge;
use crate::store::Store;
use crate::verdicts::Verdicts;
use crate::{paths, percentile};

const TURNS: usize = 21;
const REQUESTS: usize = 1000;
/// Runs of one and the same case differ by a few hundredths.
const SAME: f64 = 1.1;

/// One kind of request to one site.
struct Case {
    host: String,
    paths: Vec<String>,
    status: u16,
}

pub(crate) fn run(verdicts: &mut Verdicts) -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let (store, mut random) = (Store::new(home.path(), None)?, fastrand::Rng::with_seed(1));
    let mut sample = |from: &[String], count| -> Vec<_> {
        (0..count).map(|_| from[random.usize(..from.len())].clone()).collect()
    };
    let mut rows = [
        "A file, of 10 and 500,000",
        "A guess, at 10 and 500,000",
        "A redirect, of 10 and 100,000",
        "A file, beside those redirects",
    ]
    .map(|name| (name, Vec::new()));
    for (files, redirects) in [(10, 10), (500_000, 100_000)] {
        let (host, real) = (format!("files{files}"), paths::site(files, 1));
        store.deploy_paths(&host, &real)?;
        let guesses = sample(&real, 20_000).into_iter().map(|path| path + ".bak").collect();
        rows[0].1.push(Case { host: host.clone(), paths: sample(&real, 20_000), status: 200 });
        rows[1].1.push(Case { host, paths: guesses, status: 404 });

        let (host, root) = (format!("redirects{redirects}"), tempfile::tempdir()?);
        let old: Vec<_> =
            paths::site(redirects, 2).iter().map(|path| format!("/old{path}")).collect();
        let lines: Vec<_> = old.iter().map(|path| format!("{path} {}", &path[4..])).collect();
        fs::write(root.path().join("_redirects"), lines.join("\n"))?;
        fs::write(root.path().join("index.html"), "home")?;
        store.deploy_folder(&host, root.path())?;
        rows[2].1.push(Case { host: host.clone(), paths: sample(&old, 20_000), status: 301 });
        rows[3].1.push(Case { host, paths: vec!["/".to_owned()], status: 200 });
    }

    let mut edge = Edge::start(&store.folder, "256MiB")?;
    let mut client = edge.connect()?;
    let mut micros = |case: &Case, skip: usize, count: usize| {
        let before = edge.cpu_seconds()?;
        for path in case.paths.iter().cycle().skip(skip).take(count) {
            client.expect(&case.host, path, case.status)?;
        }
        anyhow::Ok((edge.cpu_seconds()? - before) / count as f64 * 1e6)
    };
    println!("\n| CPU for a request, µs | Small | Large | Ratio | |\n|---|---|---|---|---|");
    for (name, cases) in &rows {
        cases.iter().try_for_each(|case| micros(case, 0, case.paths.len()).map(drop))?;
        let mut figures: [Vec<f64>; 3] = Default::default();
        for skip in (0..TURNS).map(|turn| turn * REQUESTS) {
            let (small, large) =
                (micros(&cases[0], skip, REQUESTS)?, micros(&cases[1], skip, REQUESTS)?);
            figures
                .iter_mut()
                .zip([small, large, large / small])
                .for_each(|(all, one)| all.push(one));
        }
        let [small, large, ratio] = figures.map(|mut all| percentile(&mut all, 0.5));
        println!(
            "| {name} | {small:.1} | {large:.1} | {ratio:.2} | {} |",
            verdicts.at_most(name, ratio, SAME)
        );
    }
    Ok(())
}
