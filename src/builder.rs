//! The one place that wires a store, transports and the relay together.

use std::{
    fmt,
    sync::{Arc, atomic::AtomicU8},
    time::Duration,
};

use axum_outbox_migration::Tables;
use sea_orm::{DbErr, IsolationLevel};

use crate::{
    DeliveryError, Destination, FailedMessage, HeaderValue, OutboxHandle, Relay, Retry, Route,
    admin::Admin,
    handlers::{Handlers, OutboxRef},
    relay::{Policy, Setup},
    routing::Routing,
    store::{HasTables, SqlStore, Store},
    telemetry::Meters,
    transport::Transport,
    write::{
        Listener, Pipeline, Provider, Shared, SizeLimits, Warnings, check_isolation_level,
        check_name,
    },
};

/// Leaves room in a lease's owner for the id that makes it unique.
const MAX_INSTANCE_NAME: usize = 200;

/// Configures an outbox. Start with [`OutboxHandle::builder`].
///
/// ```
/// # fn build(db: sea_orm::DatabaseConnection) -> Result<(), sea_orm::DbErr> {
/// use axum_outbox::{OutboxHandle, RabbitMq, Retry, Tables};
///
/// let handle = OutboxHandle::builder(db)
///     .tables(Tables::new().prefix("billing_"))
///     .transport(RabbitMq::new("amqp://localhost")?)
///     .retry(Retry::default().max_attempts(20))
///     .build()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder<S = SqlStore> {
    store: S,
    destinations: Vec<Destination>,
    routes: Vec<Route>,
    listeners: Vec<Arc<Listener>>,
    providers: Vec<Provider>,
    outbox: OutboxRef,
    policy: Policy,
    limits: SizeLimits,
    isolation_level: Option<IsolationLevel>,
    instance: String,
    shutdown_timeout: Duration,
    relay: bool,
    /// A mistake that `build` is to report.
    fault: Option<String>,
}

impl<S: HasTables> Builder<S> {
    /// Uses tables with a prefix or in a schema. Give the migration the same.
    pub fn tables(self, tables: Tables) -> Self {
        self.change_tables(|_| tables)
    }

    pub(crate) fn change_tables(mut self, change: impl FnOnce(Tables) -> Tables) -> Self {
        self.store = self.store.change_tables(change);
        self
    }
}

impl<S: Store> Builder<S> {
    /// Starts to configure an outbox on any store.
    pub fn new(store: S) -> Self {
        Self {
            store,
            destinations: Vec::new(),
            routes: Vec::new(),
            listeners: Vec::new(),
            providers: Vec::new(),
            outbox: OutboxRef::default(),
            policy: Policy::default(),
            limits: SizeLimits::default(),
            isolation_level: None,
            instance: std::env::var("HOSTNAME")
                .unwrap_or_else(|_| format!("pid-{}", std::process::id())),
            shutdown_timeout: Duration::from_secs(10),
            relay: true,
            fault: None,
        }
    }

    /// Delivers messages through `transport`, as the destination named `default`.
    pub fn transport(self, transport: impl Transport) -> Self {
        self.destination(Destination::new(Destination::DEFAULT, transport))
    }

    /// Adds a destination. It takes every message, unless routes lead to it.
    pub fn destination(mut self, destination: Destination) -> Self {
        self.destinations.push(destination);
        self
    }

    /// Adds a route to destinations.
    pub fn route(mut self, route: Route) -> Self {
        self.routes.push(route);
        self
    }

    /// Adds handlers, each as a destination, and listeners.
    ///
    /// A handler gets only the messages of writers that have it too: see [`relay`](Self::relay).
    pub fn handlers(mut self, handlers: Handlers) -> Self {
        self.fault = self.fault.or_else(|| handlers.fault());
        let (destinations, listeners) = handlers.into_parts(&self.outbox);
        self.destinations.extend(destinations);
        self.listeners.extend(listeners.into_iter().map(Arc::new));
        self
    }

    /// Adds a header to every message that lacks it. `value` runs inside `write`, so it can read a
    /// task-local. For a value from the request, see [`OutboxLayer::context`](crate::OutboxLayer::context).
    pub fn context<V: Into<HeaderValue>>(
        mut self,
        name: impl Into<String>,
        value: impl Fn() -> Option<V> + Send + Sync + 'static,
    ) -> Self {
        self.providers.push((name.into(), Box::new(move || value().map(Into::into))));
        self
    }

    /// Sets when failed messages are tried again.
    pub fn retry(mut self, retry: Retry) -> Self {
        self.policy.retry = Some(retry);
        self
    }

    /// Calls `fallback` for a message that is not tried again, for up to 30 seconds.
    ///
    /// Its success completes the message. If it fails too, the message is dead. Like a delivery,
    /// the call can be repeated after a crash.
    pub fn fallback<F, Fut>(mut self, fallback: F) -> Self
    where
        F: Fn(FailedMessage) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<(), DeliveryError>> + Send + 'static,
    {
        self.policy.set_fallback(fallback);
        self
    }

