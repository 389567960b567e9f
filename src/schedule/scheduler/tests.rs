use pretty_assertions::assert_eq;

use super::*;
use crate::model::stream::Mode;

fn time(text: &str) -> Timestamp {
    format!("{text}Z").parse().unwrap()
}

#[test]
fn slots_follow_the_calendar() {
    for (cadence, started, next) in [
        ("every 15 seconds", "2026-03-02T10:00:15", "2026-03-02T10:00:30"),
        ("EVERY hour", "2026-03-02T10:59:59", "2026-03-02T11:00:00"),
        ("every 1 day offset 1 hour", "2026-03-02T00:30:00", "2026-03-02T01:00:00"),
        ("every 1 day offset 1 hour", "2026-03-02T01:00:00", "2026-03-03T01:00:00"),
        ("every 1 week offset 9 hours", "2026-12-25T00:00:00", "2026-12-28T09:00:00"),
        ("every 1 month offset 5 days 2 hours", "2026-01-31T00:00:00", "2026-02-06T02:00:00"),
        ("every 1 month offset 5 days 2 hours", "2026-02-06T01:59:59", "2026-02-06T02:00:00"),
        ("every 3 months", "2026-11-15T00:00:00", "2027-01-01T00:00:00"),
        ("every 1 year offset 2 months", "2028-02-29T00:00:00", "2028-03-01T00:00:00"),
        ("after 1 month", "2026-01-31T08:00:00", "2026-02-28T08:00:00"),
        ("after 1h 30m", "2026-03-02T23:00:00", "2026-03-03T00:30:00"),
    ] {
        assert_eq!(cadence.parse::<Cadence>().unwrap().next(time(started), time(started)), time(next), "{cadence}");
    }
}

#[test]
fn a_wrong_schedule_says_why() {
    for (cadence, part) in [
        ("daily", "start with `every` or `after`"),
        ("every 0 seconds", "at least a second"),
        ("every 1 fortnight", "not a length of time"),
        ("every 500 ms", "whole seconds"),
        ("every 1 month 2 days", "cannot mix"),
        ("every 1 day offset 24 hours", "shorter than the period"),
        ("every 1 month offset 28 days", "shorter than the period"),
        ("after 1 day offset 1 hour", "takes no offset"),
    ] {
        let error = cadence.parse::<Cadence>().unwrap_err();
        assert!(error.contains(part), "{cadence}: {error}");
    }
}

/// Runs streams, each a schedule, its dependencies and how many seconds it takes, on a virtual clock.
/// Returns when each refresh started.
fn play(
    streams: &[(&str, &[usize], i64)],
    seconds: impl Iterator<Item = i64>,
    fails: impl Fn(usize, i64) -> bool,
) -> Vec<Vec<i64>> {
    let entry = |(cadence, depends_on, _): &(&str, &[usize], i64)| ScheduleEntry {
        name: String::new(),
        cadence: cadence.parse().ok(),
        depends_on: depends_on.to_vec(),
    };
    let entries: Vec<_> = streams.iter().map(entry).collect();
    let (mut statuses, mut starts) = (vec![TabStatus::default(); entries.len()], vec![Vec::new(); entries.len()]);
    let (mut scheduler, mut running) = (Scheduler::default(), BTreeSet::new());
    for second in seconds {
        let now = Timestamp::from_second(second).unwrap();
        running.retain(|&at: &usize| {
            let start = *starts[at].last().unwrap();
            if second >= start + streams[at].2 {
                let success =
                    Success { started: Timestamp::from_second(start).unwrap(), finished: now, mode: Mode::Replace };
                statuses[at] = if fails(at, start) {
                    let times = statuses[at].failure.as_ref().map_or(0, |failure| failure.times) + 1;
                    TabStatus {
                        failure: Some(Failure { at: now, times, ..Failure::default() }),
                        ..statuses[at].clone()
                    }
                } else {
                    TabStatus { success: Some(success), ..TabStatus::default() }
                };
            }
            second < start + streams[at].2
        });
        let decisions = scheduler.decisions(
            &ScheduleView {
                entries: &entries,
                statuses: &statuses,
                running: &running,
                redefined: &BTreeSet::new(),
                now,
            },
            Pass::Continuous,
        );
        for at in (0..decisions.len()).filter(|&at| decisions[at] == Decision::Start) {
            running.insert(at);
            starts[at].push(second);
        }
    }
    starts
}

#[test]
fn the_first_refresh_is_at_once_and_missed_slots_are_not_made_up() {
    assert_eq!(play(&[("every 10 seconds", &[], 1)], (3..15).chain(67..75), |_, _| false), [[3, 10, 67, 70]]);
}

#[test]
fn refreshes_never_overlap_and_after_counts_from_the_finish() {
    assert_eq!(
        play(&[("every 2 seconds", &[], 7), ("after 5 seconds", &[], 3)], 0..20, |_, _| false),
        [[0, 7, 14], [0, 8, 16]]
    );
}

#[test]
fn a_dependant_waits_but_is_not_starved() {
    let streams: [(_, &[_], _); 3] = [("every 1 second", &[], 4), ("every 10 seconds", &[0], 1), ("", &[1], 1)];
    assert_eq!(play(&streams, 0..20, |_, _| false), [vec![0, 4, 8, 12, 16], vec![4, 12], vec![5, 13]]);
}

#[test]
fn a_failure_backs_off_and_holds_only_its_dependants() {
    let streams: [(_, &[_], _); 4] = [
        ("every 1 minute", &[], 1),
        ("every 1 minute", &[0], 1),
        ("every 1 minute", &[1], 1),
        ("every 20 seconds", &[], 1),
    ];
    assert_eq!(
        play(&streams, 0..30, |at, start| at == 0 && start < 10),
        [vec![0, 3, 8, 17], vec![18], vec![19], vec![0, 20]]
    );
}
