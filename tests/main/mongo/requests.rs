//! The layer and the extractor over a session's transaction.

use std::sync::Arc;

use axum::{Router, http::StatusCode, routing::post};
use axum_outbox::{Builder, MongoStore, Tables};
use mongodb::{bson::doc, options::WriteConcern};

use super::{Mongo, Outbox};
use crate::{
    app::call,
    examples::orders_reach_pika,
    support::{Sink, commit, message},
};

async fn request<F>(mongo: &Arc<Mongo>, handler: fn(Arc<Mongo>, Outbox) -> F) -> u16
where
    F: Future<Output = StatusCode> + Send + 'static,
{
    let (layer, mongo) = (mongo.writer().layer(), mongo.clone());
    let route = post(move |outbox: Outbox| handler(mongo.clone(), outbox));
    call(Router::new().route("/", route).layer(layer), "/").await.0.as_u16()
}

async fn save_a(mongo: Arc<Mongo>, mut outbox: Outbox) -> StatusCode {
    mongo.save(&mut outbox, "a").await;
    StatusCode::OK
}

#[tokio::test]
async fn the_response_decides() {
    let mongo = Arc::new(Mongo::new().await);
    let refuse = |mongo: Arc<Mongo>, mut outbox| async move {
        mongo.save(&mut outbox, "refused").await;
        StatusCode::CONFLICT
    };
    assert_eq!(request(&mongo, refuse).await, 409);
    assert_eq!(request(&mongo, save_a).await, 200);
    mongo.assert_saved(&["a"]).await;
}

#[tokio::test]
async fn a_swallowed_error_commits_nothing() {
    let mongo = Arc::new(Mongo::new().await);
    let swallow = |mongo: Arc<Mongo>, mut outbox: Outbox| async move {
        mongo.save(&mut outbox, "a").await;
        let (items, mut session) = (mongo.items(), outbox.session().await.unwrap());
        items.insert_one(doc! {"_id": "a"}).session(&mut session).await.unwrap_err();
        StatusCode::OK
    };
    assert_eq!(request(&mongo, swallow).await, 500);
    mongo.assert_saved(&[]).await;
}

#[tokio::test]
async fn nothing_follows_a_transaction_that_was_ended_through_its_session() {
    let mongo = Arc::new(Mongo::new().await);
    let abort = |mongo: Arc<Mongo>, mut outbox: Outbox| async move {
        mongo.save(&mut outbox, "a").await;
        outbox.session().await.unwrap().abort_transaction().await.unwrap();
        StatusCode::OK
    };
    assert_eq!(request(&mongo, abort).await, 500);
    mongo.assert_saved(&[]).await;
}

#[tokio::test]
async fn a_commit_whose_outcome_is_unknown_is_asked_for_again() {
    let mongo = Arc::new(Mongo::new().await);
    // More often than the driver repeats it by itself.
    let no_majority = doc! {"code": 64, "errmsg": "waiting for replication timed out"};
    let fault = doc! {"failCommands": ["commitTransaction"], "writeConcernError": no_majority};
    let _turn = mongo.inject(4, fault).await;
    assert_eq!(request(&mongo, save_a).await, 200);
    mongo.assert_saved(&["a"]).await;
}

#[tokio::test]
async fn only_a_transaction_of_messages_alone_is_run_again() {
    let mongo = Mongo::new().await;
    let (handle, write_conflict) = (mongo.writer(), 112);
    let _turn = mongo
        .inject(3, doc! {"failCommands": ["commitTransaction"], "errorCode": write_conflict})
        .await;
    let mut outbox = handle.begin();
    mongo.save(&mut outbox, "with a document").await;
    let error = outbox.commit().await.unwrap_err();
    assert!(MongoStore::is_transient(&error), "{error}");

    commit(&handle, [message("key", "alone")]).await;
    assert_eq!(mongo.payloads().await, ["alone"]);
}

