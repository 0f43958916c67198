//! Accepts connections, and keeps strangers from using them up.

use std::collections::HashMap;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::Request;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

/// How long a connection lasts with no new request, unless one with a token is under way.
const IDLE: Duration = Duration::from_secs(30);
/// How long requests under way may take once the server has been told to stop.
const GRACE: Duration = Duration::from_secs(5);
/// Also at most half of the files that the process may open.
const MOST_CONNECTIONS: u64 = 4096;

/// Each request carries its own.
pub struct Connection {
    pub peer: IpAddr,
    activity: Mutex<Activity>,
    evicted: CancellationToken,
}

/// The least is the first to make room.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Activity {
    /// Requests with a token that are under way.
    busy: usize,
    has_had_token: bool,
    last: Instant,
}

/// Keeps a connection open.
pub struct Busy(Arc<Connection>);

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity();
        (activity.busy, activity.last) = (activity.busy - 1, Instant::now());
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Connection {
    fn activity(&self) -> MutexGuard<'_, Activity> {
        lock(&self.activity)
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        let mut activity = self.activity();
        (activity.busy, activity.has_had_token) = (activity.busy + 1, true);
        Busy(self.clone())
    }

    async fn idle(&self) {
        loop {
            let Activity { busy, last, .. } = *self.activity();
            match busy {
                0 if last.elapsed() >= IDLE => return,
                0 => sleep_until(last + IDLE).await,
                _ => sleep(IDLE).await,
            }
        }
    }
}

/// Serves until `closing`.
pub async fn listen(
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    closing: &CancellationToken,
) {
    let open = Arc::new(Mutex::new(HashMap::<u64, Arc<Connection>>::new()));
    let tasks = TaskTracker::new();
    for number in 0.. {
        let (stream, peer) = match closing.run_until_cancelled(listener.accept()).await {
            None => break,
            Some(Ok(accepted)) => accepted,
            Some(Err(error)) => {
                tracing::warn!("accepting a connection: {error}");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        if !make_room(&mut lock(&open)) {
            continue;
        }
        let activity = Mutex::new(Activity { busy: 0, has_had_token: false, last: Instant::now() });
        let connection =
            Arc::new(Connection { peer: peer.ip(), activity, evicted: Default::default() });
        lock(&open).insert(number, connection.clone());
        let serving =
            serve(stream, tls.clone(), router.clone(), connection.clone(), closing.clone());
        let open = open.clone();
        tasks.spawn(async move {
            tokio::select! {
                _ = serving => {}
                () = connection.idle() => {}
                () = connection.evicted.cancelled() => {}
            }
            lock(&open).remove(&number);
        });
    }
    tasks.close();
    timeout(GRACE, tasks.wait()).await.ok();
}

/// False if every connection is busy with a token's request.
fn make_room(open: &mut HashMap<u64, Arc<Connection>>) -> bool {
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    if (open.len() as u64) < (files / 2).min(MOST_CONNECTIONS) {
        return true;
    }
    let least = open.iter().map(|(number, it)| (*it.activity(), *number)).min();
    let evicted =
        least.filter(|(activity, _)| activity.busy == 0).and_then(|it| open.remove(&it.1));
    evicted.inspect(|connection| connection.evicted.cancel()).is_some()
}

async fn serve(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    connection: Arc<Connection>,
    closing: CancellationToken,
) -> Option<()> {
    let stream = match tls {
        Some(tls) => Either::Left(tls.accept(stream).await.ok()?),
        None => Either::Right(stream),
    };
    let service = router.map_request(move |mut request: Request<_>| {
        connection.activity().last = Instant::now();
        request.extensions_mut().insert(connection.clone());
        request
    });
    let builder = Builder::new(TokioExecutor::new());
    let mut serving =
        pin!(builder.serve_connection(TokioIo::new(stream), TowerToHyperService::new(service)));
    if closing.run_until_cancelled(serving.as_mut()).await.is_none() {
        serving.as_mut().graceful_shutdown();
        serving.await.ok();
    }
    Some(())
}
