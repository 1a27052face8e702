//! What the commands print, and what they refuse.

use crate::running::{SITE, forestall, run};
use crate::support::*;

#[test]
fn a_site_is_deployed_served_listed_rolled_back_and_pruned() {
    let project = Project::new();
    let first = project.succeeds(&format!("deploy {SITE}"));
    let (id, words) = first.split_once(' ').unwrap();
    assert!(words.starts_with("is live on shop: 5 files, 5 new, "), "{first}");
    project.build("dist", [("index.html", "second")]);
    let second = project.json("deploy dist");
    let second = second["id"].as_str().unwrap();
    assert_eq!(body(&project.edge(), "/"), "second");

    assert_eq!(
        project.succeeds("rollback"),
        format!("{id} is live on shop, in place of {second}\n")
    );
    let edge = project.edge();
    assert!(body(&edge, "/").contains("Forestall is running"));
    assert!(edge.get("/docs").contains("location: /guide/"));
    let list = project.succeeds("deployments list");
    let rows: Vec<Vec<_>> =
        list.lines().map(|line| line.split_whitespace().take(2).collect()).collect();
    assert_eq!(rows, [["ID", "STATE"], [second, "ready"], [id, "live"]]);

    assert!(
        project
            .succeeds("deployments prune --keep 1 --dry-run")
            .starts_with("would remove 1 deployment and 4 objects")
    );
    assert!(
        project
            .succeeds("deployments prune --keep 1")
            .starts_with("removed 1 deployment and 4 objects")
    );
    assert!(project.fails(&format!("rollback --to {second}")).contains("there is no deployment"));
    assert!(project.fails("rollback").contains("no earlier deployment"));
    assert!(project.succeeds(&format!("rollback --to {id}")).contains("already"));
    assert!(body(&project.edge(), "/guide/").contains("<h1>"));
}

#[test]
fn an_empty_folder_is_refused_unless_forced() {
    let project = Project::new();
    project.build("dist", [("index.html", "home")]);
    project.succeeds("deploy dist");
    project.build("dist", [(".gitkeep", ""), ("_redirects", "/a /b")]);

    assert!(project.fails("deploy dist").contains("--force"));
    assert!(project.fails("deploy nowhere").contains("build the site first"));
    assert_eq!(body(&project.edge(), "/"), "home");

    project.succeeds("deploy dist --force");
    assert!(project.edge().get("/").starts_with("HTTP/1.0 404"));
}

#[test]
fn bad_and_unsupported_rules_fail_a_deploy_and_a_serve_with_their_lines() {
    let project = Project::new();
    let redirects = "/a /b\n\n/c\n/ /anz 302 Country=au,nz\n/api/* ftp://api.test/:splat 200\n";
    project.build(
        "dist",
        [("index.html", ""), ("_redirects", redirects), ("_headers", "/*\n  Basic-Auth: a:b\n")],
    );

    let (status, _, serving) =
        run(&mut forestall(project.home(), &["serve", "dist", "--listen", "0"]));
    for errors in [project.fails("deploy dist"), serving] {
        for named in [
            "_redirects, line 3: the rule has no target",
            "_redirects, line 4: the condition \"Country\" is not supported",
            "_redirects, line 5: a rule proxies only to a URL that begins with https://",
            "_headers, line 2: Basic-Auth is not supported",
        ] {
            assert!(errors.contains(named), "{errors}");
        }
    }
    assert_eq!(status, 1);
    project.fails("deployments list");
}

#[test]
fn rules_without_effect_and_skipped_links_are_named() {
    let project = Project::new();
    let redirects =
        "/here /there\n/app/* /app.html 200\nhttp://a.test/* https://a.test/:splat 301!";
    let headers = "/*\n  Cache-Control: no-cache # for now";
    project.build("dist", [("here.html", ""), ("_redirects", redirects), ("_headers", headers)]);
    std::os::unix::fs::symlink("nowhere", project.home().join("dist/link")).unwrap();

    let (status, _, warnings) = run(&mut project.command("deploy dist"));

    assert_eq!(status, 0);
    for named in [
        "line 1: a file has this path",
        "line 2: the site has no file",
        "line 3: this rule is not applied",
        "_headers, line 2: what follows the # is sent",
        "link\" is left out",
    ] {
        assert!(warnings.contains(named), "{warnings}");
    }
}

#[test]
fn a_stores_refusal_is_told_in_its_words_and_without_its_xml() {
    let project = Project::new();
    project.build("dist", [("index.html", "")]);
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let store = format!("s3://sites?endpoint=http://{}", server.local_addr().unwrap());
    std::thread::spawn(move || {
        use std::io::{BufRead, BufReader, Write};
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            let xml = "<Error><Code>AccessDenied</Code><Message>Access Denied.</Message></Error>";
            let _ = write!(client, "HTTP/1.0 403 Forbidden\r\n\r\n{xml}");
        }
    });

    let mut command = forestall(project.home(), &["deploy", "dist", "--site", "shop"]);
    command.env("AWS_ACCESS_KEY_ID", "dummy").env("AWS_SECRET_ACCESS_KEY", "dummy");
    let (_, _, errors) = run(command.args(["--store", &store]).env("NO_PROXY", "127.0.0.1"));

    assert!(errors.contains("used: Access Denied (AccessDenied, for http://127."), "{errors}");
    assert!(!errors.contains('<'), "{errors}");
}

#[test]
fn a_wrong_store_or_site_says_what_to_write() {
    let project = Project::new();
    project.build("dist", [("index.html", "")]);
    let closed = forestall_testing::free_address();
    let unreachable = format!("s3://sites?endpoint=http://{closed}");

    for (store, site, status, advice) in [
        ("s3:/sites", "shop", 2, "two slashes"),
        ("~/sites", "shop", 2, "full path"),
        ("file://sites", "shop", 2, "file:///"),
        ("ftp://sites", "shop", 2, "s3://bucket"),
        ("s3://key:hunter2@sites", "shop", 2, "environment"),
        ("s3://sites?endpoint=nowhere", "shop", 2, "not a URL"),
        ("store", "../shop", 2, "not a site's name"),
        ("dist/store", "shop", 1, "move it out"),
        ("/dev/null/store", "shop", 1, "check the folder"),
        (&unreachable, "shop", 1, "check the bucket"),
    ] {
        let mut command =
            forestall(project.home(), &["deploy", "dist", "--store", store, "--site", site]);
        command.env("AWS_ACCESS_KEY_ID", "dummy").env("AWS_SECRET_ACCESS_KEY", "dummy");
        let (found, _, errors) = run(command.env("NO_PROXY", "127.0.0.1"));
        assert!(
            found == status && errors.contains(advice) && !errors.contains("hunter2"),
            "{store}: {errors}"
        );
    }
}
