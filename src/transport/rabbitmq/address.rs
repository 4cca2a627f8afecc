//! Reads broker URLs as people write them.

use lapin::uri::AMQPUri;
use sea_orm::DbErr;

use crate::text::bare;

/// RabbitMQ proposes 60 seconds, with which an idle connection's death goes unnoticed for 120.
const HEARTBEAT_SECONDS: u16 = 15;

pub(super) fn parse(urls: &str) -> Result<Vec<AMQPUri>, DbErr> {
    // A comma may also be part of a password, so only one before a scheme separates.
    let mut parts: Vec<String> = Vec::new();
    for part in bare(urls).trim_end_matches(',').split(',') {
        let scheme =
            part.trim_start().split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase());
        match parts.last_mut() {
            Some(url) if !matches!(scheme.as_deref(), Some("amqp" | "amqps")) => {
                *url = format!("{url},{part}")
            }
            _ => parts.push(part.to_owned()),
        }
    }
    parts.iter().map(|url| parse_one(url).map_err(invalid)).collect()
}

fn parse_one(url: &str) -> Result<AMQPUri, String> {
    let mut uri: AMQPUri = url.parse()?;
    // Part of the password was then read as the host, and would be looked up and logged.
    let after_host = url.split_once("://").and_then(|(_, rest)| rest.split_once(['/', '?']));
    if after_host.is_some_and(|(_, rest)| rest.contains('@')) {
        return Err("it has a `/` or `?` before an `@`".into());
    }
    if uri.authority.host.contains(',') || after_host.is_some_and(|(_, rest)| rest.contains(',')) {
        return Err(
            "it lists hosts, but each node needs a whole URL; in a vhost, a comma is %2C".into()
        );
    }
    // By the specification a trailing slash names the empty virtual host, which nobody has.
    if uri.vhost.is_empty() {
        uri.vhost = "/".into();
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(uri)
}

/// lapin's errors never quote credentials.
fn invalid(cause: String) -> DbErr {
    DbErr::Custom(format!(
        "the RabbitMQ URL is not valid ({cause}): write it as amqp://user:password@host:5672/vhost, \
         with / # ? and % in a password percent-encoded"
    ))
}

/// The address without its credentials.
pub(super) fn label(uri: &AMQPUri) -> String {
    format!("{}:{}", uri.authority.host, uri.authority.port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_spellings_are_read_alike() {
        let clean = parse("amqp://u:p@mq:5672/%2f").unwrap();
        for url in [
            "amqp://u:p@mq",
            "amqp://u:p@mq/",
            "AMQP://u:p@mq//",
            " amqp://u:p@mq\r\n",
            "\"amqp://u:p@mq\"",
        ] {
            assert_eq!(parse(url).unwrap(), clean, "{url:?}");
        }
    }

    #[test]
    fn commas_separate_urls_but_not_passwords() {
        let uris = parse("amqp://u:a,b@one, amqps://u:a,b@two,").unwrap();
        assert_eq!(uris.iter().map(label).collect::<Vec<_>>(), ["one:5672", "two:5671"]);
        assert_eq!(uris[1].authority.userinfo.password, "a,b");
    }

    #[test]
    fn errors_name_the_form_and_hide_the_password() {
        let bad = [
            "",
            "mq:5672",
            "http://u:hunter2@mq",
            "amqp://u:hunter2#x@mq",
            "amqp://u:1/hunter2@mq",
            "amqp://u:hunter2@a,b",
            "amqp://u:hunter2@a/shop,b/shop",
            "amqp://u:p@hunter2/x@mq",
        ];
        for url in bad {
            let error = parse(url).unwrap_err().to_string();
            assert!(
                error.contains("amqp://user:password@host") && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
