//! What firmware rests on: the time from a hello, the login token, and the stored state.

use sealmq_seal::device::{DeviceSecret, Pool, StoredState, Timekeeper};
use sealmq_seal::{Random, Secret};
use sealmq_wire::hello::{Hello, HelloReply};
use sealmq_wire::login_token::LoginToken;
use sealmq_wire::{DAY, Micros, Refusal, SECOND};

const TIME: Micros = 1_800_000_000 * SECOND;

fn secret() -> DeviceSecret {
    DeviceSecret { device: 7, epoch: 1, secret: Secret::from_bytes([1; 32]) }
}

fn answer(hello: &Hello, renew: bool) -> Vec<u8> {
    let reply = HelloReply { time: TIME, entropy: [2; 16], renew };
    [&reply.to_bytes()[..], &secret().hello_tag(hello, &reply)].concat()
}

#[test]
fn a_prompt_answer_gives_a_time_that_holds_for_a_day() {
    let mut keeper = Timekeeper::default();
    let hello = keeper.ask(10 * SECOND, &secret(), [1; 16]);
    assert_eq!(keeper.time(10 * SECOND), None);
    keeper.take(12 * SECOND, &secret(), &answer(&hello, false)).unwrap();
    assert_eq!(keeper.time(12 * SECOND), Some((TIME + SECOND, true)));
    assert_eq!(keeper.time(11 * SECOND + DAY), Some((TIME + DAY, false)));
    assert_eq!(keeper.due(), 312 * SECOND);
    keeper.prompt();
    assert_eq!(keeper.due(), 0);
}

#[test]
fn a_late_old_or_changed_answer_gives_no_time() {
    let mut keeper = Timekeeper::default();
    let old = answer(&keeper.ask(0, &secret(), [1; 16]), false);
    let good = answer(&keeper.ask(2 * SECOND, &secret(), [2; 16]), false);
    assert_eq!(keeper.take(3 * SECOND, &secret(), &old), Err(Refusal::BadTag));
    for at in 0..good.len() {
        let mut changed = good.clone();
        changed[at] ^= 1;
        assert!(keeper.take(3 * SECOND, &secret(), &changed).is_err());
        assert!(keeper.take(3 * SECOND, &secret(), &good[..at]).is_err());
    }
    keeper.take(4 * SECOND + 1, &secret(), &good).unwrap();
    assert_eq!((keeper.time(5 * SECOND), keeper.due()), (None, 4 * SECOND));
    assert_eq!(keeper.take(5 * SECOND, &secret(), &good), Err(Refusal::Stale));
}

#[test]
fn unanswered_hellos_slow_down_however_often_they_are_prompted() {
    let mut keeper = Timekeeper::default();
    let waits = [0; 9].map(|_| {
        let now = keeper.due();
        keeper.ask(now, &secret(), [1; 16]);
        keeper.prompt();
        (keeper.due() - now) / SECOND
    });
    assert_eq!((waits, keeper.is_ignored()), ([2, 2, 2, 4, 8, 16, 32, 64, 64], true));
}

#[test]
fn a_login_token_holds_only_as_it_was_made_and_at_its_node() {
    let token = LoginToken { device: 7, epoch: 1, count: 9 };
    let bytes = [&token.to_bytes()[..], &secret().login_tag(&token, "ward1")].concat();
    let holds = |bytes: &[u8], node| {
        LoginToken::parse(bytes).is_ok_and(|(it, tag)| secret().verifies_login(&it, node, &tag))
    };
    assert!(holds(&bytes, "ward1") && !holds(&bytes, "ward2"));
    for bit in 0..8 * bytes.len() {
        let mut changed = bytes.clone();
        changed[bit / 8] ^= 1 << (bit % 8);
        assert!(!holds(&changed, "ward1") && !holds(&bytes[..bit / 8], "ward1"));
    }
}

#[test]
fn a_stored_state_with_any_byte_changed_is_refused() {
    let mut bytes = [0; StoredState::LEN];
    StoredState { secret: secret(), starts: 3 }.write(&mut bytes);
    let read = StoredState::parse(&bytes).unwrap();
    assert_eq!((read.starts, read.secret.secret.expose()), (3, &[1; 32]));
    for at in 0..bytes.len() {
        let mut torn = bytes;
        torn[at] = !torn[at];
        assert!(StoredState::parse(&torn).is_err(), "byte {at}");
    }
}

#[test]
fn a_pool_repeats_itself_only_if_all_that_was_stirred_in_does() {
    let drawn = |start: u8| {
        let mut pool = Pool::default();
        pool.stir(b"a generator that is stuck");
        pool.stir(&[start]);
        [pool.array::<12>(), pool.array()]
    };
    assert_eq!(drawn(1), drawn(1));
    assert!(drawn(1)[0] != drawn(1)[1] && drawn(1)[0] != drawn(2)[0]);
}
