//! Dedupe keys and the inbox on MongoDB, where a plain conflict would abort the transaction.

use std::time::Duration;

use futures_util::future::join_all;
use mongodb::bson::{Document, doc};

use super::Mongo;
use crate::support::{message, until};

#[tokio::test]
async fn concurrent_repeats_store_one_message_and_all_commit() {
    let mongo = Mongo::new().await;
    let handle = mongo.writer();
    let write = async |number: i32| {
        let (mut outbox, items) = (handle.begin(), mongo.items());
        items
            .insert_one(doc! {"_id": number})
            .session(&mut outbox.session().await.unwrap())
            .await
            .unwrap();
        let repeat = || message("key", "once").dedupe("same", Duration::from_secs(3600));
        let id = outbox.write(repeat()).await.unwrap();
        assert_eq!(outbox.write(repeat()).await.unwrap(), id);
        outbox.commit().await.unwrap();
        id
    };
    let ids = join_all((0..8).map(write)).await;
    assert!(ids.iter().all(|id| *id == ids[0]));
    assert_eq!(mongo.payloads().await, ["once"]);
    assert_eq!(mongo.items().count_documents(doc! {}).await.unwrap(), 8);
}

#[tokio::test]
async fn a_redelivery_has_no_second_effect() {
    let mongo = Mongo::new().await;
    let inbox = mongo.writer().inbox("billing");
    let mut undone = inbox.begin("id").await.unwrap().unwrap();
    mongo.save(&mut undone, "undone").await;
    let (copy, ()) = tokio::join!(inbox.begin("id"), async { undone.rollback().await.unwrap() });
    let mut outbox = copy.unwrap().expect("the first was rolled back");
    mongo.save(&mut outbox, "effect").await;
    outbox.commit().await.unwrap();
    assert!(inbox.begin("id").await.unwrap().is_none());
    mongo.assert_saved(&["effect"]).await;
}

#[tokio::test]
async fn a_copy_takes_over_from_a_consumer_that_has_frozen() {
    let mongo = Mongo::new().await;
    let inbox = mongo.writer().inbox("billing");
    let mut frozen = inbox.begin("id").await.unwrap().unwrap();
    mongo.save(&mut frozen, "effect").await;
    let lapse = doc! {"$set": {"expires_at": 0}};
    mongo.db.collection::<Document>("outbox_locks").update_one(doc! {}, lapse).await.unwrap();

    let mut outbox = inbox.begin("id").await.unwrap().unwrap();
    mongo.save(&mut outbox, "effect").await;
    outbox.commit().await.unwrap();
    frozen.commit().await.unwrap_err();
    mongo.assert_saved(&["effect"]).await;
}

#[tokio::test]
async fn a_lock_that_outlived_its_commit_aborts_nobody() {
    let mongo = Mongo::new().await;
    let (handle, locks) = (mongo.writer(), mongo.db.collection::<Document>("outbox_locks"));
    let inbox = handle.inbox("billing");
    let first = inbox.begin("id").await.unwrap().unwrap();
    let mut lock = locks.find_one(doc! {}).await.unwrap().unwrap();
    first.commit().await.unwrap();
    until("the release", async || locks.count_documents(doc! {}).await.unwrap() == 0).await;

    // As if the release had failed, and the driver had given the session to other work.
    let mut other = handle.begin();
    mongo.save(&mut other, "unrelated").await;
    lock.extend(doc! {"expires_at": 0, "session": other.session().await.unwrap().id()});
    locks.insert_one(lock).await.unwrap();
    assert!(inbox.begin("id").await.unwrap().is_none());
    other.commit().await.unwrap();
}
