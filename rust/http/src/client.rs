//! Sends the request for a range, follows redirects, and tells a file's content from other replies.

use std::collections::HashMap;
use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use data_encoding::BASE64;
use percent_encoding::percent_decode_str;
use ureq::http::{Response, Uri};
use ureq::unversioned::transport::{ConnectProxyConnector, Connector};
use ureq::{Agent, Body, Proxy};
use url::Url;

use crate::connection::{Dialer, NoResolver};
use crate::error::Fault;
use crate::route::{Dialect, Route, text};
use crate::tls::Trust;

/// A route is asked for again after this long. The vendors' libraries renew a token minutes before
/// it ends, and the Hub's signed addresses last an hour.
const FRESH_FOR: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;
const MAX_IDLE_CONNECTIONS: usize = 1024;
const MAX_REMEMBERED_REDIRECTS: usize = 1024;
const MAX_ERROR_BYTES: u64 = 16 << 10;
/// Any other header may be a credential, so it does not follow a redirect to another host.
const PUBLIC_HEADERS: [&str; 2] = ["range", "accept-encoding"];
const INVALID: Fault = Fault::Invalid("an address or header is not valid");

/// What the client asks of the program around it.
pub trait Host: Send + Sync + 'static {
    /// Returns the way to an object, with credentials that are valid now.
    fn route(&self, url: &str) -> io::Result<Route>;

    /// Returns the address of the proxy for a scheme and a host, if there is one.
    fn proxy(&self, scheme: &str, host: &str) -> io::Result<Option<String>>;

    /// Is called during a long wait, which ends if this fails.
    fn check_interrupt(&self) -> io::Result<()>;
}

/// How long a server may take.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// To accept a connection.
    pub connect: Duration,
    /// To send the next bytes.
    pub read: Duration,
}

/// An object's bytes, as they are stored, whatever their `Content-Encoding`.
pub struct Reply {
    /// The offset of the first byte.
    pub start: u64,
    /// The size of the whole object.
    pub size: Option<u64>,
    /// The version that the bytes are of.
    pub version: Option<String>,
    /// Whether the server has heeded the range.
    pub is_range: bool,
    /// The bytes.
    pub body: Box<dyn Read + Send>,
}

/// The connections to one store. A forked child must make its own.
pub struct Client {
    host: Arc<dyn Host>,
    agent: Agent,
    route: Mutex<Option<(Arc<Route>, Instant)>>,
    /// By scheme and host.
    proxies: Mutex<HashMap<(String, String), Option<Proxy>>>,
    /// Where the Hub has sent each address. Each time that it is asked counts against a quota.
    redirects: Mutex<HashMap<String, (String, Instant)>>,
    has_answered: AtomicBool,
}

type Headers = Vec<(String, String)>;

