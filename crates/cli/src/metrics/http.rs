//! Serves one page, within fixed bounds of threads, memory and time.

use std::sync::Arc;
use std::time::Duration;
use std::{future, io, net, thread};

use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::{runtime, task, time};

/// Further clients wait in the kernel's backlog.
const MAX_CLIENTS: usize = 4;
const MAX_REQUEST: usize = 8 << 10;
const MAX_HEADERS: usize = 64;
/// For the whole of a request to come, and for the client to leave after the response.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
/// The page of a target with thousands of disks takes a while to write and to send.
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(60);
/// Before another try to accept a client without a descriptor to spare.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub struct Page {
    pub content_type: &'static str,
    pub write: Box<dyn Fn() -> anyhow::Result<String> + Send + Sync>,
}

pub fn serve(listener: net::TcpListener, page: Page) -> io::Result<()> {
    let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
    listener.set_nonblocking(true)?;
    let listener = runtime.block_on(async { TcpListener::from_std(listener) })?;
    for (listener, page) in std::iter::repeat_n((Arc::new(listener), Arc::new(page)), MAX_CLIENTS) {
        runtime.spawn(attend(listener, page));
    }
    let run = move || runtime.block_on(future::pending::<()>());
    thread::Builder::new().name("metrics".into()).spawn(run).map(drop)
}

async fn attend(listener: Arc<TcpListener>, page: Arc<Page>) {
    loop {
        match listener.accept().await {
            Ok((client, _)) => _ = time::timeout(EXCHANGE_TIMEOUT, answer(client, &page)).await,
            Err(_) => time::sleep(RETRY_PAUSE).await,
        }
    }
}

async fn answer(mut client: TcpStream, page: &Arc<Page>) -> io::Result<()> {
    let service = service_fn(|request| {
        let page = page.clone();
        task::spawn_blocking(move || page.respond(request.method(), request.uri().path()))
    });
    let mut http = http1::Builder::new();
    http.keep_alive(false).half_close(true).max_buf_size(MAX_REQUEST).max_headers(MAX_HEADERS);
    http.timer(TokioTimer::new()).header_read_timeout(REQUEST_TIMEOUT);
    // hyper itself answers a request that it cannot parse.
    let exchange = http.serve_connection(TokioIo::new(&mut client), service).await;
    if exchange.is_err_and(|error| error.is_timeout()) {
        return Ok(());
    }
    // Closing with input unread would send a reset, which can cost the client the response.
    client.shutdown().await?;
    let mut nowhere = tokio::io::sink();
    time::timeout(REQUEST_TIMEOUT, tokio::io::copy(&mut client, &mut nowhere)).await?.map(drop)
}

impl Page {
    fn respond(&self, method: &Method, path: &str) -> Response<String> {
        let refusal = |status| (status, "text/plain", format!("{status}; GET /metrics\n"));
        let (status, content_type, body) = match (method, path) {
            (&Method::GET | &Method::HEAD, "/metrics" | "/") => match (self.write)() {
                Ok(page) => (StatusCode::OK, self.content_type, page),
                Err(error) => {
                    (StatusCode::SERVICE_UNAVAILABLE, "text/plain", format!("{error:#}\n"))
                }
            },
            (&Method::GET | &Method::HEAD, _) => refusal(StatusCode::NOT_FOUND),
            _ => refusal(StatusCode::METHOD_NOT_ALLOWED),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
        response
    }
}
