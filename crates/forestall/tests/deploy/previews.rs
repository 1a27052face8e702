//! Previews, promotion, dry runs and the `sites` commands, as users run them.

use std::process::Command;

use serde_json::json;

use crate::running::run;
use crate::support::*;

#[test]
fn a_preview_carries_its_message_and_commit_and_is_promoted_to_any_site() {
    let project = Project::new();
    project.build("dist", [("index.html", "next")]);
    let git = |words: &str| {
        let mut git = Command::new("git");
        git.env("HOME", project.home()).current_dir(project.home());
        run(git.args(["-c", "user.name=a", "-c", "user.email=a@a.test"]).args(words.split(' '))).1
    };
    git("init");
    git("commit --allow-empty --message first");
    let preview = project.json("deploy dist --preview --message New\u{1b}[2J\nmore");
    let id = preview["id"].as_str().unwrap();

    let listed = &project.json("deployments list")[0];
    assert_eq!(listed["state"], "preview");
    assert_eq!(listed["message"], "New\u{1b}[2J\nmore");
    assert_eq!(listed["commit"], git("rev-parse HEAD").trim());
    let table = project.succeeds("deployments list");
    assert!(
        table.contains("New") && !table.contains('\u{1b}') && !table.contains("more"),
        "{table}"
    );
    assert!(project.edge().get("/").starts_with("HTTP/1.0 404"));
    assert_eq!(project.json("deploy dist --preview")["id"], id);

    let to_production = run(&mut project.store_command(&format!("promote {id} --site production")));
    assert_eq!(to_production.1, format!("{id} is live on production\n"));
    assert_eq!(project.succeeds(&format!("promote {id}")), format!("{id} is live on shop\n"));
    assert!(project.succeeds(&format!("promote {id}")).contains("already"));
    assert!(project.fails("promote 0123456789ab").contains("there is no deployment"));
    assert_eq!(body(&project.edge(), "/"), "next");

    let sites = || {
        let table = run(&mut project.store_command("sites list")).1;
        let row = |line: &str| Vec::from_iter(line.split_whitespace().take(2)).join(" ");
        Vec::from_iter(table.lines().skip(1).map(row))
    };
    assert_eq!(sites(), [format!("production {id}"), format!("shop {id}")]);
    assert!(project.succeeds("sites remove").starts_with("removed 1 deployment"));
    assert_eq!(sites(), [format!("production {id}")]);
    for words in ["sites remove", "sites remove .acme", "sites remove --site ../production"] {
        assert_eq!(run(&mut project.store_command(words)).0, 2, "{words}");
    }
}

#[test]
fn a_long_message_is_cut_to_4096_bytes() {
    let project = Project::new();
    project.build("dist", [("index.html", "home")]);

    project.succeeds(&format!("deploy dist --message {}", "€".repeat(2000)));

    assert_eq!(project.json("deployments list")[0]["message"], "€".repeat(1365));
}

#[test]
fn a_dry_run_names_each_change_and_an_identical_deploy_makes_none() {
    let project = Project::new();
    project.build("dist", [("a.html", "a"), ("b.html", "b"), ("c.html", "c")]);
    assert!(
        project
            .succeeds("deploy dist --dry-run")
            .ends_with("would add 3 files, change 0 and remove 0\n")
    );
    assert!(!project.home().join("store").exists());
    let first = project.json("deploy dist");

    let again = project.json("deploy dist");
    assert_eq!(again["id"], first["id"]);
    assert_eq!(again["unchanged"], true);
    assert_eq!(again["uploaded_objects"], 0);
    assert_eq!(project.succeeds("deploy dist --dry-run"), "nothing would change\n");

    project.build(
        "dist",
        [("a.html", "a"), ("b.html", "B"), ("d.html", "d"), ("_redirects", "/x /a")],
    );
    assert_eq!(
        project.json("deploy dist --dry-run"),
        json!({"added": ["/d.html"], "changed": ["/b.html"], "removed": ["/c.html"], "rules_changed": true})
    );
    assert_eq!(project.json("deployments list").as_array().unwrap().len(), 1);
}

#[test]
fn ignored_files_are_neither_deployed_nor_kept() {
    let project = Project::new();
    let files = ["index.html", "a.js.map", "drafts/a.3f9a1c2e.js", "blog/drafts/a.html"];
    project.build("dist", files.map(|name| (name, name)));
    project.succeeds("deploy dist");

    assert_eq!(project.json("deploy dist --ignore *.map --ignore ./drafts")["files"], 2);

    let edge = project.edge();
    let served = files.map(|name| edge.get(&format!("/{name}")).starts_with("HTTP/1.0 200"));
    assert_eq!(served, [true, false, false, true]);
    assert!(project.fails("deploy dist --ignore [z-a]").contains("--ignore"));
}
