//! Whole handshakes, in memory and on a fixed day.
#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking, as the test does")]

use std::sync::Arc;
use std::time::Duration;

use forestall_tls::Trust;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, date_time_ymd};
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_supported_type};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::time_provider::TimeProvider;
use rustls::{ClientConnection, Connection, ServerConfig, ServerConnection};

#[test]
fn a_self_signed_certificate_is_trusted_only_if_the_file_holds_that_very_one() {
    let server = Server::self_signed(fields("app", &["app.test"]));
    let namesake = Server::self_signed(fields("app", &["app.test"]));

    assert_eq!(server.meet(&[&namesake, &server], "app.test"), Ok(()));
    assert!(server.meet(&[&namesake], "app.test").is_err());
    assert!(server.meet(&[], "app.test").is_err());
}

#[test]
fn its_name_is_checked() {
    let listed = Server::self_signed(fields("subject.test", &["app.test", "127.0.0.1"]));
    let [subject, wildcard, address] =
        ["App.test", "*.app.test", "127.0.0.1"].map(|name| Server::self_signed(fields(name, &[])));

    for (server, right, wrong) in [
        (&listed, "app.test", "other.test"),
        (&listed, "127.0.0.1", "127.0.0.2"),
        (&listed, "app.test", "subject.test"),
        (&subject, "app.test", "a.app.test"),
        (&wildcard, "a.app.test", "a.b.app.test"),
        (&wildcard, "b.app.test", "app.test"),
        (&address, "127.0.0.1", "127.0.0.2"),
    ] {
        assert_eq!(server.meet(&[server], right), Ok(()), "{right}");
        let refusal = server.meet(&[server], wrong).unwrap_err();
        assert!(refusal.contains("not valid for name"), "{wrong}: {refusal}");
    }
}

#[test]
fn its_dates_are_checked() {
    for (from, to, reason) in [(2020, 2029, "expired"), (2031, 2040, "not valid yet")] {
        let mut fields = fields("app", &["app.test"]);
        fields.not_before = date_time_ymd(from, 1, 1);
        fields.not_after = date_time_ymd(to, 1, 1);
        let server = Server::self_signed(fields);

        let refusal = server.meet(&[&server], "app.test").unwrap_err();

        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_server_that_shows_it_must_have_its_key() {
    let server = Server::self_signed(fields("app", &["app.test"]));
    let copy = Server { certificate: server.certificate.clone(), key: new_key().into() };

    let refusal = copy.meet(&[&server], "app.test").unwrap_err();

    assert!(refusal.contains("BadSignature"), "{refusal}");
}

#[test]
fn it_may_be_of_version_1() {
    let pem = include_bytes!("fixtures/version-1.pem");
    let certificate = CertificateDer::from_pem_slice(pem).unwrap();
    let server = Server { certificate, key: PrivateKeyDer::from_pem_slice(pem).unwrap() };

    assert_eq!(server.meet(&[&server], "app.test"), Ok(()));
    assert!(server.meet(&[&server], "other.test").is_err());
}

#[test]
fn what_an_authority_issued_is_held_to_the_usual_rules_unless_it_is_named_itself() {
    let key = new_key();
    let certificate = fields("authority", &[]).self_signed(&key).unwrap().into();
    let authority = Server { certificate, key: new_key().into() };
    let issuer = Issuer::new(fields("authority", &[]), key);
    let issue = |names| {
        let mut fields = fields("app.test", names);
        fields.is_ca = IsCa::NoCa;
        let key = new_key();
        Server { certificate: fields.signed_by(&key, &issuer).unwrap().into(), key: key.into() }
    };
    let usual = issue(&["app.test"]);
    let subject_only = issue(&[]);

    assert_eq!(usual.meet(&[&authority], "app.test"), Ok(()));
    assert!(usual.meet(&[&authority], "other.test").is_err());
    assert!(subject_only.meet(&[&authority], "app.test").is_err());
    assert_eq!(subject_only.meet(&[&subject_only], "app.test"), Ok(()));
}

/// Marked as an authority, as `openssl req -x509` does it.
fn fields(subject: &str, names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(|&name| name.to_owned()).collect();
    let mut fields = CertificateParams::new(names).unwrap();
    fields.distinguished_name.push(DnType::CommonName, subject);
    fields.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    fields
}

fn new_key() -> KeyPair {
    KeyPair::generate().unwrap()
}

struct Server {
    certificate: CertificateDer<'static>,
    key: PrivateKeyDer<'static>,
}

impl Server {
    fn self_signed(fields: CertificateParams) -> Server {
        let key = new_key();
        Server { certificate: fields.self_signed(&key).unwrap().into(), key: key.into() }
    }

    /// What a client with this CA file makes of it. TLS 1.2 and 1.3 must agree.
    fn meet(&self, ca: &[&Server], name: &str) -> Result<(), String> {
        let ca: Vec<_> = ca.iter().map(|it| it.certificate.clone()).collect();
        let mut client = Trust::new(Some(ca)).into_builder().with_no_client_auth();
        client.time_provider = Arc::new(March2030);
        let client = Arc::new(client);
        let [old, new] = [&rustls::version::TLS12, &rustls::version::TLS13].map(|version| {
            let key = any_supported_type(&self.key).unwrap();
            let shown = CertifiedKey::new(vec![self.certificate.clone()], key);
            let server = ServerConfig::builder_with_provider(default_provider().into())
                .with_protocol_versions(&[version])
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(SingleCertAndKey::from(shown)));
            let name = name.to_owned().try_into().unwrap();
            let mut client = ClientConnection::new(Arc::clone(&client), name).unwrap().into();
            let mut server = ServerConnection::new(Arc::new(server)).unwrap().into();
            for _ in 0..2 {
                deliver(&mut client, &mut server)?;
                deliver(&mut server, &mut client)?;
            }
            assert!(!client.is_handshaking());
            Ok(())
        });
        assert_eq!(old, new);
        new
    }
}

fn deliver(from: &mut Connection, to: &mut Connection) -> Result<(), String> {
    let mut bytes = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut bytes).unwrap();
    }
    let mut rest = bytes.as_slice();
    while !rest.is_empty() {
        to.read_tls(&mut rest).unwrap();
        to.process_new_packets().map_err(|error| error.to_string())?;
    }
    Ok(())
}

#[derive(Debug)]
struct March2030;

impl TimeProvider for March2030 {
    fn current_time(&self) -> Option<UnixTime> {
        Some(UnixTime::since_unix_epoch(Duration::from_secs(1_900_000_000)))
    }
}
