//! The same four requests give the same findings in every format.

use crate::support::{Analyzed, Folder, analyze, get};

/// Seconds past 09:30 UTC on 12 May 2024, method, path, query, status and size.
type Row = (u32, &'static str, &'static str, &'static str, u16, u64);

const ROWS: [Row; 4] = [
    (10, "GET", "/a", "x=1&y=%20", 200, 1500),
    (11, "GET", "/b", "", 404, 0),
    (12, "POST", "/b", "", 404, 20),
    (42, "GET", "/a", "x=1&y=%20", 200, 1500),
];

/// Writes each row by a pattern with `<names>`.
fn log(header: &str, pattern: &str) -> String {
    let line = |(second, method, path, query, status, bytes): Row| {
        let target = if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") };
        [
            ("<clf>", format!("12/May/2024:11:30:{second} +0200")),
            ("<iso>", format!("2024-05-12T09:30:{second}Z")),
            ("<clock>", format!("09:30:{second}")),
            ("<unix>", (1_715_506_200 + second).to_string()),
            ("<method>", method.to_owned()),
            ("<escaped>", target.replace('&', "\\u0026").replace('/', "\\/")),
            ("<target>", target),
            ("<path>", path.to_owned()),
            ("<query>", if query.is_empty() { "-" } else { query }.to_owned()),
            ("<status>", status.to_string()),
            ("<bytes>", bytes.to_string()),
        ]
        .iter()
        .fold(format!("{pattern}\n"), |line, (name, value)| line.replace(name, value))
    };
    header.to_owned() + &ROWS.map(line).concat()
}

const COMMON: &str = r#"192.0.2.1 - - [<clf>] "<method> <target> HTTP/1.1" <status> <bytes>"#;

/// Whether the log names the host decides only how URLs are spelled.
#[track_caller]
fn reads(host: &str, log_text: impl AsRef<[u8]>, options: &[&str]) {
    let expected = analyze(log("", &format!("{host} {COMMON}")), &[]).findings();
    assert_eq!(expected["path_filter"]["most_asked"][0]["path"], format!("{host}/b"));
    assert_eq!(expected["period"]["start"], "2024-05-12T09:30:10Z");
    let ran = analyze(log_text, options);
    assert_eq!(ran.findings(), expected);
    assert_eq!(ran.stderr, "");
}

#[test]
fn common_and_combined_with_fields_around_them() {
    let request = r#""<method> <target> HTTP/2.0" <status> <bytes>"#;
    for pattern in [
        format!(r#"{COMMON} "-" "curl/8" "198.51.100.7" rt=0.004"#),
        format!("May 12 09:30:00 web1 nginx[812]: {COMMON}"),
        format!("2024-05-12T09:30:00.1Z {COMMON}"),
        format!("198.51.100.7, {COMMON}"),
        format!("2001:db8::a - jo bloggs [<iso>] [route] \"TLSv1.3\" {request}"),
        r#"192.0.2.1 - - [<clf>] "<method> <target>" <status> <bytes> "-" "cut of"#.to_owned(),
    ] {
        reads("", log("", &pattern), &[]);
    }
    reads("shop.test:8443", log("", &format!("Shop.Test:8443 {COMMON}")), &[]);
}

#[test]
fn w3c_from_cloudfront_and_iis() {
    let header = "#Version: 1.0\n#Fields: date time sc-bytes cs-method cs(Host) cs-uri-stem \
                  sc-status cs(User-Agent) cs-uri-query x-host-header cs-bytes\n";
    let row = "2024-05-12\t<clock>\t<bytes>\t<method>\td1.cdn.test\t<path>\t<status>\t\"a b\t<query>\tshop.test\t7";
    reads("shop.test", log(header, row), &[]);
    let header =
        "#Fields: date time cs-method cs-uri-stem cs-uri-query sc-status sc-substatus sc-bytes\n";
    reads("", log(header, "2024-05-12 <clock> <method> <path> <query> <status> 0 <bytes>"), &[]);
}

#[test]
fn w3c_columns_may_change_anywhere_in_a_long_file() {
    let block = |number| match number % 2 {
        0 => {
            "#Fields: cs-uri-stem sc-status sc-bytes\n".to_owned() + &"/a 200 404\n".repeat(30_000)
        }
        _ => {
            "#Fields: sc-bytes sc-status cs-uri-stem\n".to_owned() + &"200 404 /b\n".repeat(30_000)
        }
    };
    let ran = analyze((0..4).map(block).collect::<String>(), &[]);
    assert_eq!(ran.counts(["lines", "malformed", "unique", "not_found"]), [120_004, 0, 2, 60_000]);
}

#[test]
fn json_from_caddy_cloudflare_fastly_and_forestall() {
    for pattern in [
        r#"{"ts":<unix>.0,"request":{"method":"<method>","host":"shop.test","uri":"<escaped>","headers":{"Host":["}"]}},"bytes_read":9,"size":<bytes>,"status":<status>}"#,
        r#"{"ClientRequestHost":"shop.test","ClientRequestMethod":"<method>","ClientRequestPath":"<path>","ClientRequestURI":"<target>","EdgeStartTimestamp":<unix>000000000,"CacheResponseStatus":0,"EdgeResponseBytes":<bytes>,"EdgeResponseStatus":<status>}"#,
        r#"<134>cache-a1 logs[7]: {"timestamp":"2024-05-12 <clock>","request":"<method>","request_host":"shop.test","request_path":"<path>","request_query":"<query>","request_bytes":9,"response_status":"<status>","response_bytes":<bytes>}"#,
        r#"{"time":"<iso>","client":"192.0.2.1","protocol":"HTTP/1.1","status":<status>,"bytes":<bytes>,"duration_ms":0.1,"method":"<method>","host":"shop.test","target":"<target>","referer":null}"#,
        r#"{ "time_local" : "<clf>", "agent": "a\x22\"b", "request": "<method> http://shop.test<target> HTTP/1.1", "status": <status>, "body_bytes_sent": <bytes>, "referer": "cut of"#,
    ] {
        reads("shop.test", log("", pattern), &[]);
    }
}

#[test]
fn haproxy_and_squid() {
    let haproxy = r#"May 12 09:30:00 lb haproxy[7]: 192.0.2.1:5000 [12/May/2024:<clock>.000] in~ app/one 0/0/-1/2/+3 <status> +<bytes> - - ---- 2/1/0/0/0 0/0 {curl/8 (a b)} "<method> <target> HTTP/1.1""#;
    reads("", log("", haproxy), &[]);
    let squid = "<unix>.000    52 192.0.2.1 TCP_MISS/<status> <bytes> <method> http://shop.test<target> - DIRECT/192.0.2.9 text/html";
    reads("shop.test", log("", squid), &[]);
}

#[test]
fn tables_with_common_names_need_no_mapping() {
    for (header, row) in [
        ("time,method,url,status,bytes\n", "<iso>,<method>,<target>,<status>,<bytes>"),
        ("Bytes; Status; URI; Method; Time\n", "<bytes>.0; <status>; <target>; <method>; <unix>"),
        (
            "agent,request,status,size,date\n",
            r#""a, ""b""","<method> <target> HTTP/1.1",<status>,<bytes>,<iso>,,"#,
        ),
        (
            "host\tlogname\ttime\tmethod\tpath\tresponse\tbytes\treferer\tuseragent\n",
            "client.test\t-\t<unix>\t<method>\t<target>\t<status>\t<bytes>\t\t\t\t",
        ),
    ] {
        reads("", log(header, row), &[]);
    }
}

#[test]
fn field_maps_unusual_names() {
    let fields = ["--field", "url=resource,status=rc", "--field=bytes=len", "--field=time=at"];
    let table =
        log("at,method,path,resource,rc,len\n", "<iso>,<method>,/x,<target>,<status>,<bytes>");
    reads("", &table, &fields);
    let json =
        r#"{"at":<unix>,"verb":"<method>","a":{"b":"<target>"},"rc":<status>,"len":<bytes>}"#;
    reads("", log("", json), &["--field=url=a.b,status=rc,bytes=len,time=at"]);
    analyze(&table, &["--field=url=resorce"]).fails(1).says(r#"nothing is named "resorce""#);
    analyze(&table, &["--field=colour=rc"]).fails(2).says("FIELD is one of time, date, method");
    analyze(&table, &[]).exits(0).says("no status was found").says("--field bytes=NAME");
}

#[test]
fn log_format_takes_a_string_or_a_whole_directive() {
    let format = "$status|$time_iso8601|$request_method|$host$uri$is_args$args|${body_bytes_sent}b";
    let lines = log("", "<status>|<iso>|<method>|shop.test<target>|<bytes>b");
    reads("shop.test", &lines, &["--log-format", format]);
    let directive = r#"log_format main '$upstream_addr $time_local "$http_user_agent" '
        '$request\t$status $bytes_sent $request_time';"#;
    let row =
        "192.0.2.8:80, 192.0.2.9:80 <clf> \"a\\\" b\" <method> <target> HTTP/1.1\t<status> <bytes>";
    reads("", log("", row), &["--log-format", directive]);

    analyze(&lines, &["--log-format", "$status $request"]).fails(1).says("no line matches");
    analyze(&lines, &["--log-format", "$status$bytes_sent"])
        .fails(2)
        .says("nothing stands between");
    analyze(&lines, &["--log-format", "%h %r"]).fails(2).says("nginx log_format string");
}

#[test]
fn log_format_takes_an_edges_format() {
    let format = "{cache_detail} {time_local} {method} {hostname}{path}{query} {status} {bytes}";
    let row = "forestall; hit; detail=memory <clf> <method> shop.test<target> <status> <bytes>";
    reads("shop.test", log("", row), &["--log-format", format]);
    let format = r#"{"t":{time_iso8601},"m":"{method}","s":{status},"b":{bytes},"u":{target}}"#;
    let row = r#"{"t":"<iso>","m":"<method>","s":<status>,"b":<bytes>,"u":"<target>"}"#;
    reads("", log("", row), &["--log-format", format]);
}

#[test]
fn a_trace_reads_the_same_as_text_and_as_oracle_general() {
    // Enough records to straddle chunks. The first time starts with a UTF-16 byte-order mark.
    let requests = || (0..30_000u32).map(|at| (0xfeff + at, u64::from(at % 20_000), at % 20_000));
    let text: String = requests().map(|(time, id, size)| format!("{time} {id} {size}\n")).collect();
    let record = |(time, id, size): (u32, u64, u32)| {
        [&time.to_le_bytes()[..], &id.to_le_bytes(), &size.to_le_bytes(), &[0xff; 8]].concat()
    };
    let binary: Vec<u8> = requests().flat_map(record).collect();
    let ran = analyze(&binary, &[]);
    assert_eq!(ran.counts(["requests", "unique", "one_hit"]), [30_000, 20_000, 10_000]);
    assert_eq!(ran.findings(), analyze(&text, &[]).findings());
    let csv = "time,id,size\n".to_owned() + &text.replace(' ', ",");
    assert_eq!(ran.findings(), analyze(csv, &[]).findings());
    analyze(&binary[..100], &[]).exits(0).says("line 5: (a record that is cut short)");
}

#[test]
fn files_as_people_save_them() {
    let text = log("time,method,url,status,bytes\n", "<iso>,<method>,<target>,<status>,<bytes>");
    let marked = format!("\u{feff}{text}");
    reads("", &marked, &[]);
    reads("", forestall_testing::utf16le(&marked), &[]);
    reads("", marked.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>(), &[]);
    for line_end in ["\r\n", "\r", "\n\n", " \n"] {
        reads("", text.replace('\n', line_end), &[]);
    }
    reads("", text.trim_end(), &[]);
    reads("", "\0".repeat(3 << 20) + &log("", COMMON), &[]);
}

#[test]
fn hosts_part_urls_unless_ignored() {
    let lines = ["a.test", "A.test", "b.test"].map(|host| format!("{host} {}", get("/", 200, 1)));
    assert_eq!(analyze(lines.concat(), &[]).counts(["unique", "one_hit"]), [2, 1]);
    assert_eq!(analyze(lines.concat(), &["--ignore-host"]).counts(["unique", "one_hit"]), [1, 0]);

    let rows: String = (0..99).map(|client| format!("192.0.2.{client},/,200,1\n")).collect();
    analyze("host,url,status,bytes\n".to_owned() + &rows, &[]).exits(0).says("pass --ignore-host");
}

#[test]
fn exclude_leaves_paths_out() {
    let targets =
        ["/health", "/health/db?x=1", "/healthy", "/api", "/api/a/b.php", "/c.php", "/?q=.php"];
    let folder = Folder::new();
    folder.write("log", targets.map(|target| get(target, 200, 1)).concat());
    for (pattern, excluded) in
        [("/health", 2), ("/api/*", 2), ("*.php", 2), ("/**/*.php", 2), ("/h*y", 1)]
    {
        let ran = folder.analyze(&["log", "--json", "--exclude", pattern]);
        let left = 7 - excluded;
        assert_eq!(
            ran.counts(["excluded", "requests", "unique"]),
            [excluded, left, left],
            "{pattern}"
        );
    }
    folder.analyze(&["log", "--exclude", "health"]).fails(2).says("start with / or *");
}