    /// Lets the later messages of a key pass one that has failed. This gives up order.
    pub fn pass_failed(mut self, pass: bool) -> Self {
        self.policy.pass_failed = Some(pass);
        self
    }

    /// Keeps delivered messages for this long, so that they can be looked up and replayed.
    pub fn keep_delivered(mut self, time: Duration) -> Self {
        self.policy.keep_delivered = Some(time);
        self
    }

    /// Sets the largest payload, in bytes. The default is 8 MiB.
    pub fn max_payload(mut self, bytes: usize) -> Self {
        self.limits.payload = bytes;
        self
    }

    /// Sets how many bytes of messages one [`Outbox`](crate::Outbox) may buffer. The default is 256 MiB.
    pub fn max_transaction(mut self, bytes: usize) -> Self {
        self.limits.transaction = bytes;
        self
    }

    /// Sets the isolation level of every [`Outbox`](crate::Outbox). The default is the database's.
    pub fn isolation_level(mut self, level: IsolationLevel) -> Self {
        self.isolation_level = Some(level);
        self
    }

    /// With `false`, this instance only writes, and leaves delivery to others.
    ///
    /// Messages are routed where they are written. So every writer needs the same destinations,
    /// routes and handlers, also those that only others run: configure all in one shared function.
    /// With none at all, it writes to the destination `default` alone.
    pub fn relay(mut self, relay: bool) -> Self {
        self.relay = relay;
        self
    }

    /// Names this instance for operators. The default is `HOSTNAME`, or else the process id.
    pub fn instance_name(mut self, name: impl Into<String>) -> Self {
        self.instance = name.into();
        self
    }

    /// Sets how long [`Relay::shutdown`] waits for messages in flight. The default is 10 seconds.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Checks the settings and makes the outbox, without any I/O.
    pub fn build(mut self) -> Result<OutboxHandle<S>, DbErr> {
        if self.destinations.is_empty() && !self.relay {
            self.destinations.push(Destination::remote(Destination::DEFAULT));
        }
        let routing =
            self.check().and_then(|()| Routing::new(self.destinations.clone(), &self.routes));
        let routing = routing
            .map_err(|fault| DbErr::Custom(format!("the outbox is not set up right: {fault}")))?;
        for destination in &mut self.destinations {
            destination.policy = std::mem::take(&mut destination.policy).or(&self.policy);
        }
        let mut instance = self.instance.replace(char::is_control, "");
        instance.truncate(instance.floor_char_boundary(MAX_INSTANCE_NAME));
        let store = Arc::new(self.store);
        let relay = Relay::new(Setup {
            store: store.clone(),
            destinations: self.destinations,
            instance,
            shutdown_timeout: self.shutdown_timeout,
            in_background: self.relay,
        });
        let pipeline = Pipeline {
            limits: self.limits,
            providers: self.providers,
            routing,
            listeners: self.listeners,
            next_partition: AtomicU8::new(0),
        };
        let shared = Arc::new(Shared {
            admin: Admin::new(store.clone(), relay.clone()),
            meters: relay.destinations().map(|name| Meters::new(name.into())).collect(),
            store,
            pipeline,
            isolation_level: self.isolation_level,
            relay,
            warnings: Warnings::default(),
        });
        self.outbox.get_or_init(|| Arc::<Shared<S>>::downgrade(&shared));
        Ok(OutboxHandle(shared))
    }

    fn check(&self) -> Result<(), String> {
        self.fault.clone().map_or(Ok(()), Err)?;
        check_isolation_level::<S>(self.isolation_level)?;
        if self.limits.payload > S::LARGEST_PAYLOAD {
            return Err(format!(
                "its store holds no payload over {} bytes: lower `max_payload`",
                S::LARGEST_PAYLOAD
            ));
        }
        if self.destinations.is_empty() {
            return Err("it has no destination: call `transport` or `handlers`. If another process delivers, \
                give this one the same destinations, routes and handlers, and `relay(false)`".into());
        }
        for (index, Destination { name, .. }) in self.destinations.iter().enumerate() {
            check_name("destination name", name)?;
            if name.is_empty() || name.trim() != &**name {
                return Err(format!(
                    "the destination name {name:?} is empty, or starts or ends with a space"
                ));
            }
            if self.destinations[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(format!("two destinations are named {name:?}: give each its own name"));
            }
        }
        Ok(())
    }
}

impl Builder {
    /// Migrates the tables, and starts every destination's name with `prefix`.
    pub(crate) async fn for_test(mut self, prefix: &str) -> Result<Self, DbErr> {
        self.store.migrate().await?;
        if self.destinations.is_empty() {
            self.destinations.push(Destination::remote(Destination::DEFAULT));
        }
        for destination in &mut self.destinations {
            destination.name = format!("{prefix}{}", destination.name).into();
        }
        for name in self.routes.iter_mut().flat_map(|route| &mut route.destinations) {
            name.insert_str(0, prefix);
        }
        Ok(self)
    }
}

impl<S> fmt::Debug for Builder<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("destinations", &self.destinations).finish_non_exhaustive()
    }
}
