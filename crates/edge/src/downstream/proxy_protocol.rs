//! The PROXY protocol's header, in version 1 or 2, by which a load balancer names its client.

use std::io;
use std::net::IpAddr;

use ppp::{v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::context::Peer;
use crate::edge::Edge;
use crate::metrics::Limit;
use crate::throttle::Throttle;

const V1_BYTES_MAX: usize = 107;
const V2_FIXED_BYTES: usize = 16;
/// Version 2 and the command `LOCAL`, in the byte after the signature.
const V2_LOCAL: u8 = 0x20;
/// In the first byte of an SSL field: the client used TLS.
const CLIENT_SSL: u8 = 1;

/// Reads the header, and returns the stream and the client that it names. `None` after an error.
pub(super) async fn accept(
    edge: &Edge,
    stream: std::net::TcpStream,
    peer: Peer,
) -> Option<(std::net::TcpStream, Peer)> {
    let mut stream = TcpStream::from_std(stream).ok()?;
    let client = read_header(&mut stream, peer).await;
    let client = client.inspect_err(|why| report_failure(edge, peer, why)).ok()?;
    Some((stream.into_std().ok()?, client))
}

/// Reads the header and not a byte more. A balancer that speaks for itself stays the `peer`.
pub(super) async fn read_header(stream: &mut TcpStream, peer: Peer) -> io::Result<Peer> {
    let mut header = Vec::new();
    read_more(stream, &mut header, b"PROXY".len()).await?;
    let (address, is_secure) = if header == b"PROXY" {
        read_v1(stream, header).await?
    } else if v2::PROTOCOL_PREFIX.starts_with(&header) {
        read_v2(stream, header).await?
    } else {
        return Err(invalid("it sent none"));
    };
    let address = address.map_or(peer.address, |address| address.to_canonical());
    Ok(Peer { address, is_secure: peer.is_secure || is_secure })
}

/// A balancer's health check connects and leaves, which is no fault.
fn report_failure(edge: &Edge, peer: Peer, why: &io::Error) {
    static LOG: Throttle = Throttle::new();
    if why.kind() == io::ErrorKind::InvalidData {
        edge.limit_counts.count(Limit::Framing);
        if LOG.allows() {
            tracing::warn!(
                "{} must begin with a PROXY header, but {why}; turn that on there, or \
                 `proxy_protocol` off here",
                peer.address
            );
        }
    }
}

async fn read_v1(stream: &mut TcpStream, mut line: Vec<u8>) -> io::Result<(Option<IpAddr>, bool)> {
    while !line.ends_with(b"\n") && line.len() < V1_BYTES_MAX {
        let mut ahead = [0; V1_BYTES_MAX];
        let count = stream.peek(&mut ahead[line.len()..]).await?;
        let end = ahead[line.len()..][..count].iter().position(|&byte| byte == b'\n');
        read_more(stream, &mut line, end.map_or(count.max(1), |end| end + 1)).await?;
    }
    let address = match v1::Header::try_from(&line[..]).map_err(invalid)?.addresses {
        v1::Addresses::Tcp4(ends) => Some(ends.source_address.into()),
        v1::Addresses::Tcp6(ends) => Some(ends.source_address.into()),
        v1::Addresses::Unknown => None,
    };
    Ok((address, false))
}

async fn read_v2(stream: &mut TcpStream, mut bytes: Vec<u8>) -> io::Result<(Option<IpAddr>, bool)> {
    let lacking = V2_FIXED_BYTES - bytes.len();
    read_more(stream, &mut bytes, lacking).await?;
    let rest = u16::from_be_bytes([bytes[14], bytes[15]]);
    read_more(stream, &mut bytes, rest.into()).await?;
    // The rest of a `LOCAL` header is to be ignored, even a family without its addresses.
    if bytes.strip_prefix(v2::PROTOCOL_PREFIX).is_some_and(|rest| rest[0] == V2_LOCAL) {
        return Ok((None, false));
    }
    let header = v2::Header::try_from(&bytes[..]).map_err(invalid)?;
    let address = match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(ends)) => ends.source_address.into(),
        (v2::Command::Proxy, v2::Addresses::IPv6(ends)) => ends.source_address.into(),
        _ => return Ok((None, false)),
    };
    let is_secure = header.tlvs().map_while(Result::ok).any(|field| {
        field.kind == v2::Type::SSL as u8
            && field.value.first().is_some_and(|flags| flags & CLIENT_SSL != 0)
    });
    Ok((Some(address), is_secure))
}

async fn read_more(stream: &mut TcpStream, bytes: &mut Vec<u8>, count: usize) -> io::Result<()> {
    let start = bytes.len();
    bytes.resize(start + count, 0);
    stream.read_exact(&mut bytes[start..]).await.map(drop)
}

fn invalid(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why.to_string())
}
