//! A billing service that makes one invoice for each order, however often the order arrives.
//!
//! With `AMQP_URL` it consumes `QUEUE`, which `orders` fills. Without, it is handed one order twice.
//! It reads `DATABASE_URL` too.

mod common;

use axum_outbox::{Destination, Inbox, Message};
use common::order;
use futures_util::TryStreamExt;
use lapin::{Connection, options::QueueDeclareOptions};
use sea_orm::{
    ConnectionTrait,
    sea_query::{Expr, Query},
};

#[tokio::main]
async fn main() -> common::Outcome {
    let db = common::database().await?;
    db.execute_unprepared("CREATE TABLE IF NOT EXISTS invoices (order_id BIGINT NOT NULL)").await?;
    axum_outbox::migrate(&db).await?;
    // The destination's name keeps these rows apart from those of `orders`, if they share a database.
    let outbox = axum_outbox::OutboxHandle::builder(db)
        .destination(Destination::new("billing", common::printer()))
        .build()?;
    let (relay, inbox) = (outbox.start().await?, outbox.inbox("billing"));

    if let Some(url) = common::setting("AMQP_URL") {
        return consume(&url, &inbox).await;
    }
    let id = uuid::Uuid::now_v7().to_string();
    for _ in 0..2 {
        bill(&inbox, &id, br#"{"id":1,"customer":"ada","item":"tea","quantity":2}"#).await?;
    }
    relay.shutdown().await;
    Ok(())
}

async fn bill(inbox: &Inbox, message_id: &str, payload: &[u8]) -> common::Outcome {
    let order: order::Model = serde_json::from_slice(payload)?;
    let Some(outbox) = inbox.begin(message_id).await? else {
        println!("skipped a copy of order {}", order.id);
        return Ok(());
    };
    outbox
        .execute(
            Query::insert()
                .into_table("invoices")
                .columns(["order_id"])
                .values([Expr::val(order.id)])?,
        )
        .await?;
    outbox.write(Message::json("invoices", &order.id)?.key(&order.customer)).await?;
    // The inbox entry, the invoice and the message commit together.
    Ok(outbox.commit().await?)
}

async fn consume(url: &str, inbox: &Inbox) -> common::Outcome {
    let channel = Connection::connect(url, Default::default()).await?.create_channel().await?;
    let queue = channel
        .queue_declare(common::queue().into(), QueueDeclareOptions::durable(), Default::default())
        .await?;
    channel.basic_qos(100, Default::default()).await?;
    let mut deliveries = channel
        .basic_consume(queue.name().clone(), "".into(), Default::default(), Default::default())
        .await?;
    println!("consuming {}", queue.name());
    while let Some(delivery) = deliveries.try_next().await? {
        let id = delivery.properties.message_id().as_ref().map_or("", |id| id.as_str());
        if id.trim().is_empty() {
            delivery.reject(Default::default()).await?;
            continue;
        }
        bill(inbox, id, &delivery.data).await?;
        // A crash before this line only makes a copy, which the inbox skips.
        delivery.ack(Default::default()).await?;
    }
    Ok(())
}
