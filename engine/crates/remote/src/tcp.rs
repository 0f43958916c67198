//! A direct TCP connection, and what its failure is likely to mean.

use std::io::ErrorKind;
use std::time::Duration;

use poolwright_model::{Failure, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::waiting::Transient;

pub(crate) const CONNECT: Duration = Duration::from_secs(10);

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

pub type Stream = Box<dyn Duplex>;

pub(crate) async fn direct(host: &str, port: u16) -> Result<Stream> {
    let doing = format!("connecting to {}", authority(host, port));
    let stream = match tokio::time::timeout(CONNECT, TcpStream::connect((host, port))).await {
        Ok(Ok(stream)) => stream,
        Ok(Err(error)) => match unanswered(error.kind()) {
            Some(failure) => return Err(failure.during(doing)),
            None => return Err(error).transient(doing),
        },
        Err(_) => return Err(timed_out().during(doing)),
    };
    stream.set_nodelay(true).transient(&doing)?;
    Ok(Box::new(stream))
}

/// What was seen, with its likely cause.
fn unanswered(kind: ErrorKind) -> Option<Failure> {
    let (seen, cause) = match kind {
        ErrorKind::TimedOut => return Some(timed_out()),
        ErrorKind::HostUnreachable => (
            "no route to the host",
            "nothing on the network has this address: the machine is off or did not boot, its \
             image did not take the address, or it is on another bridge or VLAN",
        ),
        ErrorKind::NetworkUnreachable => (
            "no route to the network",
            "this computer cannot reach the machines' network: connect a VPN, or name a `bastion` \
             in the site file",
        ),
        ErrorKind::ConnectionRefused => (
            "the connection was refused",
            "the address answers, but nothing listens on the port: the service has not started, \
             the image lacks it, or another device has the address",
        ),
        _ => return None,
    };
    Some(Failure::unreachable(seen).help(cause))
}

pub(crate) fn timed_out() -> Failure {
    Failure::unreachable("the connection timed out").help(
        "packets are lost: the machine is off, a firewall or `admin-access` keeps this computer \
         out, or the network's `gateway`, bridge or VLAN is wrong",
    )
}

/// `HOST:PORT`, with brackets around an IPv6 address.
pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_silence_has_its_own_cause() {
        for (kind, seen, cause) in [
            (ErrorKind::HostUnreachable, "no route to the host", "another bridge or VLAN"),
            (ErrorKind::NetworkUnreachable, "no route to the network", "`bastion`"),
            (ErrorKind::TimedOut, "the connection timed out", "a firewall"),
        ] {
            let failure = unanswered(kind).unwrap();
            assert_eq!((&*failure.message, failure.transient), (seen, true));
            assert!(failure.help.unwrap().contains(cause), "{seen}");
        }
    }
}
