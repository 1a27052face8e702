//! Our files beside real Guava's: the same bytes, and the same answers from each other's files.

#[path = "../support/mod.rs"]
mod support;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use forestall_filter::{GuavaFilter, GuavaStrategy};
use support::{guava_key, guava_strategy, strings};
use tempfile::TempDir;

const STRATEGIES: [GuavaStrategy; 2] = [GuavaStrategy::Mitz32, GuavaStrategy::Mitz64];

#[test]
#[ignore = "needs Java and Guava: run `make test-guava`"]
fn files_are_identical_for_every_funnel_and_strategy() {
    let mut guava = Guava::start();
    let mut random = forestall_testing::random();
    for funnel in ["utf8", "chars", "long", "int", "bytes"] {
        for strategy in STRATEGIES {
            // Planned keys, rate, and keys inserted: empty, tiny, as planned, and ten times over.
            for (planned, rate, count) in [
                (0, 0.03, 0),
                (1, 0.5, 1),
                (10, 1e-7, 10),
                (5_000, 0.01, 5_000),
                (300, 0.03, 3_000),
            ] {
                let members = random_keys(&mut random, funnel, count);
                let others = random_keys(&mut random, funnel, 2_000);
                guava.agrees(funnel, strategy, (planned, rate), &members, &others);
            }
        }
    }
}

#[test]
#[ignore = "needs Java and Guava: run `make test-guava`"]
fn sizes_round_as_guavas_do() {
    let mut guava = Guava::start();
    let mut random = forestall_testing::random();
    let random_plans =
        (0..300).map(|_| (random.u64(10..20_000), 0.7_f64.powf(1.0 + 60.0 * random.f64())));
    for plan in [(620_000, 0.03), (620_000, 0.01), (7, 1e-30)].into_iter().chain(random_plans) {
        guava.agrees("utf8", GuavaStrategy::Mitz64, plan, &["key".to_owned()], &[]);
    }
}

#[test]
#[ignore = "needs Java and Guava: run `make test-guava`"]
fn the_shared_vectors_are_what_guava_writes() {
    let mut guava = Guava::start();
    for case in support::vectors("guava", "filters") {
        let plan = (case["n"].as_u64().unwrap(), case["p"].as_f64().unwrap());
        let funnel = case["funnel"].as_str().unwrap();
        let members = strings(&case["members"]);
        let file = guava.agrees(funnel, guava_strategy(&case["strategy"]), plan, &members, &[]);
        assert_eq!(file, support::unhex(&case["file"]));
    }
}

#[test]
#[ignore = "needs Java, Guava and 4 GB of memory: run `make test-filter-long`"]
fn huge_files_of_over_four_billion_bits_are_identical() {
    let mut guava = Guava::start();
    let mut random = forestall_testing::random();
    let [members, others] = [(); 2].map(|()| random_keys(&mut random, "long", 100_000));
    for strategy in STRATEGIES {
        let file = guava.agrees("long", strategy, (500_000_000, 0.01), &members, &others);
        assert!(file.len() as u64 * 8 > 1 << 32);
    }
}

/// Strings of every length modulo the hash's block, in one to four bytes a character; or numbers.
fn random_keys(random: &mut fastrand::Rng, funnel: &str, count: usize) -> Vec<String> {
    let characters = ['a', 'Z', '7', '/', ' ', 'é', 'ß', '日', '本', '\u{ffff}', '🦀'];
    let key = |_| match funnel {
        "long" => random.i64(..).to_string(),
        "int" => random.i32(..).to_string(),
        _ => {
            (0..random.usize(..50)).map(|_| characters[random.usize(..characters.len())]).collect()
        }
    };
    (0..count).map(key).collect()
}

/// `Peer.java`, running in a folder of its own.
struct Guava {
    process: Child,
    replies: BufReader<ChildStdout>,
    folder: TempDir,
}

impl Guava {
    fn start() -> Self {
        let class_path = std::env::var("GUAVA_CLASS_PATH").expect("`make test-guava` sets this");
        let folder = tempfile::tempdir().expect("a temporary folder");
        let mut process = Command::new("java")
            .args(["-Xmx3g", "-cp", &class_path, "Peer"])
            .current_dir(&folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("java starts");
        let replies = BufReader::new(process.stdout.take().expect("a pipe"));
        Self { process, replies, folder }
    }

    /// Has both sides build one filter and read the other's. Returns Guava's file.
    fn agrees(
        &mut self,
        funnel: &str,
        strategy: GuavaStrategy,
        (keys, rate): (u64, f64),
        members: &[String],
        others: &[String],
    ) -> Vec<u8> {
        let case = format!("{funnel} {} {keys} {rate:e}", strategy.name());
        let ours = GuavaFilter::with_strategy(keys, rate, strategy).expect("a sound plan");
        members.iter().for_each(|key| ours.insert(guava_key(funnel, key)));
        let our_file = ours.to_bytes();
        let probes = [members, others].concat();

        let lines = |keys: &[String]| keys.iter().flat_map(|key| [key, "\n"]).collect::<String>();
        self.write("members.txt", lines(members).as_bytes());
        self.write("probes.txt", lines(&probes).as_bytes());
        self.write("ours.bin", &our_file);
        let their_answers = self.ask(&case);
        let their_file = fs::read(self.folder.path().join("theirs.bin")).expect("Guava's file");

        assert!(our_file == their_file, "{case}: the files differ");
        let theirs = GuavaFilter::from_bytes(&their_file).expect("Guava's file is sound");
        let our_answers: Vec<_> =
            probes.iter().map(|key| theirs.may_contain(guava_key(funnel, key))).collect();
        assert!(our_answers == their_answers, "{case}: the answers differ");
        assert!(!our_answers[..members.len()].contains(&false), "{case}: a member is absent");
        their_file
    }

    fn write(&self, name: &str, bytes: &[u8]) {
        fs::write(self.folder.path().join(name), bytes).expect("room for a file");
    }

    fn ask(&mut self, case: &str) -> Vec<bool> {
        writeln!(self.process.stdin.as_mut().expect("a pipe"), "{case}").expect("Guava listens");
        let mut reply = String::new();
        self.replies.read_line(&mut reply).expect("a reply");
        let answers = reply.strip_suffix('\n').unwrap_or_else(|| panic!("{case}: Guava failed"));
        answers.trim_end().bytes().map(|answer| answer == b'1').collect()
    }
}

impl Drop for Guava {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        let _ = self.process.wait();
    }
}
