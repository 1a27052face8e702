//! `access_log`, `log_format` and `$request_id`.

use forestall_import::{NoteKind, import_nginx_text};

use crate::{import_server, noted};

#[test]
fn formats_and_each_servers_log_are_carried_over() {
    let import = import_nginx_text(
        r#"log_format main '$remote_addr [$time_local] "$request" $status '
                           '$request_id $upstream_response_time $http_x_api_version $pipe';
           log_format js escape=json '{"url":"$request_uri","n":$status,"c":$connection}';
           access_log /dev/stdout main;
           server { listen 81; }
           server { listen 82; access_log /dev/stdout js; }
           server { listen 83; access_log /dev/stdout; }
           server { listen 84; access_log off; }"#,
    )
    .expect("it is valid");

    let logs = import.configuration.lines().filter(|it| it.starts_with(['l', 'f']));
    let logs: Vec<_> = logs.filter(|line| !line.starts_with("listen")).collect();
    let expected = [
        "format = '{client} [{time_local}] \"{method} {target} {protocol}\" {status} \
         {request_id} {upstream_time} {header.x-api-version} -'",
        r#"log = { access = "-", format = '{"url":"{target}","n":{status},"c":null}' }"#,
        r#"log = { access = "-", format = "combined" }"#,
        r#"log = "off""#,
    ];
    assert_eq!(logs, expected);
    assert_eq!(noted(&import, NoteKind::Differs), [(1, "log_format"), (3, "log_format")]);
}

#[test]
fn the_request_id_goes_into_headers() {
    let import = import_server(
        "location / { proxy_pass http://127.0.0.1:3000;
           proxy_set_header X-Trace $request_id; add_header X-Id $request_id always; }",
    );

    assert_eq!(import.configuration.matches("\"{request_id}\"").count(), 2);
    assert_eq!(noted(&import, NoteKind::LeftOut), []);
}
