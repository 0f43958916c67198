//! The one way out to machines: directly, or through the site's bastion.

use std::net::IpAddr;
use std::sync::Arc;

use poolwright_model::grants::Grants;
use poolwright_model::site::Bastion;
use poolwright_model::{Failure, Result};
use tokio::net::lookup_host;

use crate::bastion::Tunnel;
use crate::tcp::{CONNECT, Stream, authority, direct};
use crate::waiting::{Transient, within};

/// Clones share one connection to the bastion.
#[derive(Clone)]
pub struct Dialer {
    tunnel: Option<Arc<Tunnel>>,
    grants: Arc<Grants>,
}

impl Dialer {
    pub fn new(bastion: Option<Bastion>, grants: &Grants) -> Self {
        Self {
            tunnel: bastion.map(|bastion| Arc::new(Tunnel::new(bastion))),
            grants: Arc::new(grants.clone()),
        }
    }

    /// Tries once. A host that does not answer gives a transient failure; one that the site does
    /// not grant gives a lasting one, and no packet is sent to it.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Stream> {
        // With nothing to check, the bastion resolves the name: it may be the only one that can.
        if let (Some(tunnel), None) = (&self.tunnel, &self.grants.addresses) {
            return tunnel.open(host, port).await;
        }
        let mut failure = Failure::unreachable(format!("{host} has no address"));
        for address in self.granted_addresses(host, port).await? {
            let address = address.to_string();
            let attempt = match &self.tunnel {
                Some(tunnel) => tunnel.open(&address, port).await,
                None => direct(&address, port).await,
            };
            match attempt {
                Ok(stream) => return Ok(stream),
                Err(latest) => failure = latest,
            }
        }
        Err(failure)
    }

    async fn granted_addresses(&self, host: &str, port: u16) -> Result<Vec<IpAddr>> {
        let doing = format!("looking up {host}");
        let found = within(CONNECT, &doing, lookup_host((host, port))).await?.transient(&doing)?;
        let (granted, refused): (Vec<_>, Vec<_>) =
            found.map(|found| found.ip()).partition(|&ip| self.grants.allows_address(ip));
        match refused.first() {
            Some(address) if granted.is_empty() => {
                Err(Failure::denied(format!("the site does not grant connections to {address}"))
                    .during(format!("connecting to {}", authority(host, port)))
                    .help("the site's `grants.addresses` lists the addresses that may be used"))
            }
            _ => Ok(granted),
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    fn granting(range: &str) -> Dialer {
        let grants = serde_json::from_value(serde_json::json!({ "addresses": [range] })).unwrap();
        Dialer::new(None, &grants)
    }

    #[tokio::test]
    async fn a_name_is_judged_by_the_address_that_it_resolves_to() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();

        for host in ["localhost", "127.0.0.1", "::ffff:127.0.0.1"] {
            let refusal = granting("127.0.0.9-127.0.0.9").dial(host, port).await.err().unwrap();
            assert!(!refusal.transient && refusal.message.contains("does not grant"), "{refusal}");
        }

        let mut stream = granting("127.0.0.1-127.0.0.1").dial("localhost", port).await.unwrap();
        stream.write_u8(7).await.unwrap();
        // The first connection to arrive is the granted one.
        assert_eq!(listener.accept().await.unwrap().0.read_u8().await.unwrap(), 7);
    }

    #[tokio::test]
    async fn a_closed_port_is_worth_another_try() {
        let socket = tokio::net::TcpSocket::new_v4().unwrap();
        socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let port = socket.local_addr().unwrap().port();
        let dialer = Dialer::new(None, &Grants::default());
        let failure = dialer.dial("127.0.0.1", port).await.err().unwrap();
        let refused = format!("connecting to 127.0.0.1:{port}: the connection was refused");
        assert!(failure.transient && failure.message == refused, "{failure}");
        assert!(failure.help.unwrap().contains("nothing listens"));
    }
}
