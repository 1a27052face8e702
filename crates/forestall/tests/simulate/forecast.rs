//! `forestall simulate`.

use serde_json::json;

use crate::support::{LogFolder, line, number, web_traffic};

#[test]
fn every_policy_runs_at_every_size() {
    let scratch = LogFolder::with_trace(web_traffic(5000));

    let result = scratch.json("simulate log --disk 5%,4MiB", 0);

    let runs = result["runs"].as_array().unwrap();
    let names = ["probation", "second-hit", "always", "lru", "s3-fifo", "w-tinylfu", "belady"];
    let share = (number(&result["trace"]["unique_bytes"]) * 0.05).round() as u64;
    let cases = [share, 4 << 20].into_iter().flat_map(|disk| names.map(|name| (disk, name)));
    assert_eq!(runs.len(), 14);
    for (run, (disk, name)) in runs.iter().zip(cases) {
        let sizes = json!([run["policy"], run["disk_bytes"], run["memory_bytes"], run["requests"]]);
        assert_eq!(sizes, json!([name, disk, disk / 10, 4000]));
        assert_eq!(run["bookkeeping"], disk != share && names[..3].contains(&name));
        for ratio in ["hit_ratio", "byte_hit_ratio"] {
            assert!((0.1..0.7).contains(&number(&run[ratio])), "{name}: {}", run[ratio]);
        }
        for count in ["disk_bytes_written", "disk_reads", "disk_writes", "origin_bytes"] {
            assert!(run[count].as_u64().unwrap() > 0, "{name}: {count}");
        }
    }
}

#[test]
fn a_size_comes_from_the_200s_and_206s_are_shown_apart() {
    let mut lines = vec![
        line(0, "GET /page", 304, 0),
        line(1, "GET /page", 200, 300),
        line(2, "GET /page", 200, 5000),
        line(3, "HEAD /page", 200, 0),
        line(3, "GET /only-validated", 304, 0),
        line(4, "POST /page", 200, 99_999),
        line(5, "GET /gone", 404, 153),
        line(6, "GET /page", 304, 0),
    ];
    lines.extend((0..50).map(|_| line(7, "GET /film.mp4", 206, 1 << 20)));

    let result =
        LogFolder::with_log(lines).json("simulate log --disk 1MB --policy lru --warmup 0", 0);

    let left_out =
        json!({"other_methods": 1, "partial": 50, "other_statuses": 1, "unknown_size": 1});
    let trace = json!({
        "gets": 4, "heads": 1, "objects": 1, "unique_bytes": 5000, "seconds": 6.0,
        "left_out": left_out,
    });
    assert_eq!(result["trace"], trace);
    let run = &result["runs"][0];
    assert_eq!(json!([run["hit_ratio"], run["origin_bytes"]]), json!([0.75, 5000]));
    let times = run["timeline"].as_array().unwrap().iter().map(|period| number(&period["seconds"]));
    assert_eq!(times.map(f64::round).collect::<Vec<_>>(), [0.0, 1.0, 2.0, 6.0]);
}

#[test]
fn the_warm_up_fills_the_cache_and_is_not_counted() {
    let scratch = LogFolder::with_trace((0..10).map(|n| (n % 5, 100)));
    let hit_ratio = |warmup| {
        let call = format!("simulate log --disk 100% --policy lru --warmup {warmup}");
        number(&scratch.json(&call, 0)["runs"][0]["hit_ratio"])
    };

    assert_eq!(["0%", "20%", "50%", "99.9%"].map(hit_ratio), [0.5, 0.625, 1.0, 1.0]);
}

#[test]
fn the_timeline_shows_second_hit_ask_more_of_the_origin_at_first_and_less_later() {
    let requests = (0..30_000).flat_map(|n| [(n % 400, 4096), (1000 + n, 4096)]);
    let call = "simulate log --disk 2400KiB --policy second-hit,lru --bookkeeping off";
    let hot_at_first = (0..1200).map(|n| (n % 400, 4096));

    let result = LogFolder::with_trace(hot_at_first.chain(requests)).json(call, 0);

    let origin = |run: usize, period: usize| {
        number(&result["runs"][run]["timeline"][period]["origin_bytes"])
    };
    assert!(origin(0, 0) > 1.3 * origin(1, 0));
    assert!(origin(0, 49) < 0.7 * origin(1, 49));
}

#[test]
fn the_summary_and_the_page_call_the_savings_upper_bounds() {
    let scratch = LogFolder::with_trace(web_traffic(1000));

    let (status, summary, _) = scratch.run("simulate log --disk 10%,20% --html page.html");

    let page = std::fs::read_to_string(scratch.path().join("page.html")).unwrap();
    assert_eq!(status, 0);
    for text in [summary, page] {
        let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("probation would answer up to") && text.contains("upper bounds"));
    }
}

#[test]
fn wrong_calls_and_useless_logs_are_explained() {
    let scratch = LogFolder::with_log([line(0, "GET /gone", 404, 153)]);

    scratch.refuses("simulate log", 2, "--disk");
    scratch.refuses("simulate log --disk lots", 2, "such as 512MiB");
    scratch.refuses("simulate log --disk NaN%", 2, "such as 5%");
    scratch.refuses("simulate log --disk 0", 2, "give --memory a size");
    scratch.refuses("simulate log --disk 5% --policy arc", 2, "w-tinylfu");
    scratch.refuses("simulate log --disk 5% --warmup 100%", 2, "below 100%");
    scratch.refuses("simulate log --disk 5%", 1, "no GET that was answered with 200");
}
