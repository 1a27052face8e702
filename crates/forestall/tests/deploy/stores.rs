//! Stores that misbehave, and credentials. The store is a small imitation of S3.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{BufReader, Read, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use forestall_testing::read_head;

use crate::running::{Running, forestall, run};
use crate::support::*;

struct FakeS3 {
    project: Project,
    endpoint: String,
    bucket: Arc<Mutex<Bucket>>,
}

#[derive(Default)]
struct Bucket {
    objects: BTreeMap<String, Vec<u8>>,
    /// A condition's header that it pays no attention to.
    ignored: &'static str,
    /// How many more writes of `live.json` get a 409.
    conflicts: usize,
    heads: Vec<String>,
}

impl FakeS3 {
    fn new() -> FakeS3 {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let bucket = Arc::<Mutex<Bucket>>::default();
        let shared = Arc::clone(&bucket);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let mut reader = BufReader::new(&client);
                let head = read_head(&mut reader).unwrap_or_default();
                let length = header(&head, "content-length").map_or(0, |it| it.parse().unwrap());
                let mut body = vec![0; length];
                if !head.is_empty() && reader.read_exact(&mut body).is_ok() {
                    let _ = (&client).write_all(&shared.lock().unwrap().answer(&head, body));
                }
            }
        });
        let project = Project::new();
        project.build("dist", [("index.html", "home")]);
        FakeS3 { project, endpoint, bucket }
    }

    fn bucket(&self) -> MutexGuard<'_, Bucket> {
        self.bucket.lock().unwrap()
    }

    /// Has no keys. Should it look for a machine's role, it asks the imitation.
    fn bare_command(&self, words: &str, options: &str) -> Command {
        let mut command = forestall(self.project.home(), &words.split(' ').collect::<Vec<_>>());
        command
            .env_clear()
            .env("HOME", self.project.home())
            .env("AWS_METADATA_ENDPOINT", &self.endpoint);
        command
            .args(["--store", &format!("s3://bucket/sites?endpoint={}{options}", self.endpoint)]);
        command
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.bare_command(words, "");
        command.env("AWS_ACCESS_KEY_ID", "dummy").env("AWS_SECRET_ACCESS_KEY", "dummy");
        command
    }
}

impl Bucket {
    fn answer(&mut self, head: &str, body: Vec<u8>) -> Vec<u8> {
        self.heads.push(head.to_owned());
        let words: Vec<_> = head.split(' ').collect();
        let url = url::Url::parse(&format!("http://s3{}", words[1])).unwrap();
        let key = url.path().strip_prefix("/bucket/").unwrap_or_default();
        let prefix = url.query_pairs().find(|(name, _)| name == "prefix");
        let (status, mut body) = match (words[0], prefix) {
            ("GET", Some((_, prefix))) => (200, self.list(&prefix, words[1].contains("delimiter"))),
            ("GET" | "HEAD", _) => {
                self.objects.get(key).map_or((404, vec![]), |it| (200, it.clone()))
            }
            ("PUT", _) => (self.put(key, head, body), vec![]),
            _ => (200, self.delete(&String::from_utf8(body).unwrap())),
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\netag: {}\r\n\
             last-modified: Mon, 01 Jan 2024 00:00:00 GMT\r\n\r\n",
            body.len(),
            self.etag(key)
        );
        if words[0] == "HEAD" {
            body.clear();
        }
        [head.into_bytes(), body].concat()
    }

    fn etag(&self, key: &str) -> String {
        format!("\"{}\"", blake3::hash(self.objects.get(key).map_or(&[], |bytes| bytes)))
    }

    fn put(&mut self, key: &str, head: &str, body: Vec<u8>) -> u16 {
        if key.ends_with("live.json") && self.conflicts > 0 {
            self.conflicts -= 1;
            return 409;
        }
        let condition = |name| header(head, name).filter(|_| name != self.ignored);
        if condition("if-match").is_some_and(|etag| etag != self.etag(key))
            || condition("if-none-match").is_some() && self.objects.contains_key(key)
        {
            return 412;
        }
        self.objects.insert(key.to_owned(), body);
        200
    }

    fn list(&self, prefix: &str, has_delimiter: bool) -> Vec<u8> {
        let mut folders = BTreeSet::new();
        let mut files = String::new();
        for (key, bytes) in self.objects.iter().filter(|(key, _)| key.starts_with(prefix)) {
            match key[prefix.len()..].find('/') {
                Some(slash) if has_delimiter => {
                    let folder = &key[..=prefix.len() + slash];
                    folders.insert(format!(
                        "<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>"
                    ));
                }
                _ => files.push_str(&format!(
                    "<Contents><Key>{key}</Key><Size>{}</Size>\
                     <LastModified>2024-01-01T00:00:00Z</LastModified></Contents>",
                    bytes.len()
                )),
            }
        }
        format!("<ListBucketResult>{files}{}</ListBucketResult>", String::from_iter(folders)).into()
    }