#[tokio::test]
async fn writers_of_one_key_do_not_conflict_and_keep_commit_order() {
    let mongo = Mongo::new().await;
    let handle = mongo.writer();
    let (mut first, mut second) = (handle.begin(), handle.begin());
    mongo.save(&mut second, "b").await;
    mongo.save(&mut first, "a").await;
    first.commit().await.unwrap();
    second.commit().await.unwrap();
    mongo.assert_saved(&["a", "b"]).await;
}

#[tokio::test]
async fn a_slow_write_elsewhere_makes_no_transaction_conflict() {
    let (mongo, elsewhere) = (Mongo::new().await, Mongo::new().await);
    let (handle, admin) = (mongo.writer(), elsewhere.db.client().database("admin"));
    handle.start().await.unwrap();
    let (hang, slow) = ("hangAfterCollectionInserts", elsewhere.items());
    let set = |mode: &str| {
        let data = doc! {"collectionNS": slow.namespace().to_string()};
        admin.run_command(doc! {"configureFailPoint": hang, "mode": mode, "data": data})
    };
    let entered = set("alwaysOn").await.unwrap().get("count").cloned().unwrap();
    let entered = mongodb::bson::from_bson::<i64>(entered).unwrap();

    let mut outbox = handle.begin();
    let meanwhile = async {
        let wait =
            doc! {"waitForFailPoint": hang, "timesEntered": entered + 1, "maxTimeMS": 30_000};
        let waited = admin.run_command(wait).await;
        // The server's record of a pooled session is such a write too.
        let (items, alone) = (mongo.items(), WriteConcern::nodes(1));
        items.insert_one(doc! {"_id": "a"}).write_concern(alone).await.unwrap();
        let mut session = outbox.session().await.unwrap();
        let found = items.find_one_and_delete(doc! {"_id": "a"}).session(&mut session).await;
        set("off").await.and(waited).and(found)
    };
    let (_, found) = tokio::try_join!(slow.insert_one(doc! {}).into_future(), meanwhile).unwrap();
    assert!(found.is_some(), "the transaction began before a write that had been answered");
    mongo.save(&mut outbox, "b").await;
    outbox.commit().await.unwrap();
    mongo.assert_saved(&["b"]).await;
}

#[tokio::test]
async fn a_missing_migration_is_named_and_any_number_may_run_it() {
    let mongo = Mongo::unmigrated().await;
    let store = || MongoStore::new(mongo.db.clone(), Tables::new().prefix("shop_"));
    let handle = Builder::new(store()).transport(Sink::new()).build().unwrap();
    let error = handle.start().await.unwrap_err().to_string();
    assert!(error.contains("axum-outbox migrate --prefix shop_"), "{error}");

    futures_util::future::try_join_all((0..5).map(|_| async { store().migrate().await }))
        .await
        .unwrap();
    handle.start().await.unwrap();

    mongo.db.collection("outbox").insert_one(doc! {"mine": true}).await.unwrap();
    assert!(
        mongo.store().migrate().await.unwrap_err().to_string().contains("is not axum-outbox's")
    );
    let too_large = mongo.builder(Sink::new()).max_payload(16 << 20).build();
    assert!(too_large.unwrap_err().to_string().contains("lower `max_payload`"));
}

#[tokio::test]
async fn the_example_reaches_pika_in_order_and_a_409_sends_nothing() {
    let mongo = Mongo::unmigrated().await;
    orders_reach_pika("mongodb", &mongo.url, mongo.until_empty()).await;
}

#[tokio::test]
async fn an_isolation_level_is_refused() {
    let (mongo, level) = (Mongo::unmigrated().await, sea_orm::IsolationLevel::Serializable);
    let at_start = mongo.builder(Sink::new()).isolation_level(level).build().unwrap_err();
    let later = mongo.writer().begin().set_isolation_level(level).unwrap_err();
    for error in [at_start, later] {
        assert!(error.to_string().contains("no isolation levels"), "{error}");
    }
}
