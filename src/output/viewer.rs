//! A page that shows a run, and teaches it.

mod access;
mod pictures;
mod routes;

use std::collections::VecDeque;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use access::Access;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use routes::Site;
use tokio::sync::watch;

use super::Output;
use crate::error::{Hint, problem};
use crate::runtime::{Health, Recognition, Teacher};
use crate::workers::yield_to_frames;
use crate::{Error, ErrorKind, Result};

/// Beyond this many connections, the oldest is closed.
const MAX_CONNECTIONS: usize = 64;
const MAX_HEADER_BYTES: usize = 32 << 10;
/// A request's headers, and then its body, must each arrive within this.
const PATIENCE: Duration = Duration::from_secs(10);

/// An address that is held for a [`Viewer`]. Taking it first finds a busy port early.
///
/// ```
/// use fathom::output::ViewerAddress;
/// use fathom::{Objects, Pipeline, source};
///
/// let address = ViewerAddress::bind(([127, 0, 0, 1], 0).into(), None)?;
/// assert!(address.url().starts_with("http://127.0.0.1:"));
/// let mut pipeline = Pipeline::new(None, Objects::Find)?;
/// let teacher = pipeline.watch()?;
/// let results = pipeline.run(source::open("sim", &Default::default())?);
/// let viewer = address.serve(results.health(), teacher)?;
/// for result in results.take(2) {
///     viewer.publish(&result?);
/// }
/// # Ok::<(), fathom::Error>(())
/// ```
pub struct ViewerAddress {
    listener: TcpListener,
    address: SocketAddr,
    access: Access,
}

impl ViewerAddress {
    /// Listens at `address`. Any but a loopback one needs a token, which is made where none is given.
    pub fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self> {
        let access = Access::new(address.ip(), token)?;
        let listen = || {
            let listener = TcpListener::bind(address)?;
            listener.set_nonblocking(true)?;
            Ok(Self { address: listener.local_addr()?, listener, access })
        };
        listen().map_err(|cause: std::io::Error| {
            let problem = problem(cause).after(format_args!("cannot listen at {address}: "));
            Error::of(ErrorKind::Listen, problem.hint("give `view` another port or address"))
        })
    }

    /// What to open in a browser, with the token if there is one.
    pub fn url(&self) -> String {
        let query = self.access.token().map(|token| format!("?token={token}"));
        format!("http://{}/{}", self.address, query.unwrap_or_default())
    }

    /// Starts to answer browsers, on a thread that gives way to recognition.
    pub fn serve(self, health: Health, teacher: Teacher) -> Result<Viewer> {
        let Self { listener, access, .. } = self;
        let (results, newest) = watch::channel(None);
        let site = Arc::new(Site::new(access, newest, health, teacher));
        let start = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener =
                runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            std::thread::Builder::new().name("viewer".into()).spawn(move || {
                yield_to_frames();
                runtime.spawn(accept(listener, site.clone()));
                runtime.block_on(site.ended());
                runtime.shutdown_background();
            })
        };
        let thread = start().map_err(Error::system("start the viewer"))?;
        Ok(Viewer(Arc::new(Server { results: Some(results), thread: Some(thread) })))
    }
}

/// The running page. Clones share it, and dropping the last closes its port.
#[derive(Clone)]
pub struct Viewer(Arc<Server>);

struct Server {
    results: Option<watch::Sender<Option<Arc<Recognition>>>>,
    thread: Option<JoinHandle<()>>,
}

impl Viewer {
    /// Makes this the result that browsers get next. It never waits for them.
    pub fn publish(&self, result: &Recognition) {
        self.0.results.iter().for_each(|to| _ = to.send_replace(Some(Arc::new(result.clone()))));
    }
}

impl Output for Viewer {
    fn write(&mut self, result: &Recognition) -> Result<()> {
        self.publish(result);
        Ok(())
    }

    fn may_wait(&self) -> bool {
        false
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.results = None;
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

async fn accept(listener: tokio::net::TcpListener, site: Arc<Site>) {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_header_size(MAX_HEADER_BYTES);
    let mut connections = VecDeque::<tokio::task::JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The process is out of file descriptors, or the other end has gone.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = stream.set_nodelay(true);
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let site = site.clone();
        let service = service_fn(move |request| site.clone().answer(request));
        connections.push_back(tokio::spawn(http.serve_connection(TokioIo::new(stream), service)));
    }
}
