//! The ARN, the environment, and what the feature must not do to other clients.

use axum_outbox::Sns;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use crate::{
    examples::orders_of_ada,
    support::{
        Example, service_url,
        sns::{Topic, arn, client},
        soon,
    },
};

#[tokio::test]
async fn only_a_topics_arn_is_taken() {
    let new = |arn: &str| Sns::new(client(&service_url("SNS_URL")), arn);
    let sns = new(&format!(" '{}'\r\n", arn("orders.fifo"))).unwrap();
    assert_eq!(format!("{sns:?}"), format!("Sns {{ topic: {:?}, .. }}", arn("orders.fifo")));
    for wrong in ["", "orders", &arn(""), &arn("a:subscription"), &arn("a").replace("sns", "sqs")] {
        assert!(new(wrong).unwrap_err().to_string().contains("whole ARN"), "{wrong}");
    }
}

#[tokio::test]
async fn the_example_publishes_in_order_and_a_409_sends_nothing() {
    let mut topic = Topic::new(true).await;
    let mut example = Example::start(
        "sns",
        &[
            ("TOPIC_ARN", &topic.arn),
            ("AWS_ENDPOINT_URL", &topic.endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ],
    );
    let created = orders_of_ada(&example.url().await).await;

    let mut read = Vec::new();
    while read.len() < created.len() {
        let notice = soon("an order", topic.next()).await;
        assert_eq!(notice.group(), "ada");
        read.push(String::from_utf8(notice.payload()).unwrap());
        read.dedup();
    }
    assert_eq!(read, created);
}

/// With `verify-ca`, sqlx asks rustls for its default provider, and panics if the build has two.
#[tokio::test]
async fn the_feature_leaves_rustls_with_one_provider() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://app@{}/shop?sslmode=verify-ca", listener.local_addr().unwrap());
    let server = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        // PostgreSQL's request for TLS, and its consent.
        socket.read_exact(&mut [0; 8]).await.unwrap();
        socket.write_all(b"S").await.unwrap();
        socket.read_u8().await.unwrap()
    };
    const HANDSHAKE: u8 = 22;
    tokio::select! {
        biased;
        first_byte = server => assert_eq!(first_byte, HANDSHAKE),
        ended = sea_orm::Database::connect(url) => panic!("{ended:?}"),
    }
}
