//! `replay --compare`, with real edges.

use std::process::Stdio;
use std::thread::sleep;
use std::time::Duration;

use forestall_testing::{Signal, send_signal};

use crate::support::{LogFolder, line, number, web_traffic};

#[test]
fn each_policy_does_what_simulate_said_and_leaves_nothing_behind() {
    let scratch = LogFolder::with_trace(web_traffic(6000));
    let sizes = "--disk 6MiB --memory 1MiB";
    let pace = "--rate 1500 --connections 1 --timeout 10m";
    let policies = "probation,second-hit,always";

    // One connection keeps the logged order, however busy the machine is.
    let call = format!("replay log --compare {policies} {sizes} {pace}");
    let replay = scratch.json(&call, 0);
    let forecast = scratch.json(&format!("simulate log --policy {policies} {sizes} --warmup 0"), 0);

    for (at, name) in policies.split(',').enumerate() {
        let run = &replay["runs"][at];
        assert!(run["policy"] == name && run["requests"] == 6000);
        // The two forecasts hash their keys differently, and so have other false positives.
        for forecast in [&run["predicted"], &forecast["runs"][at]] {
            let [hits, written] = ["hit_ratio", "disk_bytes_written"]
                .map(|key| (number(&run[key]), number(&forecast[key])));
            println!("{name}: {hits:?} {written:?}");
            assert!((hits.0 - hits.1).abs() < 0.01, "{name}: {hits:?}");
            assert!((written.0 / written.1 - 1.0).abs() < 0.1, "{name}: {written:?}");
        }
    }
    assert_eq!(scratch.files(), ["log"]);
}

#[test]
fn the_forecast_knows_that_a_head_fetches_its_object() {
    let pair = |id| ["HEAD", "GET"].map(|method| line(id, &format!("{method} /{id}"), 200, 900));
    let scratch = LogFolder::with_log((0..50).flat_map(pair));

    let call = "replay log --compare probation --rate 1000 --connections 1 --timeout 10m";
    let run = &scratch.json(call, 0)["runs"][0];

    assert!(run["hit_ratio"] == 1.0 && run["predicted"]["hit_ratio"] == 1.0, "{run}");
}

#[test]
fn an_interrupted_replay_removes_its_folder() {
    let scratch = LogFolder::with_trace(web_traffic(600));
    let mut command = scratch.command("replay log --compare always --rate 10");
    let replay = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_begun = |_| {
        sleep(Duration::from_millis(10));
        scratch.files().iter().any(|name| scratch.path().join(name).join("cache").exists())
    };
    assert!((0..3000).any(has_begun));

    send_signal(&replay, Signal::INT);

    let output = replay.wait_with_output().unwrap();
    assert!(String::from_utf8(output.stderr).unwrap().ends_with("error: interrupted\n"));
    assert_eq!((output.status.code(), scratch.files()), (Some(1), vec!["log".to_owned()]));
}