impl Client {
    /// Makes no connection yet.
    pub fn new(host: Arc<dyn Host>, trust: Trust, timeouts: Timeouts) -> Client {
        let config = Agent::config_builder()
            .http_status_as_error(false)
            .max_redirects(0)
            .proxy(None)
            .user_agent(concat!("shardflow/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .timeout_connect(Some(timeouts.connect))
            .timeout_per_write(Some(timeouts.read))
            .max_idle_connections(MAX_IDLE_CONNECTIONS)
            .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS)
            .input_buffer_size(256 << 10)
            .output_buffer_size(32 << 10)
            .build();
        let asked = host.clone();
        let interrupt = Arc::new(move || asked.check_interrupt());
        let dialer = Dialer { trust, tls: OnceLock::new(), read_timeout: timeouts.read, interrupt };
        let connector = ().chain(ConnectProxyConnector::default()).chain(dialer);
        Client {
            host,
            agent: Agent::with_parts(config, connector, NoResolver),
            route: Mutex::default(),
            proxies: Mutex::default(),
            redirects: Mutex::default(),
            has_answered: AtomicBool::new(false),
        }
    }

    /// Whether any request has had a reply.
    pub fn has_answered(&self) -> bool {
        self.has_answered.load(Relaxed)
    }

    /// Drops the credentials, so that the next request asks the host for them.
    pub fn forget_route(&self) {
        *lock(&self.route) = None;
    }

    /// Starts to read a range. The reply may begin before `start`, and be of another version.
    pub fn get(
        &self,
        url: &str,
        start: u64,
        stop: Option<u64>,
        version: Option<&str>,
    ) -> io::Result<Reply> {
        let route = self.route_to(url)?;
        let (address, mut headers) = route.request(url, version);
        let is_ranged = start > 0 || stop.is_some();
        if is_ranged {
            let last = stop.map(|stop| (stop - 1).to_string()).unwrap_or_default();
            headers.push(("range".into(), format!("bytes={start}-{last}")));
        }
        let response = match (&route.signer, route.dialect) {
            (Some(signer), _) => {
                let uri: Uri = address.parse().map_err(|_| INVALID)?;
                let host = uri.authority().ok_or(INVALID)?.as_str();
                signer.sign(host, uri.path(), &mut headers, SystemTime::now());
                self.send(&address, &headers)?
            }
            (None, Dialect::Etag | Dialect::Gcs) => self.send(&address, &headers)?,
            (None, Dialect::Hub) if is_ranged => self.follow_remembering(address, headers)?,
            (None, Dialect::Hub | Dialect::Web) => self.follow(&address, headers)?.0,
        };
        let span = match response.status().as_u16() {
            // The range begins past the end. Only a whole reply is sure to say where that is.
            416 if is_ranged => return self.get(url, 0, None, version),
            200 => Some((0, response.body().content_length())),
            206 => text(response.headers(), "content-range").and_then(parse_content_range),
            _ => None,
        };
        let Some((start, size)) = span else { return Err(refusal(response).into()) };
        let (version, is_range) =
            (route.version_of(response.headers(), version)?, response.status() == 206);
        Ok(Reply {
            start,
            size,
            version,
            is_range,
            body: Box::new(response.into_body().into_reader()),
        })
    }

    /// The lock is held while the host is asked, so that many threads do not all ask.
    fn route_to(&self, url: &str) -> io::Result<Arc<Route>> {
        let mut known = lock(&self.route);
        if let Some((route, made)) = &*known
            && url.starts_with(&route.prefix)
            && made.elapsed() < FRESH_FOR
        {
            return Ok(route.clone());
        }
        let route = Arc::new(self.host.route(url)?);
        if route.is_shared() {
            *known = Some((route.clone(), Instant::now()));
        }
        Ok(route)
    }

    fn follow_remembering(&self, address: String, headers: Headers) -> io::Result<Response<Body>> {
        let known = lock(&self.redirects).get(&address).cloned();
        if let Some((target, _)) = known.filter(|(_, made)| made.elapsed() < FRESH_FOR) {
            let response = self.send(&target, &public(headers.clone()))?;
            if !response.status().is_client_error() {
                return Ok(response);
            }
        }
        let (response, elsewhere) = self.follow(&address, headers)?;
        let mut redirects = lock(&self.redirects);
        if redirects.len() >= MAX_REMEMBERED_REDIRECTS {
            redirects.clear();
        }
        redirects.extend(elsewhere.map(|target| (address, (target, Instant::now()))));
        Ok(response)
    }

    /// Also returns the last address, if that is on another host.
    fn follow(
        &self,
        address: &str,
        mut headers: Headers,
    ) -> io::Result<(Response<Body>, Option<String>)> {
        let (mut url, mut has_left) = (Url::parse(address).map_err(|_| INVALID)?, false);
        let mut redirects = 0;
        loop {
            url.set_fragment(None);
            if let Some(login) = take_login(&mut url)
                && !headers.iter().any(|(name, _)| name == "authorization")
            {
                headers.push(("authorization".into(), format!("Basic {}", BASE64.encode(&login))));
            }
            let response = self.send(url.as_str(), &headers)?;
            let is_redirect = matches!(response.status().as_u16(), 301..=303 | 307 | 308);
            let location = response.headers().get("location").filter(|_| is_redirect);
            let Some(location) = location.filter(|_| redirects < MAX_REDIRECTS) else {
                return Ok((response, has_left.then(|| url.into())));
            };
            let next =
                url.join(&String::from_utf8_lossy(location.as_bytes())).map_err(|_| INVALID)?;
            if next.origin() != url.origin() {
                (headers, has_left) = (public(headers), true);
            }
            // Reading the body lets the connection be used again.
            refusal(response);
            (url, redirects) = (next, redirects + 1);
        }
    }

    fn send(&self, address: &str, headers: &Headers) -> io::Result<Response<Body>> {
        let uri: Uri = address.parse().map_err(|_| INVALID)?;
        let scheme = uri.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"));
        let (scheme, authority) = scheme.zip(uri.authority()).ok_or(INVALID)?;
        let host = authority.as_str().rsplit('@').next().unwrap_or_default().to_owned();
        let mut request = match self.proxy(scheme, &host)? {
            None => self.agent.get(&uri),
            proxy => self.agent.get(&uri).config().proxy(proxy).build(),
        };
        for (name, value) in headers {
            request = request.header(name, value);
        }
        let response = request.call().map_err(|error| match error {
            // It is a `Fault`, or the host's own.
            ureq::Error::Io(error) if error.kind() == io::ErrorKind::Other => error,
            ureq::Error::Http(_) | ureq::Error::BadUri(_) => INVALID.into(),
            _ => Fault::Unanswered(host).into(),
        })?;
        self.has_answered.store(true, Relaxed);
        Ok(response)
    }

    fn proxy(&self, scheme: &str, host: &str) -> io::Result<Option<Proxy>> {
        let key = (scheme.to_owned(), host.to_owned());
        let mut proxies = lock(&self.proxies);
        if let Some(known) = proxies.get(&key) {
            return Ok(known.clone());
        }
        let unusable = || Fault::Invalid("the proxy's address is not an HTTP or HTTPS address");
        let proxy =
            self.host.proxy(scheme, host)?.map(|text| parse_proxy(&text).ok_or_else(unusable));
        Ok(proxies.entry(key).or_insert(proxy.transpose()?).clone())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn public(mut headers: Headers) -> Headers {
    headers.retain(|(name, _)| PUBLIC_HEADERS.contains(&name.as_str()));
    headers
}

/// Removes the user and the password from an address, and returns them joined by a colon.
fn take_login(url: &mut Url) -> Option<Vec<u8>> {
    let login = format!("{}:{}", url.username(), url.password().unwrap_or_default());
    url.set_username("").and(url.set_password(None)).ok().filter(|()| login != ":")?;
    Some(percent_decode_str(&login).collect())
}

fn parse_proxy(address: &str) -> Option<Proxy> {
    let mut url =
        Url::parse(address).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let login = take_login(&mut url).map(String::from_utf8).transpose().ok()?;
    let mut proxy = Proxy::builder(url.scheme().try_into().ok()?)
        .host(url.host_str()?)
        .port(url.port_or_known_default()?);
    if let Some((user, password)) = login.as_ref().and_then(|login| login.split_once(':')) {
        proxy = proxy.username(user).password(password);
    }
    proxy.build().ok()
}

/// Returns the offset at which a reply starts, and the size of the whole object.
fn parse_content_range(header: &str) -> Option<(u64, Option<u64>)> {
    let (span, size) = header.strip_prefix("bytes ")?.split_once('/')?;
    let size = if size == "*" { None } else { Some(size.parse().ok()?) };
    Some((span.split_once('-')?.0.parse().ok()?, size))
}

fn refusal(response: Response<Body>) -> Fault {
    let (head, content) = response.into_parts();
    let headers = head.headers.iter().map(|(name, value)| {
        (name.as_str().to_owned(), String::from_utf8_lossy(value.as_bytes()).into_owned())
    });
    let mut body = Vec::new();
    let _ = content.into_reader().take(MAX_ERROR_BYTES).read_to_end(&mut body);
    Fault::Refused { status: head.status.as_u16(), headers: headers.collect(), body }
}
