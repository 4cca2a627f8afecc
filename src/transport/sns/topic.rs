//! A topic's ARN.

use sea_orm::DbErr;

use crate::text::bare;

#[derive(Clone)]
pub(super) struct Topic {
    pub(super) arn: String,
    pub(super) region: String,
    pub(super) fifo: bool,
}

impl Topic {
    pub(super) fn parse(arn: &str) -> Result<Self, DbErr> {
        let arn = bare(arn);
        let stem = arn.strip_suffix(".fifo").unwrap_or(arn);
        let word = |part: &&str| {
            !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        let parts: Vec<_> = stem.split(':').collect();
        match parts[..] {
            ["arn", _, "sns", region, _, _] if parts.iter().all(word) => {
                Ok(Self { arn: arn.into(), region: region.into(), fifo: stem != arn })
            }
            _ => Err(DbErr::Custom(
                "invalid SNS topic: give its whole ARN, such as \
                 arn:aws:sns:eu-west-1:123456789012:orders.fifo"
                    .into(),
            )),
        }
    }
}
