//! An HTTP proxy on loopback, through which a test watches the engine's calls or loses replies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use serde_json::Value;

use crate::support::{Project, eventually};

pub struct Call {
    pub method: String,
    pub url: String,
    pub body: Vec<u8>,
}

impl Call {
    pub fn is_mutating(&self) -> bool {
        self.method != "GET" && !self.url.ends_with("/auth/tokens")
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

/// Is told of each call once the cloud has answered, and says whether the engine gets the reply.
type Judge = dyn Fn(&Call) -> bool + Send + Sync;

pub struct Proxy {
    address: std::net::SocketAddr,
    open: Arc<AtomicUsize>,
    closed: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(
        project: &mut Project,
        judge: impl Fn(&Call) -> bool + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        project.env("HTTP_PROXY", format!("http://{address}"));
        project.env("NO_PROXY", "");
        project.env("no_proxy", "");
        let proxy = Self { address, open: Arc::default(), closed: Arc::default() };
        let (open, closed) = (proxy.open.clone(), proxy.closed.clone());
        let judge: Arc<Judge> = Arc::new(judge);
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !closed.load(Ordering::SeqCst)) {
                let (open, judge) = (open.clone(), judge.clone());
                open.fetch_add(1, Ordering::SeqCst);
                thread::spawn(move || {
                    // The engine may have been killed in the middle of a call.
                    client.and_then(|client| relay(client, &*judge)).ok();
                    open.fetch_sub(1, Ordering::SeqCst);
                });
            }
        });
        proxy
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Waits until the cloud has answered every call that reached it.
    pub fn drain(&self) {
        eventually("the calls under way", 120, || self.open.load(Ordering::SeqCst) == 0);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.closed.store(true, Ordering::SeqCst);
        TcpStream::connect(self.address).ok();
    }
}

/// One call for each connection, so that the end of a reply is the end of the stream.
fn relay(mut client: TcpStream, judge: &Judge) -> io::Result<()> {
    let mut reader = BufReader::new(&client);
    let lines = reader.by_ref().lines().map_while(Result::ok);
    let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
    let mut words = head.first().map_or("", String::as_str).split(' ');
    let (method, url) = (words.next().unwrap_or_default(), words.next().unwrap_or_default());
    // The second is a name with a region in it.
    let target = ["http://127.0.0.1:", "http://regiontwo.test:"]
        .iter()
        .find_map(|host| url.strip_prefix(host));
    let target = target.and_then(|rest| rest.split_once('/'));
    let (port, path) = target.ok_or_else(|| io::Error::other("only the lab is served"))?;
    let length = head
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("content-length: ")?.parse().ok());
    let mut body = vec![0; length.unwrap_or(0)];
    reader.read_exact(&mut body)?;

    let mut cloud = TcpStream::connect(format!("127.0.0.1:{port}"))?;
    let headers = head[1..].iter().filter(|line| !line.starts_with("Connection:"));
    let headers = Vec::from_iter(headers.map(String::as_str)).join("\r\n");
    let head = format!("{method} /{path} HTTP/1.1\r\n{headers}\r\nconnection: close\r\n\r\n");
    cloud.write_all(&[head.as_bytes(), &body].concat())?;
    let mut reply = Vec::new();
    cloud.read_to_end(&mut reply)?;
    if judge(&Call { method: method.into(), url: url.into(), body }) {
        client.write_all(&reply)?;
    }
    Ok(())
}
