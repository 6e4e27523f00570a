//! Opens connections for ureq, in three ways that its own do not: a name is looked up once for a
//! connection and not for each request, a wait can be interrupted, and `tls` decides whom to trust.

use std::fmt;
use std::io::{self, Read, Write};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};
use ureq::config::Config;
use ureq::http::Uri;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, LazyBuffers, NextTimeout, TcpConnector, Transport,
    TransportAdapter,
};
use ureq::{Error, Timeout};

use crate::error::Fault;
use crate::tls::Trust;

/// How long a read waits before it asks whether to go on.
pub const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Fails once the wait is to be given up.
pub type Interrupt = Arc<dyn Fn() -> io::Result<()> + Send + Sync>;

/// Leaves the look-up to the `Dialer`.
#[derive(Debug)]
pub struct NoResolver;

impl Resolver for NoResolver {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

/// Connects, unless a proxy has done so, and adds TLS where the address asks for it.
pub struct Dialer {
    pub trust: Trust,
    /// Made at the first need, as reading the certificates takes a few milliseconds.
    pub tls: OnceLock<Arc<ClientConfig>>,
    pub read_timeout: Duration,
    pub interrupt: Interrupt,
}

impl<In: Transport> Connector<In> for Dialer {
    type Out = Box<dyn Transport>;

    fn connect(
        &self,
        details: &ConnectionDetails,
        proxied: Option<In>,
    ) -> Result<Option<Self::Out>, Error> {
        let plain = proxied.map_or_else(|| self.dial(details), |tunnel| Ok(tunnel.boxed()))?;
        if !details.needs_tls() {
            return Ok(Some(plain));
        }
        let config = match self.tls.get() {
            Some(config) => config,
            None => {
                let config = self.trust.config().map_err(io::Error::from)?;
                self.tls.get_or_init(|| config)
            }
        };
        let host = details.uri.host().unwrap_or_default().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).map_err(|_| Error::HostNotFound)?;
        let mut session = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        let mut socket = TransportAdapter::new(plain, details.current_time.clone());
        socket.set_timeout(details.timeout);
        session.complete_io(&mut socket).map_err(|error| {
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => Fault::Untrusted.into(),
                _ => error,
            }
        })?;
        let (input, output) =
            (details.config.input_buffer_size(), details.config.output_buffer_size());
        Ok(Some(Box::new(Secure(
            StreamOwned::new(session, socket),
            LazyBuffers::new(input, output),
        ))))
    }
}

impl Dialer {
    fn dial(&self, details: &ConnectionDetails) -> Result<Box<dyn Transport>, Error> {
        // With a timeout, the resolver would start a thread. The system has timeouts of its own.
        let addrs = DefaultResolver::default().resolve(
            details.uri,
            details.config,
            NextTimeout::default(),
        )?;
        let details = ConnectionDetails {
            addrs,
            now: (details.current_time)(),
            current_time: details.current_time.clone(),
            run_connector: details.run_connector.clone(),
            register_shutdown: details.register_shutdown.clone(),
            ..*details
        };
        let socket = TcpConnector::default()
            .connect(&details, None::<()>)?
            .ok_or(Error::ConnectionFailed)?;
        Ok(Box::new(Interruptible(socket.boxed(), self.read_timeout, self.interrupt.clone())))
    }
}

/// A socket, the longest that it may stay silent, and what to ask meanwhile.
struct Interruptible(Box<dyn Transport>, Duration, Interrupt);

impl Transport for Interruptible {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.0.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.0.transmit_output(amount, timeout)
    }

    fn await_input(&mut self, _: NextTimeout) -> Result<bool, Error> {
        let started = Instant::now();
        let poll = NextTimeout { per_read: Some(POLL_INTERVAL.into()), ..NextTimeout::default() };
        loop {
            match self.0.await_input(poll) {
                Err(Error::Timeout(Timeout::PerRead)) if started.elapsed() < self.1 => self.2()?,
                result => return result,
            }
        }
    }

    fn is_open(&mut self) -> bool {
        self.0.is_open()
    }
}

struct Secure(StreamOwned<ClientConnection, TransportAdapter>, LazyBuffers);

impl Transport for Secure {
    fn buffers(&mut self) -> &mut dyn Buffers {
        &mut self.1
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        self.0.sock.set_timeout(timeout);
        self.0.write_all(&self.1.output()[..amount])?;
        Ok(self.0.flush()?)
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.0.sock.set_timeout(timeout);
        let count = self.0.read(self.1.input_append_buf())?;
        self.1.input_appended(count);
        Ok(count > 0)
    }

    fn is_open(&mut self) -> bool {
        self.0.sock.get_mut().is_open()
    }

    fn is_tls(&self) -> bool {
        true
    }
}

macro_rules! debug_by_name {
    ($($name:ident),*) => {$(
        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                out.write_str(stringify!($name))
            }
        }
    )*};
}

debug_by_name!(Dialer, Interruptible, Secure);
