use std::time::Duration;

use super::probe::{HOUR, Probe, change, everything, hold, ids};
use crate::store::{
    Action, Change, Failures, Fetch, Filter, NewRow, Page, Partitions, Release, State, Store,
    Update,
};

const NOW: Option<Duration> = Some(Duration::ZERO);

pub(super) async fn a_fetch_keeps_to_its_partitions_and_limits(probe: Probe<'_, impl Store>) {
    let row = |id, partition| NewRow { partition, ..probe.row(id, None) };
    let elsewhere = NewRow { destination: probe.destination.to_uppercase().into(), ..row("xx", 1) };
    probe
        .commit(&[row("aa", 1), row("yy", 33), elsewhere, row("bb", 2), row("cc", 1), row("zz", 0)])
        .await;
    let all = everything(&probe.lease("relay", Partitions(0b110), HOUR).await);

    let page = probe.fetch(&all).await;
    assert_eq!((ids(&page), page.more_ready, page.due_in), (vec!["aa", "bb", "cc"], false, None));
    let known = vec![page.rows[1].message.position];
    assert_eq!(ids(&probe.fetch(&Fetch { known, ..all.clone() }).await), ["aa", "cc"]);
    for fetch in [Fetch { ready: 2, ..all.clone() }, Fetch { bytes: 3, ..all.clone() }] {
        let page = probe.fetch(&fetch).await;
        assert_eq!((ids(&page), page.more_ready), (vec!["aa", "bb"], true));
        assert_eq!(page.rows[1].message.payload, "bb");
    }
    assert!(probe.fetch(&Fetch { ready: 0, ..all }).await.rows.is_empty());
}

pub(super) async fn a_change_needs_its_id_and_state_to_match(probe: Probe<'_, impl Store>) {
    let (lease, rows) =
        probe.fill(&[("a", "key"), ("b", "key"), ("c 'é'", "key"), ("d", "key")]).await;
    let delete = |index: usize| change(&rows[index], Action::Delete);
    let mismatches = vec![
        Change { message_id: "A".into(), ..delete(0) },
        Change { from: &[State::Dead], ..delete(1) },
    ];
    assert_eq!(probe.store.amend(&mismatches).await.unwrap(), 0);
    assert!(probe.settle(&lease, [mismatches, vec![delete(2)]].concat(), vec![]).await);
    assert_eq!(probe.store.amend(&[delete(2), delete(3)]).await.unwrap(), 1);
    assert_eq!(ids(&probe.fetch(&everything(&lease)).await), ["a", "b"]);
}

pub(super) async fn an_id_is_matched_as_one_text(probe: Probe<'_, impl Store>) {
    let (lease, rows) = probe.fill(&["a", "a,b", "NULL", " a b", ""].map(|id| (id, "key"))).await;
    let delete = |row| change(row, Action::Delete);
    let listed = Change { message_id: "a,b".into(), ..delete(&rows[0]) };
    assert_eq!(probe.store.amend(&[listed]).await.unwrap(), 0);
    for row in &rows[1..] {
        assert!(probe.settle(&lease, vec![delete(row)], vec![]).await);
    }
    assert_eq!(ids(&probe.fetch(&everything(&lease)).await), ["a"]);
}

pub(super) async fn an_update_is_stored_whole(probe: Probe<'_, impl Store>) {
    let (lease, rows) = probe.fill(&[("now", "a"), ("later", "b"), ("dead", "c")]).await;
    let error = "it said 'no'; \\ é";
    let fail = |index: usize, state, due_in, count| {
        let failures =
            Some(Failures { count, retried_for: HOUR * count, last_error: Some(error.into()) });
        change(
            &rows[index],
            Action::Update(Update { state, due_in, holds_key: Some(index > 0), failures }),
        )
    };
    let changes = vec![
        fail(0, State::Retrying, NOW, 1),
        fail(1, State::Retrying, Some(HOUR), 2),
        fail(2, State::Dead, None, 3),
    ];
    assert!(probe.settle(&lease, changes, vec![]).await);

    let records = probe.records().await;
    let seen: Vec<_> = records
        .iter()
        .map(|record| (record.state, record.holds_key, record.message.failures))
        .collect();
    assert_eq!(
        seen,
        [(State::Retrying, false, 1), (State::Retrying, true, 2), (State::Dead, true, 3)]
    );
    assert!(records.iter().all(|record| record.last_error.as_deref() == Some(error)));
    let gap = records[1].due_at_ms.unwrap() - records[0].due_at_ms.unwrap();
    assert!((3_590_000..3_610_000).contains(&gap) && records[2].due_at_ms.is_none());
    let page = probe.fetch(&everything(&lease)).await;
    assert_eq!((ids(&page), page.rows[0].retried_for), (vec!["now"], HOUR));

    // What an update does not name stays as it was.
    let revive = Update { state: State::Retrying, due_in: NOW, holds_key: None, failures: None };
    assert_eq!(probe.store.amend(&[change(&rows[2], Action::Update(revive))]).await.unwrap(), 1);
    let row = &probe.fetch(&everything(&lease)).await.rows[1];
    assert_eq!((row.holds_key, row.message.failures, row.retried_for), (true, 3, HOUR * 3));
}

