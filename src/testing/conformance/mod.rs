//! The suites that the built-in stores and transports pass, for running on your own.
//!
//! ```
//! # #[tokio::main] async fn main() {
//! use axum_outbox::{store::MemoryStore, testing::conformance};
//!
//! conformance::check_store(MemoryStore::new()).await;
//! # }
//! ```

mod leases;
mod probe;
mod rows;
mod transactions;
mod transport;

use self::probe::Probe;
pub use self::transport::{Received, Receiver, check_transport};
use crate::store::Store;

/// Checks a migrated, empty store against the contracts of its three traits.
///
/// # Panics
///
/// At the first breach, with the name of the case.
pub async fn check_store<S: Store>(store: S) {
    store.check().await.expect("the store is migrated");
    macro_rules! run {
        ($($module:ident::$case:ident),* $(,)?) => {$(
            eprintln!("store conformance: {}", stringify!($case));
            Box::pin($module::$case(Probe::new(&store, stringify!($case)))).await;
        )*};
    }
    run!(
        transactions::commit_stores_and_rollback_does_not,
        transactions::messages_come_back_as_they_went_in,
        transactions::positions_follow_the_order_of_writing,
        transactions::a_claim_is_taken_once_until_it_expires,
        transactions::concurrent_claims_have_one_winner,
        leases::a_partition_has_one_holder,
        leases::an_expired_lease_stands_until_it_is_taken,
        leases::a_lease_that_is_not_held_reads_and_changes_nothing,
        leases::a_repeated_or_late_settlement_changes_nothing,
        leases::a_heartbeat_tells_of_work_and_pauses,
        rows::a_fetch_keeps_to_its_partitions_and_limits,
        rows::a_change_needs_its_id_and_state_to_match,
        rows::an_id_is_matched_as_one_text,
        rows::an_update_is_stored_whole,
        rows::held_rows_block_their_own_key_only,
        rows::a_release_makes_the_first_parked_rows_due,
        rows::a_requeued_row_takes_a_new_position,
        rows::operators_can_count_and_select,
    );
    store.close().await;
}
