//! A link that is up and still gets nowhere: it acknowledges nothing, has passed over one message,
//! or closes whenever it is sent one.

use sealmq_mqtt::{Ack, Packet, Publish, QoS};
use sealmq_store::Position;

use super::Core;
use crate::state::Millis;
use crate::state::record::Message;
use crate::{ConnId, Side, UplinkStatus};

/// A message that is unacknowledged this long after the link came up raises an alarm.
const STALLED: Millis = 10_000;
/// One that later messages have passed for this long is sent again, which takes a new connection.
const PASSED_OVER: Millis = 30_000;
/// MQTT 3.1.1 can refuse a message only by closing. One that was the oldest in flight at so many
/// closes is put on trial: sent alone, once the broker has acknowledged something harmless.
const SUSPECT_AFTER: u32 = 2;
/// It is given up when so many trials have ended in a close.
const GUILTY_AFTER: u32 = 3;

#[derive(Default)]
pub(super) struct Stalls {
    /// The position of the oldest message that is owed, and its time.
    oldest: Option<(Position, Millis)>,
    /// The oldest message in flight, and since when it has been that.
    front: Option<(Position, u16, Millis)>,
    suspect: Option<Suspect>,
}

struct Suspect {
    position: Position,
    closes: u32,
    failed_trials: u32,
    trial: Option<Trial>,
}

#[derive(Clone, Copy)]
struct Trial {
    /// The packet id of the harmless message, until that is acknowledged.
    probe: Option<u16>,
    /// The window to go back to.
    window: u16,
}

impl Core {
    /// Also raises or ends the alarm for a broker that answers pings and nothing else.
    pub(super) fn link_status(&mut self, side: Side) -> Option<UplinkStatus> {
        let address = self.link_address(side).map(|(host, port)| format!("{host}:{port}"))?;
        let session = &self.sessions[side.slot()];
        let (connected, floor) = (session.conn.is_some(), session.floor(self.journal.log.start()));
        let listening = session.conn.is_some_and(|id| !self.conns[id].paused);
        let stuck = session.window.iter().next().is_some() && self.now >= session.acked + STALLED;
        let oldest_age_ms = floor.and_then(|floor| self.age_from(side, floor));
        if listening && stuck && oldest_age_ms.is_some_and(|age| age >= STALLED) {
            let problem =
                format!("{address} is connected but acknowledges nothing; check its status");
            self.report.condition(self.now, side.alarms()[1], problem);
        } else {
            self.report.clear(self.now, side.alarms()[1]);
        }
        let queued_bytes = floor.map_or(0, |floor| self.journal.log.end() - floor);
        let last_error = self.bridges[side].last_error.clone();
        Some(UplinkStatus { address, connected, queued_bytes, oldest_age_ms, last_error })
    }

    /// The age of the first message from `from` on. Any that follows it is no older.
    pub(super) fn age_from(&mut self, side: Side, from: Position) -> Option<Millis> {
        let known = self.bridges[side].stalls.oldest.filter(|(position, _)| *position == from);
        let time = known.map(|(_, time)| time).or_else(|| {
            self.with_buffers(|core, record, _| {
                let mut position = from;
                loop {
                    position = core.read(position, record).ok()??.next;
                    if let Some(message) = Message::published(record) {
                        return Some(message.time);
                    }
                }
            })
        })?;
        self.bridges[side].stalls.oldest = Some((from, time));
        Some(self.now.saturating_sub(time))
    }

    /// Acknowledgements come in order [MQTT-4.6.0-2], so one that was passed over will never come.
    pub(super) fn look_for_passed_over(&mut self, side: Side) {
        let (session, stalls) = (&self.sessions[side.slot()], &mut self.bridges[side].stalls);
        let Some((id, oldest)) = session.conn.zip(session.window.iter().next()) else {
            return stalls.front = None;
        };
        let same = stalls.front.filter(|it| (it.0, it.1) == (oldest.position, oldest.id));
        let since = same.map_or(self.now, |(.., since)| since);
        stalls.front = Some((oldest.position, oldest.id, since));
        if session.acked > since && self.now >= since + PASSED_OVER {
            stalls.front = None;
            self.drop_link(side, id, "one message was never acknowledged".into());
        }
    }

    /// Notes that a stock broker has closed the link, perhaps over the oldest message in flight.
    pub(super) fn blame_oldest(&mut self, side: Side) {
        let (session, bridge) = (&self.sessions[side.slot()], &mut self.bridges[side]);
        let oldest = session.window.iter().next().filter(|it| !session.window.is_unsent(it.id));
        let Some(&flight) = oldest.filter(|_| bridge.stock.is_some()) else { return };
        let position = flight.position;
        let held = bridge.stalls.suspect.take().filter(|it| it.position == position);
        let mut suspect =
            held.unwrap_or(Suspect { position, closes: 0, failed_trials: 0, trial: None });
        suspect.closes = suspect.closes.saturating_add(1);
        suspect.failed_trials += u32::from(suspect.trial.take().is_some());
        if suspect.failed_trials < GUILTY_AFTER {
            bridge.stalls.suspect = Some(suspect);
        } else {
            self.land(side.slot(), flight.id, flight.stage);
            self.give_up_message(side, "it closes the connection each time");
        }
    }

    /// Holds everything back on a new connection, if there is a suspect, and sends the status.
    pub(super) fn begin_trial(&mut self, side: Side, id: ConnId) {
        let (stalls, conn) = (&mut self.bridges[side].stalls, &mut self.conns[id]);
        stalls.front = None;
        let Some(suspect) = &mut stalls.suspect else { return };
        suspect.trial = None;
        let due = suspect.closes >= SUSPECT_AFTER && conn.stock.is_some_and(|lacks| !lacks.qos1);
        let Some((topic, status)) = self.statuses.own(self.directory.node()).filter(|_| due) else {
            return;
        };
        let probe = self.sessions[side.slot()].window.next_id();
        suspect.trial = Some(Trial { probe: Some(probe), window: conn.window });
        conn.set_window(0);
        let publish = Publish { qos: QoS::AtLeastOnce, id: probe, ..Publish::new(topic, status) };
        self.conns.send(id, &Packet::Publish(publish));
    }

    /// Takes an acknowledgement of something that is not in the window.
    pub(super) fn on_stray_ack(&mut self, side: Side, id: ConnId, ack: Ack) {
        let trial = self.bridges[side].stalls.suspect.as_mut().and_then(|it| it.trial.as_mut());
        if trial.is_some_and(|trial| trial.probe.take_if(|probe| *probe == ack.id).is_some()) {
            self.conns[id].set_window(1);
            self.plan_catch_up(side.slot());
        }
    }

    /// Notes that a message has been answered, which ends any suspicion.
    #[inline]
    pub(super) fn acquit(&mut self, side: Side, id: ConnId) {
        if let Some(trial) = self.bridges[side].stalls.suspect.take().and_then(|it| it.trial) {
            self.conns[id].set_window(trial.window);
        }
    }
}