    fn delete(&mut self, request: &str) -> Vec<u8> {
        let mut deleted = String::new();
        for rest in request.split("<Key>").skip(1) {
            let key = rest.split_once('<').unwrap().0;
            self.objects.remove(key);
            deleted.push_str(&format!("<Deleted><Key>{key}</Key></Deleted>"));
        }
        format!("<DeleteResult>{deleted}</DeleteResult>").into()
    }
}

fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
}

#[test]
fn keys_that_are_no_paths_hide_no_site() {
    let s3 = FakeS3::new();
    for site in ["shop", "s"] {
        assert_eq!(run(&mut s3.command(&format!("deploy dist --site {site}"))).0, 0);
    }
    for key in ["sites//notes.txt", "sites/../a", "sites/s\u{7f}/a", "sites/.acme/live.json"] {
        s3.bucket().objects.insert(key.to_owned(), Vec::new());
    }

    let edge = Running::start(&mut s3.command("serve --disk 0 --workers 1"));
    for (host, status) in [("shop", 200), ("s", 200), ("other", 404), (".acme", 404)] {
        let mut stream = std::net::TcpStream::connect(&edge.address).unwrap();
        write!(stream, "GET / HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        let answer = std::io::read_to_string(stream).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.0 {status}")), "{host}: {answer}");
    }
    assert_eq!(run(&mut s3.command("sites list")).1.lines().count(), 3);
    assert!(!s3.bucket().heads.iter().any(|head| head.contains("acme")));
}

#[test]
fn a_store_that_ignores_a_condition_is_refused_and_a_sound_one_is_tested_once() {
    let s3 = FakeS3::new();
    for ignored in ["if-match", "if-none-match"] {
        s3.bucket().ignored = ignored;
        let (status, _, errors) = run(&mut s3.command("deploy dist --site shop"));
        assert!(
            status == 1 && errors.to_lowercase().contains(&format!("ignores {ignored}")),
            "{errors}"
        );
        assert!(s3.bucket().objects.is_empty());
    }

    s3.bucket().ignored = "";
    assert_eq!(run(&mut s3.command("deploy dist --site shop")).0, 0);
    s3.bucket().heads.clear();
    s3.project.build("dist", [("index.html", "second")]);
    assert_eq!(run(&mut s3.command("deploy dist --site shop")).0, 0);
    assert!(!s3.bucket().heads.iter().any(|head| head.contains("probes")));
}

#[test]
fn a_409_on_a_first_deploy_is_retried() {
    let s3 = FakeS3::new();
    s3.bucket().conflicts = 2;

    let (_, output, errors) = run(&mut s3.command("deploy dist --site shop"));

    assert!(output.contains("is live"), "{errors}");
    assert!(s3.bucket().objects.contains_key("sites/shop/live.json"));
}

#[test]
fn keys_and_regions_come_from_aws_profiles() {
    let s3 = FakeS3::new();
    let credentials = "\u{feff}[default]\r\naws_access_key_id=DEFAULT\r\naws_secret_access_key=a\r\n\
                       [work] # ours\n  aws_access_key_id = WORK\n  aws_secret_access_key = b=\n\
                       aws_session_token = token==\n";
    let config = "[profile work]\nregion = eu-west-3\ns3 =\n  region = nested\n\
                  [profile sso]\nsso_session = office\n";
    s3.project.build(".aws", [("credentials", credentials), ("config", config)]);
    let signature = |options: &str, variables: &[(&str, &str)]| {
        let (status, _, errors) =
            run(s3.bare_command("sites list", options).envs(variables.to_vec()));
        if status == 0 { s3.bucket().heads.pop().unwrap() } else { errors }
    };
    let keys = [("AWS_ACCESS_KEY_ID", "ENV"), ("AWS_SECRET_ACCESS_KEY", "c")];

    assert!(signature("", &[]).contains("Credential=DEFAULT/"));
    assert!(signature("", &keys).contains("Credential=ENV/"));
    for head in [signature("", &[("AWS_PROFILE", "work")]), signature("&profile=work", &keys)] {
        assert!(head.contains("Credential=WORK/") && head.contains("/eu-west-3/"), "{head}");
        assert_eq!(header(&head, "x-amz-security-token"), Some("token=="));
    }
    assert!(signature("&profile=nope", &[]).contains("does not exist"));
    assert!(signature("&profile=sso", &[]).contains("export-credentials"));
}

#[test]
fn google_credentials_of_an_external_account_are_refused_with_what_works() {
    let s3 = FakeS3::new();
    let home = s3.project.home();
    fs::write(home.join("key.json"), r#"{"type": "external_account", "audience": "a"}"#).unwrap();
    let store = format!("gs://sites?endpoint={}", s3.endpoint);

    let mut command = forestall(home, &["sites", "list", "--store", &store]);
    command.env_clear().env("GOOGLE_APPLICATION_CREDENTIALS", "key.json");
    let (status, _, errors) = run(&mut command);

    assert_eq!(status, 1);
    assert!(errors.contains("\"external_account\" are not supported"), "{errors}");
    assert!(errors.contains("a service account's key file"), "{errors}");
}