pub(super) async fn held_rows_block_their_own_key_only(probe: Probe<'_, impl Store>) {
    let keys = [
        ("before", "e"),
        ("head", "e"),
        ("after", "e"),
        ("case", "E"),
        ("accent", "é"),
        ("space", "e "),
    ];
    let (lease, rows) = probe.fill(&keys).await;
    let blocked = |page: Page| {
        Vec::from_iter(
            page.rows.into_iter().filter(|row| row.blocked).map(|row| row.message.id.clone()),
        )
    };
    assert!(probe.settle(&lease, vec![hold(&rows[1], State::Dead, None)], vec![]).await);
    assert_eq!(blocked(probe.fetch(&everything(&lease)).await), ["after"]);

    // The relay minds the rows that it has, or is getting.
    let known = vec![rows[1].message.position];
    assert!(blocked(probe.fetch(&Fetch { known, ..everything(&lease) }).await).is_empty());
    assert!(probe.settle(&lease, vec![hold(&rows[1], State::Retrying, NOW)], vec![]).await);
    assert!(blocked(probe.fetch(&everything(&lease)).await).is_empty());
    assert_eq!(blocked(probe.fetch(&Fetch { due: 0, ..everything(&lease) }).await), ["after"]);
}

pub(super) async fn a_release_makes_the_first_parked_rows_due(probe: Probe<'_, impl Store>) {
    let (lease, rows) =
        probe.fill(&[("head", "k"), ("1", "k"), ("other", "K"), ("2", "k"), ("3", "k")]).await;
    let mut changes: Vec<_> = rows.iter().map(|row| hold(row, State::Parked, None)).collect();
    changes[0] = hold(&rows[0], State::Dead, None);
    let release = |count| vec![Release { key: "k".into(), count }];
    assert!(probe.settle(&lease, changes, release(1)).await);
    assert!(probe.fetch(&everything(&lease)).await.rows.is_empty());

    assert!(probe.settle(&lease, vec![change(&rows[0], Action::Delete)], release(2)).await);
    assert_eq!(ids(&probe.fetch(&everything(&lease)).await), ["1", "2"]);
    let page = probe.fetch(&Fetch { due: 1, ..everything(&lease) }).await;
    assert_eq!((ids(&page), page.due_in), (vec!["1"], NOW));
}

pub(super) async fn a_requeued_row_takes_a_new_position(probe: Probe<'_, impl Store>) {
    let delayed = |id, delay| NewRow { delay, ..probe.row(id, Some("key")) };
    probe
        .commit(&[delayed("first", NOW), delayed("second", NOW), delayed("later", Some(HOUR))])
        .await;
    let (lease, rows) = probe.fill(&[("plain", "key")]).await;
    let states: Vec<_> = rows.iter().map(|row| (row.state, row.blocked)).collect();
    assert_eq!(states, [(State::Delayed, false), (State::Delayed, false), (State::Ready, false)]);

    let changes = vec![change(&rows[1], Action::Requeue), change(&rows[0], Action::Requeue)];
    // Twice, as after a reply that was lost.
    for changes in [changes.clone(), changes] {
        assert!(probe.settle(&lease, changes, vec![]).await);
    }
    let page = probe.fetch(&everything(&lease)).await;
    assert_eq!(ids(&page), ["plain", "first", "second"]);
    assert!(
        page.rows
            .iter()
            .all(|row| row.state == State::Ready && row.message.payload == row.message.id)
    );

    probe.store.advance(HOUR).await.unwrap();
    assert_eq!(ids(&probe.fetch(&Fetch { ready: 0, ..everything(&lease) }).await), ["later"]);
}

pub(super) async fn operators_can_count_and_select(probe: Probe<'_, impl Store>) {
    let (lease, rows) = probe.fill(&[("a", "x"), ("b", "y"), ("c", "y")]).await;
    assert!(probe.settle(&lease, vec![hold(&rows[1], State::Dead, None)], vec![]).await);
    let mut counts = probe.store.counts().await.unwrap();
    counts.retain(|count| *count.destination == *probe.destination);
    counts.sort_by_key(|count| count.state);
    let counts: Vec<_> =
        counts.iter().map(|count| (count.topic.as_str(), count.state, count.rows)).collect();
    assert_eq!(counts, [("topic", State::Ready, 2), ("topic", State::Dead, 1)]);

    assert!(probe.store.destinations().await.unwrap().contains(&probe.destination.to_string()));
    assert!(probe.settle(&lease, vec![hold(&rows[2], State::Parked, None)], vec![]).await);
    let keys = ["x", "y"].map(|key| (&*probe.destination, key));
    assert_eq!(probe.store.holders(&keys, 9).await.unwrap(), [0, 2]);
    assert_eq!(probe.store.holders(&keys, 1).await.unwrap(), [0, 1]);

    let second = rows[1].message.position;
    let cases: [(Filter, &[&str]); 11] = [
        (probe.filter(), &["a", "b"]),
        (probe.filter().state(State::Parked).state(State::Ready), &["a", "c"]),
        (Filter::all().state(State::Dead).key("y").id("b"), &["b"]),
        (Filter { holds_key: true, ..probe.filter() }, &["b", "c"]),
        (probe.filter().key("y"), &["b", "c"]),
        (probe.filter().key("' OR 1=1 --"), &[]),
        (probe.filter().topic("Topic"), &[]),
        (probe.filter().id("c"), &["c"]),
        (Filter { keys_or_ids: vec!["x".into(), "c".into()], ..probe.filter() }, &["a", "c"]),
        (probe.filter().position(second), &["b"]),
        (probe.filter().after(second), &["c"]),
    ];
    for (filter, expected) in cases {
        let records = probe.store.list(&filter, 2, false).await.unwrap();
        assert!(records.iter().map(|record| &record.message.id).eq(expected), "{filter:?}");
    }
}
