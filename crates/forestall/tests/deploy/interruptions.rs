//! Deploys that are killed, and deploys that race.

use std::process::Stdio;
use std::time::Instant;

use crate::support::*;

const FILES: usize = 40;

fn build(project: &Project, folder: &str, version: &str) {
    project.build(folder, (0..FILES).map(|n| (format!("{n}.txt"), format!("{version} {n}"))));
}

/// The version that a new edge serves, all of whose files must be there.
fn served(project: &Project) -> String {
    let edge = project.edge();
    let version = body(&edge, "/0.txt").replace(" 0", "");
    (1..FILES)
        .for_each(|n| assert_eq!(body(&edge, &format!("/{n}.txt")), format!("{version} {n}")));
    version
}

#[test]
fn a_deploy_that_is_killed_changes_nothing_or_everything_and_resumes() {
    let project = Project::new();
    let mut random = random();
    build(&project, "dist", "v0");
    let began = Instant::now();
    project.succeeds("deploy dist");
    let mut takes = began.elapsed();
    let mut live = "v0".to_owned();
    let mut resumed = 0;

    // It goes on until some kills have fallen among the uploads.
    for round in 1..200 {
        let version = format!("v{round}");
        build(&project, "dist", &version);
        let mut deploy = project.command("deploy dist").stdout(Stdio::null()).spawn().unwrap();
        std::thread::sleep(takes.mul_f64(random.f64() * 1.1));
        deploy.kill().and_then(|()| deploy.wait()).unwrap();

        let found = served(&project);
        assert!(found == live || found == version, "{found}");
        let began = Instant::now();
        let uploaded = project.json("deploy dist")["uploaded_files"].as_u64().unwrap() as usize;
        takes = if uploaded == FILES { began.elapsed() } else { takes };
        resumed += usize::from(found == live && uploaded < FILES);
        assert_eq!(served(&project), version);
        live = version;
        if round >= 12 && resumed >= 3 {
            break;
        }
    }

    assert!(resumed >= 3);
    assert!(!project.succeeds("deployments list").contains("unfinished"));
    project.succeeds("deployments prune --keep 1");
    assert_eq!(served(&project), live);
}

#[test]
fn of_deploys_that_race_each_wins_whole_or_says_that_it_lost() {
    let project = Project::new();
    let mut losses = 0;
    for round in 0..50 {
        let names = ["a", "b", "c"].map(|name| format!("{name}{round}"));
        names.iter().for_each(|name| build(&project, name, name));
        let start = |name| {
            let mut command = project.command(&format!("deploy {name}"));
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        let results = names.each_ref().map(start).map(|deploy| deploy.wait_with_output().unwrap());

        let winner = served(&project);
        for (name, result) in names.iter().zip(results) {
            let errors = String::from_utf8(result.stderr).unwrap();
            let has_lost = result.status.code() == Some(1) && errors.contains("went live while");
            assert!(result.status.success() || (has_lost && *name != winner), "{errors}");
            losses += usize::from(has_lost);
        }
        assert!(names.contains(&winner));
        let listed = project.json("deployments list").as_array().unwrap().len();
        assert_eq!(listed + losses, 3 * (round + 1));
        if losses >= 4 {
            return;
        }
    }
    panic!("the deploys never overlapped");
}
