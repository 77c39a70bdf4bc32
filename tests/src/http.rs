//! A loopback server that answers with a function, and a client.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;

pub struct Request {
    pub method: String,
    pub path: String,
    /// From the query, and from a form body.
    pub parameters: BTreeMap<String, String>,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Request {
    pub fn parameter(&self, name: &str) -> &str {
        self.parameters.get(name).map_or("", String::as_str)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn json(&self) -> Value {
        self.body.parse().unwrap_or_default()
    }
}

impl Reply {
    pub fn new(status: u16, body: impl ToString) -> Self {
        Self { status, headers: Vec::new(), body: body.to_string() }
    }

    pub fn header(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }
}

pub struct Server {
    pub url: String,
    runtime: Option<tokio::runtime::Runtime>,
}

impl Server {
    /// `answer` may block.
    pub fn start(answer: impl Fn(Request) -> Reply + Send + Sync + 'static) -> Self {
        let answer = Arc::new(answer);
        let handler = move |method: axum::http::Method,
                            uri: axum::http::Uri,
                            headers: axum::http::HeaderMap,
                            body: String| async move {
            let headers: BTreeMap<_, _> =
                headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned())).collect();
            let form = if headers.get("content-type").is_some_and(|kind| kind.contains("form")) { &body } else { "" };
            let parameters = [uri.query().unwrap_or(""), form]
                .into_iter()
                .flat_map(|text| url::form_urlencoded::parse(text.as_bytes()).into_owned());
            let request = Request {
                method: method.to_string(),
                path: uri.path().into(),
                parameters: parameters.collect(),
                headers,
                body,
            };
            let reply = tokio::task::spawn_blocking(move || answer(request)).await.unwrap();
            let response = reply
                .headers
                .into_iter()
                .fold(axum::http::Response::builder(), |response, (name, value)| response.header(name, value));
            response.status(reply.status).body(axum::body::Body::from(reply.body)).unwrap()
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, axum::Router::new().fallback(handler)).into_future());
        Self { url, runtime: Some(runtime) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

/// It trusts any certificate, since it only ever talks to servers that the test started.
pub fn client() -> reqwest::blocking::Client {
    #[allow(deprecated, reason = "the product's own provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_danger_accept_invalid_certs(true)
        .timeout(Duration::from_secs(90))
        .build()
        .unwrap()
}

pub fn get_text(url: &str) -> Option<String> {
    client().get(url).send().ok()?.error_for_status().ok()?.text().ok()
}
