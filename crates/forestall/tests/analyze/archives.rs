//! Compression, archives, folders and pipes.

use std::io::Read;

use flate2::{Compression, Crc};

use crate::support::{Analyzed, Folder, analyze, numbered};

type Compress = fn(&[u8]) -> Vec<u8>;

const COMPRESSIONS: [(&str, Compress); 4] = [
    ("gzip", |text| all(flate2::read::GzEncoder::new(text, Compression::fast()))),
    ("zstd", |text| zstd::encode_all(text, 1).unwrap()),
    ("xz", |text| all(liblzma::read::XzEncoder::new(text, 0))),
    ("bzip2", |text| all(bzip2::read::BzEncoder::new(text, bzip2::Compression::fast()))),
];

fn all(mut reader: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Where a zip writer puts a member's sizes.
#[derive(Clone, Copy, PartialEq)]
enum Sizes {
    Header,
    Zip64Header,
    After,
    Zip64After,
}

/// Text is deflated, and anything else stored. Only the start of the directory is written.
fn zip(members: &[(&str, &[u8])], sizes: Sizes) -> Vec<u8> {
    let mut archive = Vec::new();
    for &(name, bytes) in members {
        let deflate = || all(flate2::read::DeflateEncoder::new(bytes, Compression::fast()));
        let (method, data) = if bytes.is_ascii() { (8, deflate()) } else { (0, bytes.to_vec()) };
        let mut crc = Crc::new();
        crc.update(bytes);
        let crc = crc.sum().into();
        let compressed = data.len() as u64;
        let plain = bytes.len() as u64;
        let (flags, known, extra) = match sizes {
            Sizes::Header => (0, [crc, compressed, plain], vec![]),
            Sizes::Zip64Header => {
                (0, [crc, !0, !0], vec![(1, 2), (16, 2), (plain, 8), (compressed, 8)])
            }
            Sizes::After | Sizes::Zip64After => (8, [0; 3], vec![]),
        };
        let extra = numbers(&extra);
        archive.extend(b"PK\x03\x04");
        archive.extend(numbers(&[(20, 2), (flags, 2), (method, 2), (0, 4)]));
        archive.extend(numbers(&known.map(|number| (number, 4))));
        archive.extend(numbers(&[(name.len() as u64, 2), (extra.len() as u64, 2)]));
        archive.extend([name.as_bytes(), &extra, &data].concat());
        if flags != 0 {
            let width = if sizes == Sizes::After { 4 } else { 8 };
            archive.extend(b"PK\x07\x08");
            archive.extend(numbers(&[(crc, 4), (compressed, width), (plain, width)]));
        }
    }
    archive.extend([&b"PK\x01\x02"[..], &[0; 42]].concat());
    archive
}

fn numbers(numbers: &[(u64, usize)]) -> Vec<u8> {
    numbers.iter().flat_map(|&(number, width)| number.to_le_bytes()[..width].to_vec()).collect()
}

#[test]
fn every_compression_is_read_from_a_file_or_a_pipe_and_when_joined() {
    let expected = analyze(numbered(0..200), &[]).json();
    for (name, compress) in COMPRESSIONS {
        let joined = [0..100, 100..200].map(|part| compress(numbered(part).as_bytes())).concat();
        assert_eq!(analyze(&joined, &[]).json(), expected, "{name}");
        assert_eq!(Folder::new().pipe(&joined, &["-", "--json"]).json(), expected, "{name}");
    }
}

#[test]
fn a_zip_archive_gives_all_its_logs_however_it_was_written() {
    let expected = analyze(numbered(0..200), &[]).findings();
    let first = numbered(0..100);
    let second = COMPRESSIONS[0].1(numbered(100..200).as_bytes());
    let members =
        [("d/", &b""[..]), ("d/1", first.as_bytes()), ("__MACOSX/._1", b"x"), ("2.gz", &second)];
    for sizes in [Sizes::Header, Sizes::Zip64Header, Sizes::After, Sizes::Zip64After] {
        let archive = zip(&members, sizes);
        assert_eq!(analyze(&archive, &[]).findings(), expected);
        assert_eq!(Folder::new().pipe(&archive, &["-", "--json"]).findings(), expected);
    }
}

#[test]
fn a_cut_off_archive_gives_what_it_held_and_a_warning() {
    let text = numbered(0..10_000);
    let zips: [(&str, Compress); 2] = [
        ("zip", |text| zip(&[("log", text)], Sizes::Header)),
        ("zip", |text| zip(&[("log", text)], Sizes::After)),
    ];
    for (name, compress) in COMPRESSIONS.into_iter().chain(zips) {
        let whole = compress(text.as_bytes());
        let ran = analyze(&whole[..whole.len() / 2], &[]);
        let [requests, unique] =
            ran.says(&format!("its {name} data is cut short")).counts(["requests", "unique"]);
        assert!((3_500..5_500).contains(&requests) && unique == requests, "{name}: {requests}");
        assert!(ran.json()["warnings"][0].as_str().unwrap().contains("cut short"));
        analyze(&whole[..12], &[]).exits(0).says("cut short");
    }
}

#[test]
fn a_zip_member_that_is_damaged_or_encrypted_is_reported() {
    let mut archive = zip(&[("a.log", numbered(0..9).as_bytes())], Sizes::Header);
    archive[14] ^= 1;
    analyze(&archive, &[]).exits(0).says("log/a.log: its zip data").says("checksum");
    archive[6] |= 1;
    analyze(&archive, &[]).fails(1).says("encrypted; unpack it first");
}

#[test]
fn a_folder_gives_each_log_below_it_once() {
    let folder = Folder::new();
    folder.write("logs/web1/access.log", numbered(0..10)).write("logs/web1/access.log.1", "");
    folder.write("logs/web2/access.log.2.gz", COMPRESSIONS[0].1(numbered(5..20).as_bytes()));
    folder.write("logs/web2/error.log", "2024/05/12 09:30:00 [error] 7#7: no such file\n");
    folder.write("logs/README.md", "| path | note |\nThe logs of May.\n");
    folder.write("logs/.hidden", numbered(50..60));
    std::os::unix::fs::symlink("..", folder.path("logs/web1/loop")).unwrap();

    let ran = folder.analyze(&["logs", "logs/web1/access.log", "--json"]);
    assert_eq!(ran.counts(["files", "requests", "unique", "one_hit"]), [3, 25, 20, 15]);
    ran.says("skipped logs/web2/error.log: no line is in a known format");
    ran.says("logs/web1/access.log was reached twice");
}
