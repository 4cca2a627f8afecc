//! Claims, and the locks that make their takers queue.
//!
//! Of two transactions that write one document, MongoDB aborts the second. So a transaction first
//! takes a lock outside itself, and waits there. The claim's unique id alone keeps it single: a
//! lock that is lost can cost a transaction, but never admits a second winner.

use std::{collections::HashMap, time::Duration};

use futures_util::TryStreamExt;
use mongodb::{
    Collection,
    bson::{Bson, Document, doc, oid::ObjectId},
    error::{Error, Result},
    options::ReadConcern,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::{MongoStore, MongoTransaction, collections::Collections, errors::unless_duplicate};
use crate::{
    store::{Claim, Claimed},
    time::millis,
    uncancellable::detach,
};

/// A lock that is not renewed for this long belongs to a process that has died or frozen.
const LOCK_LASTS: Duration = Duration::from_secs(6);
const RENEW_EVERY: Duration = Duration::from_secs(2);
/// Under the minute that MongoDB gives the waiting transaction.
const LONGEST_WAIT: Duration = Duration::from_secs(50);
const PAUSES: [Duration; 2] = [Duration::from_millis(2), Duration::from_millis(100)];
const SWEEP_BATCH: usize = 1000;

/// What one transaction has claimed and locked. Dropping it frees the locks.
#[derive(Default)]
pub(super) struct Claims {
    /// The message ids by scope and key, which no read outside the transaction can see yet.
    taken: HashMap<(String, String), String>,
    locks: Option<Locks>,
}

struct Locks {
    holder: ObjectId,
    ids: watch::Sender<Vec<Document>>,
}

/// What came of trying a lock.
enum Attempt {
    Locked,
    /// Locked, in place of this session, which had stopped renewing it.
    Lapsed(Document),
    Busy,
}

impl Locks {
    fn new(collection: Collection<Document>) -> Self {
        let (holder, (ids, mut watched)) = (ObjectId::new(), watch::channel(Vec::new()));
        detach(async move {
            let mut renewed_at = Instant::now();
            loop {
                let dropped = timeout(RENEW_EVERY, watched.wait_for(|_| false)).await.is_ok();
                let own = doc! {"_id": {"$in": watched.borrow().clone()}, "holder": holder};
                // A lock that cannot be reached expires.
                if dropped {
                    return drop(collection.delete_many(own).await);
                }
                let now = Instant::now();
                let renewal = doc! {"$inc": {"expires_at": millis(now - renewed_at)}};
                if collection.update_many(own, renewal).await.is_ok() {
                    renewed_at = now;
                }
            }
        });
        Self { holder, ids }
    }
}

impl MongoStore {
    pub(super) async fn take_claim(
        &self,
        MongoTransaction { session, claims, .. }: &mut MongoTransaction,
        claim: &Claim,
    ) -> Result<Claimed> {
        let name = (claim.scope.clone(), claim.key.clone());
        if let Some(first) = claims.taken.get(&name) {
            return Ok(Claimed::Before(first.clone()));
        }
        let id = doc! {"scope": &claim.scope, "key": &claim.key};
        let locks = claims.locks.get_or_insert_with(|| Locks::new(self.collections.locks.clone()));
        locks.ids.send_modify(|ids| ids.push(id.clone()));
        let (give_up, [mut pause, longest_pause]) = (Instant::now() + LONGEST_WAIT, PAUSES);
        let (now, has_expired_claim) = loop {
            let now = self.clock.now().await?;
            let attempt = self.lock(&id, locks.holder, session.id(), now).await?;
            // By its id alone, which needs no plan.
            let stored = self.collections.claims.find_one(doc! {"_id": &id});
            let stored = stored.read_concern(ReadConcern::majority()).await;
            if let Ok(Some(first)) = &stored
                && first.get_i64("expires_at").is_ok_and(|at| at > now)
            {
                return Ok(Claimed::Before(first.get_str("message_id").unwrap_or_default().into()));
            }
            // Only now, since a session whose claim is committed may have gone on to other work.
            // But even if the read has failed, since no other record of that session is left.
            if let Attempt::Lapsed(other) = &attempt {
                self.collections.kill_sessions(vec![other.clone()]).await?;
            }
            let stored = stored?;
            match attempt {
                Attempt::Locked => break (now, stored.is_some()),
                // It may have committed just before its end.
                Attempt::Lapsed(_) => {}
                Attempt::Busy if Instant::now() >= give_up => {
                    return Err(Error::custom(format!(
                        "another transaction has held the same dedupe key or inbox id for {LONGEST_WAIT:?}"
                    )));
                }
                Attempt::Busy => {
                    sleep(pause).await;
                    pause = longest_pause.min(pause * 2);
                }
            }
        };
        let expires_at = now + millis(claim.lasts);
        let taken = doc! {"_id": &id, "message_id": &claim.message_id, "expires_at": expires_at};
        if has_expired_claim {
            let expired = doc! {"_id": id, "expires_at": {"$lte": now}};
            self.collections
                .claims
                .replace_one(expired, taken)
                .upsert(true)
                .session(session)
                .await?;
        } else {
            self.collections.claims.insert_one(taken).session(session).await?;
        }
        claims.taken.insert(name, claim.message_id.clone());
        Ok(Claimed::First)
    }

    async fn lock(
        &self,
        id: &Document,
        holder: ObjectId,
        session: &Document,
        now: i64,
    ) -> Result<Attempt> {
        let (locks, expires_at) = (&self.collections.locks, now + millis(LOCK_LASTS));
        let lock = doc! {"_id": id, "holder": holder, "session": session, "expires_at": expires_at};
        // As a rule there is none, and an insert is much quicker than an upsert.
        if unless_duplicate(locks.insert_one(&lock).await)?.is_some() {
            return Ok(Attempt::Locked);
        }
        let free = doc! {"_id": id, "$or": [{"expires_at": {"$lte": now}}, {"holder": holder}]};
        let replace = locks.find_one_and_replace(free, lock).upsert(true);
        let Some(before) = unless_duplicate(replace.await)? else { return Ok(Attempt::Busy) };
        let lapsed = before.as_ref().and_then(|lock| lock.get_document("session").ok());
        Ok(lapsed
            .filter(|other| *other != session)
            .cloned()
            .map_or(Attempt::Locked, Attempt::Lapsed))
    }

    /// Returns whether more remain.
    pub(super) async fn sweep_claims(&self, now: i64, abandoned: i64) -> Result<bool> {
        let Collections { claims, locks, .. } = &self.collections;
        locks.delete_many(doc! {"expires_at": {"$lt": abandoned}}).await?;
        let mut expired = doc! {"expires_at": {"$lte": now}};
        let ids =
            claims.find(expired.clone()).projection(doc! {"_id": 1}).limit(SWEEP_BATCH as i64);
        let ids: Vec<Document> = ids.await?.try_collect().await?;
        if !ids.is_empty() {
            let ids = Bson::from_iter(ids.iter().filter_map(|claim| claim.get("_id").cloned()));
            expired.insert("_id", doc! {"$in": ids});
            claims.delete_many(expired).await?;
        }
        Ok(ids.len() == SWEEP_BATCH)
    }
}
