//! What `forestall purge` refuses.

use crate::running::{Running, SITE, forestall, run};

#[test]
fn patterns_lists_and_urls_as_tags_are_refused_unless_they_are_literal() {
    let home = tempfile::tempdir().unwrap();
    let edge = Running::start(&mut forestall(home.path(), &["serve", SITE]));

    for (flag, name) in [("--url", "/a/*"), ("--url", "/a /b"), ("--tag", "https://a.test/b")] {
        let mut purge = forestall(home.path(), &["purge", "--admin", &edge.admin, flag, name]);

        let (code, out, said) = run(&mut purge);
        assert!(code == 1 && out.is_empty() && said.contains("add --literal"), "{said}");

        assert_eq!(run(purge.arg("--literal")).1, "purged\n");
    }
}
