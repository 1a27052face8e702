//! What must hold for any bytes that a connection starts with.

use std::net::{IpAddr, Ipv4Addr, Shutdown, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use super::proxy_protocol::read_header;
use crate::context::Peer;

/// A PROXY header that is accepted takes no byte of what follows it.
pub async fn proxy_header(listener: &TcpListener, bytes: &[u8]) {
    let accounting = async {
        let mut balancer = TcpStream::connect(listener.local_addr()?).await?;
        let (mut stream, _) = listener.accept().await?;
        // A reset leaves no port waiting.
        socket2::SockRef::from(&stream).set_linger(Some(Duration::ZERO))?;
        balancer.write_all(bytes).await?;
        socket2::SockRef::from(&balancer).shutdown(Shutdown::Write)?;
        let peer = Peer { address: Ipv4Addr::LOCALHOST.into(), is_secure: false };
        let (named, mut rest) = (read_header(&mut stream, peer).await, Vec::new());
        stream.read_to_end(&mut rest).await?;
        std::io::Result::Ok((named, rest))
    };
    let (Ok(named), rest) = accounting.await.expect("loopback works") else { return };
    let length = match bytes {
        [b'P', ..] => bytes.iter().position(|&byte| byte == b'\n').map(|end| end + 1),
        _ => Some(16 + usize::from(u16::from_be_bytes([bytes[14], bytes[15]]))),
    };
    assert_eq!(length.map(|length| &bytes[length..]), Some(&rest[..]));
    assert_eq!(named.address, named.address.to_canonical());
}

/// One client has one address, however a proxy spells it.
pub fn forwarded_address(text: &str) {
    let read = Peer::parse_address(text.as_bytes());
    let plainly = text.parse().or(text.parse().map(|it: SocketAddr| it.ip()));
    assert!(plainly.ok().is_none_or(|address: IpAddr| read == Some(address.to_canonical())));
    assert!(read.is_none_or(|address| address == address.to_canonical()));
}
