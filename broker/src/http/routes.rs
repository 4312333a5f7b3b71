//! What each path answers.

use bytes::Bytes;
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::header::{
    ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use hyper::{Method, Request, Response, StatusCode};
use tokio::sync::OwnedSemaphorePermit;

use super::{Site, status};
use crate::metrics;

const TEXT: &str = "text/plain; charset=utf-8";
const SCRIPT: &str = "text/javascript; charset=utf-8";

#[rustfmt::skip]
const FILES: [(&str, &str, &str); 7] = [
    ("/", "text/html; charset=utf-8", include_str!("page/index.html")),
    ("/page.css", "text/css; charset=utf-8", include_str!("page/page.css")),
    ("/main.js", SCRIPT, include_str!("page/main.js")),
    ("/mirrors.js", SCRIPT, include_str!("page/mirrors.js")),
    ("/tables.js", SCRIPT, include_str!("page/tables.js")),
    ("/chart.js", SCRIPT, include_str!("page/chart.js")),
    ("/text.js", SCRIPT, include_str!("page/text.js")),
];

/// The browser loads nothing from elsewhere, and refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
                      img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'";

/// A scrape's text, which keeps its place until it has been sent.
struct Scraped {
    text: String,
    _place: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Scraped {
    fn as_ref(&self) -> &[u8] {
        self.text.as_bytes()
    }
}

pub(super) async fn answer(site: &Site, request: Request<Incoming>) -> Response<Full<Bytes>> {
    if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let cause = "this listener only reads; use GET, and `doppel` for changes\n";
        return respond(StatusCode::METHOD_NOT_ALLOWED, TEXT, cause.into());
    }
    let fine = |()| (TEXT, Bytes::from("ok\n"));
    let outcome = match request.uri().path() {
        "/healthz" => site.check_health().await.map(fine),
        "/readyz" => site.check_readiness().map(fine),
        "/metrics" => (scrape(site).await).map(|text| (metrics::CONTENT_TYPE, text)),
        "/status.json" => {
            let query = request.uri().query().unwrap_or_default();
            (status::json(site, query).await).map(|json| ("application/json", json.into()))
        }
        path => match FILES.iter().find(|file| file.0 == path) {
            Some(&(_, kind, text)) => Ok((kind, text.into())),
            None => {
                let cause = "there is no such page; try /, /metrics, /healthz or /readyz\n";
                return respond(StatusCode::NOT_FOUND, TEXT, cause.into());
            }
        },
    };
    match outcome {
        Ok((kind, body)) => respond(StatusCode::OK, kind, body),
        Err(cause) => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, (cause + "\n").into()),
    }
}

async fn scrape(site: &Site) -> Result<Bytes, String> {
    let place = site.scrapes.clone().acquire_owned().await;
    let _place = place.expect("it is never closed");
    let (before, is_ready) = (site.last_scrape_bytes.get(), site.check_readiness().is_ok());
    let text = metrics::scrape(site.control()?, is_ready, before + before / 16).await?;
    site.last_scrape_bytes.set(text.len());
    Ok(Bytes::from_owner(Scraped { text, _place }))
}

fn respond(status: StatusCode, kind: &str, body: Bytes) -> Response<Full<Bytes>> {
    let response = Response::builder()
        .status(status)
        .header(CONTENT_TYPE, kind)
        .header(ALLOW, "GET, HEAD")
        .header(CACHE_CONTROL, "no-store")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(CONTENT_SECURITY_POLICY, POLICY);
    response
        .body(Full::new(body))
        .expect("the headers are valid")
}
