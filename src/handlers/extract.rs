//! What a handler can take as arguments, and return.

use std::{
    any::Any,
    sync::{Arc, OnceLock, Weak},
};

use axum::extract::{FromRef, State};
use futures_util::{FutureExt, future::BoxFuture};

use super::transaction::CallTransaction;
use crate::{
    DeliveryError, Event, Outbox, OutboxHandle, StoredMessage, event::Decode, store::WriteStore,
};

/// The outbox that owns a handler, once it is built. It is weak, so that the outbox can end.
pub(crate) type OutboxRef = Arc<OnceLock<Weak<dyn Any + Send + Sync>>>;

/// One call of a handler.
#[derive(Debug)]
#[non_exhaustive]
pub struct Call {
    /// The message.
    pub message: Arc<StoredMessage>,
    pub(super) outbox: OutboxRef,
    pub(super) transaction: CallTransaction,
}

/// An argument of a handler: an [`Event`], `Arc<StoredMessage>`, Axum's [`State`], an
/// [`Outbox`], or the [`OutboxHandle`].
#[diagnostic::on_unimplemented(
    note = "a handler takes an `Event`, `Arc<StoredMessage>`, `State<T>`, `Outbox` or `OutboxHandle`, by value"
)]
pub trait FromMessage<S>: Sized {
    /// The name of the only event that this can be made from, if there is one.
    const EVENT: Option<&'static str> = None;

    /// Makes the argument. An error fails the attempt.
    fn from_message(call: &Call, state: &S) -> Result<Self, DeliveryError>;
}

/// A payload that does not decode is retried like any failure, since in the middle of a
/// deployment a newer instance may be able to read it.
impl<S, E: Event<Format: Decode<E>>> FromMessage<S> for E {
    const EVENT: Option<&'static str> = Some(E::NAME);

    fn from_message(call: &Call, _: &S) -> Result<Self, DeliveryError> {
        Ok(call.message.event()?)
    }
}

impl<S> FromMessage<S> for Arc<StoredMessage> {
    fn from_message(call: &Call, _: &S) -> Result<Self, DeliveryError> {
        Ok(call.message.clone())
    }
}

impl<S, T: FromRef<S>> FromMessage<S> for State<T> {
    fn from_message(_: &Call, state: &S) -> Result<Self, DeliveryError> {
        Ok(Self(T::from_ref(state)))
    }
}

impl<S, Store: WriteStore> FromMessage<S> for OutboxHandle<Store> {
    fn from_message(call: &Call, _: &S) -> Result<Self, DeliveryError> {
        let shared =
            call.outbox.get().and_then(Weak::upgrade).ok_or("the outbox has been dropped")?;
        Ok(Self(
            shared
                .downcast()
                .map_err(|_| "the handler takes the handle of another kind of store")?,
        ))
    }
}

/// The call's transaction. It commits if the handler succeeds, and otherwise rolls back. A commit
/// that fails, fails the attempt.
impl<S, Store: WriteStore> FromMessage<S> for Outbox<Store> {
    fn from_message(call: &Call, state: &S) -> Result<Self, DeliveryError> {
        Ok(call.transaction.outbox(OutboxHandle::from_message(call, state)?))
    }
}

/// What a handler returns: `()`, or a `Result<(), E>` whose error converts to a [`DeliveryError`].
#[diagnostic::on_unimplemented(
    note = "a handler returns `()` or `Result<(), E>`, where `E` implements `std::error::Error`"
)]
pub trait HandlerOutput {
    /// Whether the attempt succeeded.
    fn into_result(self) -> Result<(), DeliveryError>;
}

impl HandlerOutput for () {
    fn into_result(self) -> Result<(), DeliveryError> {
        Ok(())
    }
}

impl<E: Into<DeliveryError>> HandlerOutput for Result<(), E> {
    fn into_result(self) -> Result<(), DeliveryError> {
        self.map_err(Into::into)
    }
}

/// An async function of up to six [`FromMessage`] arguments that returns a [`HandlerOutput`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an outbox handler",
    note = "a handler is an async function that takes, by value, an `Event` with `Deserialize`, \
            `Arc<StoredMessage>`, `State<T>`, `Outbox` or `OutboxHandle`",
    note = "it returns `()` or `Result<(), E>`, where `E` implements `std::error::Error` or is \
            `DeliveryError`, and its future is `Send`"
)]
pub trait HandlerFn<Arguments, S>: Send + Sync + 'static {
    /// The names of the events among its arguments.
    #[doc(hidden)]
    fn events() -> Vec<&'static str>;

    /// Makes the arguments, and starts the call.
    #[doc(hidden)]
    fn call(
        &self,
        call: &Call,
        state: &S,
    ) -> Result<BoxFuture<'static, Result<(), DeliveryError>>, DeliveryError>;
}

macro_rules! handler_fn {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<F, Fut, S, $first: FromMessage<S>, $($rest: FromMessage<S>),*> HandlerFn<($first, $($rest),*), S> for F
        where
            F: Fn($first, $($rest),*) -> Fut + Send + Sync + 'static,
            Fut: Future<Output: HandlerOutput> + Send + 'static,
        {
            fn events() -> Vec<&'static str> {
                [$first::EVENT, $($rest::EVENT),*].into_iter().flatten().collect()
            }

            fn call(&self, call: &Call, state: &S) -> Result<BoxFuture<'static, Result<(), DeliveryError>>, DeliveryError> {
                let running = self($first::from_message(call, state)?, $($rest::from_message(call, state)?),*);
                Ok(running.map(HandlerOutput::into_result).boxed())
            }
        }
        handler_fn!($($rest)*);
    };
}

handler_fn!(A1 A2 A3 A4 A5 A6);
