//! Messages that wait for a request. Batches share it, so that requests are full under load.

use std::{collections::VecDeque, sync::Arc};

use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{
    Sns, publish,
    wire::{self, Entry, MAX_BYTES, MAX_ENTRIES},
};
use crate::{DeliveryError, StoredMessage, transport::Outcome};

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<Waiting>,
    workers: usize,
}

pub(super) struct Waiting {
    message: Arc<StoredMessage>,
    index: usize,
    outcomes: UnboundedSender<(usize, Outcome)>,
}

impl Waiting {
    /// Fails a message that SNS cannot carry. An instance that writes to a remote destination has
    /// not checked it.
    pub(super) fn entry(&self, sns: &Sns) -> Option<Entry> {
        let unfit = |reason| self.report(Outcome::Failed(DeliveryError::permanent(reason)));
        wire::entry(&self.message, sns.topic.fifo).map_err(unfit).ok()
    }

    pub(super) fn report(&self, outcome: Outcome) {
        self.outcomes.send((self.index, outcome)).ok();
    }
}

pub(super) fn send(
    sns: &Sns,
    batch: Vec<Arc<StoredMessage>>,
) -> BoxStream<'static, (usize, Outcome)> {
    let (outcomes, mut answered) = unbounded_channel();
    let waiting = |(index, message)| Waiting { message, index, outcomes: outcomes.clone() };
    sns.queue.lock().waiting.extend(batch.into_iter().enumerate().map(waiting));
    Worker::add(sns);
    stream::poll_fn(move |cx| answered.poll_recv(cx)).boxed()
}

/// Makes one request after another, until nothing waits.
struct Worker {
    sns: Sns,
    counted: bool,
}

impl Worker {
    /// Starts one, if there is work and room for it. Each does the same before its request.
    fn add(sns: &Sns) {
        let mut queue = sns.queue.lock();
        if queue.waiting.is_empty() || queue.workers >= sns.concurrency {
            return;
        }
        queue.workers += 1;
        drop(queue);
        let mut worker = Self { sns: sns.clone(), counted: true };
        tokio::spawn(async move {
            while let Some(messages) = worker.next() {
                let (messages, entries) = worker.fill_request(messages);
                Self::add(&worker.sns);
                if !messages.is_empty() {
                    publish::request(&worker.sns, &messages, entries).await;
                }
            }
        });
    }

    fn next(&mut self) -> Option<VecDeque<Waiting>> {
        let mut queue = self.sns.queue.lock();
        if queue.waiting.is_empty() {
            // Under the same lock, or a message that comes now could find no worker.
            queue.workers -= 1;
            self.counted = false;
        }
        let count = queue.waiting.len().min(MAX_ENTRIES);
        self.counted.then(|| queue.waiting.drain(..count).collect())
    }

    /// Takes the messages that fit one request, each with its entry. The others wait again.
    fn fill_request(&self, mut messages: VecDeque<Waiting>) -> (Vec<Waiting>, Vec<Entry>) {
        let (mut taken, mut entries, mut size) = (Vec::new(), Vec::new(), 0);
        // The relay has given up on a batch that it no longer listens to.
        messages.retain(|next| !next.outcomes.is_closed());
        // An entry is no smaller than its payload, so few are built only to find that they wait.
        let may_fit =
            |size, next: &Waiting| size == 0 || size + next.message.payload.len() <= MAX_BYTES;
        while let Some(next) = messages.pop_front_if(|next| may_fit(size, next)) {
            let Some(entry) = next.entry(&self.sns) else { continue };
            size += entry.size;
            if size > MAX_BYTES {
                messages.push_front(next);
                break;
            }
            taken.push(next);
            entries.push(entry);
        }
        if !messages.is_empty() {
            let waiting = &mut self.sns.queue.lock().waiting;
            messages.into_iter().rev().for_each(|rest| waiting.push_front(rest));
        }
        (taken, entries)
    }
}

/// For a worker that panics, or whose runtime ends.
impl Drop for Worker {
    fn drop(&mut self) {
        self.sns.queue.lock().workers -= usize::from(self.counted);
    }
}
