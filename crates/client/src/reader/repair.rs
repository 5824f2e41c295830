//! What a reader lacks, and whom it asks for that.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use sealmq_store::{Disk, read_whole, replace_whole};
use sealmq_wire::repair::{MAX_WANTS, Resend, Resent, Survey, Want};
use sealmq_wire::{MemberId, Micros, SECOND, versioned};
use serde::{Deserialize, Serialize};

use super::opener::Opener;
use super::position::{Key, Position};
use crate::Error;

const FILE: &str = "repairs";
/// A gap is asked for once nothing of it has come by itself for this long.
const GRACE: Duration = Duration::from_millis(500);
/// The least time between requests to one gateway, which keeps within a broker's request rate.
const PACE: Duration = Duration::from_millis(50);
const ANSWER_WAIT: Duration = Duration::from_secs(3);
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// So many fruitless attempts give up a reported gap, about a week's worth, or one that may only
/// be from before the reader joined.
const MOST_TRIES: [u32; 2] = [10_000, 30];
/// A long search of the log is cut many times, so each adds only a little to the wait.
const STALLS_A_STEP: u32 = 16;
const SURVEY_EVERY: Duration = Duration::from_secs(10);
/// A gateway lists only streams that have been quiet for two seconds.
const SURVEY_SOON: Duration = Duration::from_millis(2500);
/// How far gateways' clocks may differ, and how long a stream may run unseen, without harm.
const MARGIN: Micros = 60 * SECOND;
const MAX_LACKS: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Repairs {
    disk: Option<Arc<dyn Disk>>,
    stored: Stored,
    changed: bool,
    /// The `proven` and `told` of each lack that has ended.
    settled: HashMap<Key, (u32, u32)>,
    talks: BTreeMap<MemberId, Talk>,
    /// No request is due before this.
    next: Duration,
}

#[derive(Default, Serialize, Deserialize)]
struct Stored {
    /// When the reader first subscribed. It has no claim to what is older.
    joined: Option<Micros>,
    /// Each gateway's time up to which every quiet stream is accounted for.
    surveyed: BTreeMap<MemberId, Micros>,
    lacks: BTreeMap<Key, Lack>,
}

#[derive(Serialize, Deserialize)]
struct Lack {
    topic: Arc<str>,
    /// Whatever the position does not have of these is wanted.
    sequences: Range<u32>,
    since: Micros,
    /// The highest count that is more than a broker's word.
    proven: u32,
    /// The end of the last gap that was reported, and whether any was within the stream.
    told: u32,
    certain: bool,
    /// Whether some of it has been given up.
    lost: bool,
    /// The gateway to ask first.
    gateway: MemberId,
    #[serde(skip)]
    effort: Effort,
}

#[derive(Default)]
struct Effort {
    ask_at: Duration,
    /// Where the next request starts, so that a gap that stays open starves no later one.
    resume: u32,
    /// Whether anything has come since the last request.
    progressed: bool,
    /// Fruitless passes in a row, and how many of those were answered.
    tries: u32,
    answered: u32,
    /// Answers in a row that were cut before anything of use came.
    stalls: u32,
}

/// The conversation with one gateway.
#[derive(Default)]
struct Talk {
    /// The open request's nonce, and its streams, each with the end of what was asked.
    asked: Option<(u64, Vec<(Key, u32)>)>,
    answer: Option<Resent>,
    /// A survey's answer, kept until the reader has had all that the broker holds from before it.
    survey: Option<Resent>,
    /// When the open request is given up, or else the next may go.
    free_at: Duration,
    survey_at: Duration,
    /// Where the last survey on this connection ended.
    surveyed: Micros,
    /// The latest gateway time that has come the ordinary way.
    reached: Micros,
}

/// A reason to think that some messages exist.
pub(crate) struct Clue<'a> {
    pub key: Key,
    pub topic: &'a Arc<str>,
    pub gateway: MemberId,
    /// One more than the highest sequence number.
    pub count: u32,
}

impl Repairs {
    pub fn open(disk: Option<Arc<dyn Disk>>) -> Result<Self, Error> {
        let bytes = disk.as_ref().map(|disk| read_whole(&**disk, FILE)).transpose()?.flatten();
        let stored = bytes.map(|bytes| versioned::decode(&bytes)).transpose();
        let stored = stored.map_err(|error| Error::Corrupt("list of gaps", error))?;
        Ok(Self { disk, stored: stored.unwrap_or_default(), ..Self::default() })
    }

    /// Starts on a connection.
    pub fn subscribed(&mut self, now: Duration, wall: Micros) {
        self.changed |= self.stored.joined.is_none();
        self.stored.joined.get_or_insert(wall);
        self.talks.clear();
        self.next = now + GRACE;
    }

    /// Stores the gaps. It must come before the commit of the position that has moved past them.
    pub fn save(&mut self) -> Result<(), Error> {
        if let Some(disk) = self.disk.as_ref().filter(|_| self.changed) {
            replace_whole(&**disk, FILE, &versioned::encode(&self.stored))?;
        }
        self.changed = false;
        Ok(())
    }

    /// Wants whatever `position` lacks at the end of a stream. If that is to be reported, it gives
    /// the part that has not been yet.
    pub fn suspect(
        &mut self,
        now: Duration,
        clue: Clue<'_>,
        position: &Position,
        evidence: Evidence,
    ) -> Option<RangeInclusive<u32>> {
        let Clue { key, topic, gateway, count } = clue;
        let seen = position.end_of(key);
        let (report, settled) = (evidence == Evidence::Gap, self.settled.get(&key));
        let settled = settled.map_or(0, |&(proven, told)| if report { told } else { proven });
        let start = seen.map_or(0, |(end, _)| end).max(settled);
        if start >= count {
            return None;
        }
        let since = seen.map_or(self.horizon(gateway), |(_, time)| time.saturating_sub(MARGIN));
        let Some(lack) = self.lack(now, Clue { key, topic, gateway, count }, start, since) else {
            return report.then(|| start..=count - 1);
        };
        lack.proven = lack.proven.max(if evidence == Evidence::Hearsay { 0 } else { count });
        let untold = (report && lack.told < count).then(|| start.max(lack.told)..=count - 1)?;
        (lack.told, lack.certain) = (count, lack.certain || seen.is_some());
        // What dropped these may have dropped whole streams too.
        if let Some(talk) = self.talks.get_mut(&gateway) {
            talk.survey_at = talk.survey_at.min(now + SURVEY_SOON);
        }
        Some(untold)
    }

    /// Notes a message that `position` has just recorded, and says whether it closed the last
    /// reported gap of its stream.
    #[inline]
    pub fn arrived(
        &mut self,
        now: Duration,
        clue: Clue<'_>,
        position: &Position,
        way: Arrived,
    ) -> bool {
        let sequence = clue.count - 1;
        let key = clue.key;
        if way.late && self.stored.lacks.get(&key).is_none_or(|it| sequence < it.sequences.start) {
            // Backfill has begun behind a start that was given up.
            let count = position.end_of(key).map_or(0, |(end, _)| end);
            self.lack(now, Clue { count, ..clue }, sequence, way.time.saturating_sub(MARGIN));
        }
        let Some(lack) = self.stored.lacks.get_mut(&key) else { return false };
        if !lack.sequences.contains(&sequence) {
            return false;
        }
        lack.effort.progressed = true;
        if !way.resent {
            lack.effort.ask_at = now + 2 * GRACE;
        }
        let whole = position.missing(key, lack.sequences.clone()).next().is_none();
        whole && self.settle(key)
    }

    /// Notes that part of a stream's gaps can no longer be filled, so it is never to be called whole.
    pub fn despair(&mut self, key: Key) {
        self.stored.lacks.get_mut(&key).into_iter().for_each(|lack| lack.lost = true);
    }

    /// Notes how far a gateway's messages have come the ordinary way.
    pub fn reached(&mut self, gateway: MemberId, time: Micros) {
        if let Some(talk) = self.talks.get_mut(&gateway) {
            talk.reached = talk.reached.max(time);
        }
    }

    pub fn take_answer(&mut self, gateway: MemberId, answer: Resent) {
        let expects = |talk: &&mut Talk| talk.asked.as_ref().is_some_and(|it| it.0 == answer.nonce);
        if let Some(talk) = self.talks.get_mut(&gateway).filter(expects) {
            (talk.answer, self.next) = (Some(answer), Duration::ZERO);
        }
    }

    pub fn deadline(&self) -> Duration {
        self.next
    }

    /// The requests that are due, and the streams whose reported gaps have all been closed.
    pub fn poll(
        &mut self,
        now: Duration,
        context: &Context<'_>,
    ) -> (Vec<Resend>, Vec<(Key, Arc<str>)>) {
        self.next = now + GRACE;
        let mut repaired = Vec::new();
        for &gateway in context.opener.speakers() {
            let survey_at = now + SURVEY_SOON + GRACE.mul_f32(fastrand::f32());
            self.talks.entry(gateway).or_insert(Talk { survey_at, ..Talk::default() });
        }
        for gateway in self.talks.keys().copied().collect::<Vec<_>>() {
            self.conclude(now, gateway, context, &mut repaired);
            self.apply_survey(now, gateway, context);
        }
        let mut due: BTreeMap<MemberId, Vec<Key>> = BTreeMap::new();
        for (key, lack) in self.stored.lacks.iter().filter(|(_, it)| it.effort.ask_at <= now) {
            let speakers = context.opener.speakers_for(key.0);
            let first = speakers.iter().position(|id| *id == lack.gateway).unwrap_or(0);
            let turn = speakers
                .iter()
                .cycle()
                .nth((first + lack.effort.tries as usize) % speakers.len().max(1));
            if let Some(gateway) = turn.filter(|_| (context.wants)(key.0, &lack.topic)) {
                due.entry(*gateway).or_default().push(*key);
            }
        }
        let gateways: Vec<_> = self.talks.keys().copied().collect();
        let ask =
            |gateway| self.ask(now, gateway, due.remove(&gateway).unwrap_or_default(), context);
        (gateways.into_iter().filter_map(ask).collect(), repaired)
    }

    fn ask(
        &mut self,
        now: Duration,
        gateway: MemberId,
        mut keys: Vec<Key>,
        context: &Context<'_>,
    ) -> Option<Resend> {
        let after = self.stored.surveyed.get(&gateway).copied().or(self.stored.joined)?;
        let talk = self.talks.get_mut(&gateway).filter(|talk| talk.asked.is_none())?;
        if now < talk.free_at {
            self.next = self.next.min(talk.free_at);
            return None;
        }
        let (mut wants, mut asked, mut room) = (Vec::new(), Vec::new(), TOPIC_BYTES);
        keys.sort_by_key(|key| self.stored.lacks[key].effort.ask_at);
        for key @ (device, stream) in keys {
            let lack = self.stored.lacks.get_mut(&key)?;
            let from = lack.effort.resume.max(lack.sequences.start);
            let fit = (MAX_WANTS - wants.len()).min(room / lack.topic.len().max(1));
            if fit == 0 {
                break;
            }
            let before = wants.len();
            wants.extend(context.position.missing(key, from..lack.sequences.end).take(fit).map(
                |run| {
                    let (topic, since) = (lack.topic.to_string(), lack.since);
                    Want { topic, device, stream, first: run.start, last: run.end - 1, since }
                },
            ));
            room -= (wants.len() - before) * lack.topic.len();
            asked.push((
                key,
                wants[before..].last().map_or(lack.sequences.end, |want| want.last + 1),
            ));
            lack.effort.progressed = false;
        }
        let surveys = talk.survey.is_none() && talk.survey_at <= now && asked.is_empty();
        if asked.is_empty() && !surveys {
            return None;
        }
        let survey = surveys
            .then(|| Survey { filters: context.filters.to_vec(), after: after.max(talk.surveyed) });
        let nonce = fastrand::u64(..);
        talk.survey_at = if surveys { now + SURVEY_EVERY } else { talk.survey_at };
        (talk.asked, talk.free_at) = (Some((nonce, asked)), now + ANSWER_WAIT);
        Some(Resend { gateway, nonce, wants, survey })
    }

    /// Ends a request that has been answered, or that never will be.
    fn conclude(
        &mut self,
        now: Duration,
        gateway: MemberId,
        context: &Context<'_>,
        repaired: &mut Vec<(Key, Arc<str>)>,
    ) {
        let Some(talk) = self.talks.get_mut(&gateway) else { return };
        let over = talk.answer.is_some() || talk.free_at <= now;
        let Some((_, asked)) = talk.asked.take_if(|_| over) else { return };
        talk.free_at = now + PACE;
        let answer = talk.answer.take();
        let (answered, cut) = (answer.is_some(), answer.as_ref().is_some_and(|answer| answer.cut));
        let any_sent = answer.iter().flat_map(|answer| &answer.sent).any(|sent| *sent > 0);
        if asked.is_empty() {
            talk.survey = answer;
        }
        for (key, end) in asked {
            let Some(Lack { sequences, effort, certain, topic, .. }) =
                self.stored.lacks.get_mut(&key)
            else {
                continue;
            };
            let missing = |range| context.position.missing(key, range).next();
            effort.ask_at = effort.ask_at.max(now);
            if cut && !effort.progressed {
                // Others used up the answer, or it is still on its way up from the gateway.
                effort.stalls += if any_sent { STALLS_A_STEP } else { 1 };
                let steps = 1 + effort.stalls / STALLS_A_STEP;
                effort.ask_at = now + LONGEST_WAIT.min(2 * GRACE * steps);
                continue;
            }
            effort.stalls = 0;
            let further = answered && !cut && missing(end..sequences.end).is_some();
            effort.resume = if cut {
                effort.resume
            } else if further {
                end
            } else {
                0
            };
            if effort.progressed {
                (effort.tries, effort.answered) = (effort.tries * u32::from(cut), 0);
            }
            if effort.progressed || further {
                continue;
            }
            (effort.tries, effort.answered) =
                (effort.tries + 1, effort.answered + u32::from(answered));
            let speakers = context.opener.speakers_for(key.0).len().max(1) as u32;
            if effort.tries.is_multiple_of(speakers) {
                effort.ask_at =
                    now + LONGEST_WAIT.min(GRACE * (1 << (effort.tries / speakers).min(8)));
            }
            // No gateway has what precedes all that has come, so it is from before the reader joined.
            let start = missing(sequences.clone()).filter(|run| run.start == 0);
            if let Some(start) = start.filter(|_| effort.answered >= speakers) {
                sequences.start = start.end;
            }
            let (whole, topic) = (missing(sequences.clone()).is_none(), topic.clone());
            let hopeless = effort.tries > MOST_TRIES[usize::from(!*certain)];
            let was_reported = (whole || hopeless) && self.settle(key);
            if was_reported && whole {
                repaired.push((key, topic));
            }
        }
    }

    fn apply_survey(&mut self, now: Duration, gateway: MemberId, context: &Context<'_>) {
        let Some(talk) = self.talks.get_mut(&gateway) else { return };
        let passed = |survey: &mut Resent| context.idle || survey.surveyed <= talk.reached;
        let Some(survey) = talk.survey.take_if(passed) else { return };
        if survey.surveyed > std::mem::replace(&mut talk.surveyed, survey.surveyed) && survey.cut {
            talk.survey_at = now;
        }
        for tail in survey.tails.iter().filter(|tail| (context.wants)(tail.device, &tail.topic)) {
            let (key, topic) = ((tail.device, tail.stream), &tail.topic.as_str().into());
            let clue = Clue { key, topic, gateway, count: tail.last.saturating_add(1) };
            self.suspect(now, clue, context.position, Evidence::Hearsay);
        }
        // Nothing vouches for this time, so what is stored may not run far ahead of the reader's own.
        let surveyed =
            survey.surveyed.min(context.wall + MARGIN).max(self.stored.joined.unwrap_or(0));
        let last = self.stored.surveyed.insert(gateway, surveyed);
        self.changed |= last.is_some_and(|last| last / (10 * MARGIN) != surveyed / (10 * MARGIN));
    }

    /// The gateway time before which no unknown stream is looked for.
    fn horizon(&self, gateway: MemberId) -> Micros {
        let surveyed = self.stored.surveyed.get(&gateway).copied().unwrap_or(0);
        surveyed.saturating_sub(10 * MARGIN).max(self.stored.joined.unwrap_or(0))
    }

    /// A stream's lack, widened to run from `start`, unless there are too many.
    fn lack(
        &mut self,
        now: Duration,
        clue: Clue<'_>,
        start: u32,
        since: Micros,
    ) -> Option<&mut Lack> {
        let Clue { key, topic, gateway, count } = clue;
        if self.stored.lacks.len() >= MAX_LACKS && !self.stored.lacks.contains_key(&key) {
            return None;
        }
        let lack = self.stored.lacks.entry(key).or_insert_with(|| Lack {
            topic: topic.clone(),
            sequences: start..start,
            since,
            proven: 0,
            told: 0,
            certain: false,
            lost: false,
            gateway,
            effort: Effort::default(),
        });
        let sequences = lack.sequences.start.min(start)..lack.sequences.end.max(count);
        if sequences != lack.sequences {
            // A run of new gaps must not put off the asking for ever.
            if lack.sequences.is_empty() || lack.effort.tries > 0 {
                (lack.effort.ask_at, lack.effort.tries) = (now + GRACE, 0);
            }
            (lack.sequences, lack.topic, self.changed) = (sequences, topic.clone(), true);
        }
        Some(lack)
    }

    /// Stops asking, and says whether a gap within the stream had been reported.
    fn settle(&mut self, key: Key) -> bool {
        let Some(lack) = self.stored.lacks.remove(&key) else { return false };
        if self.settled.len() >= MAX_LACKS {
            self.settled.clear();
        }
        let (proven, told) = self.settled.entry(key).or_default();
        (*proven, *told) = (lack.proven.max(*proven), lack.told.max(*told));
        self.changed = true;
        lack.certain && !lack.lost
    }
}

/// What a clue is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Evidence {
    /// It is from a survey, which a broker may have made up.
    Hearsay,
    /// It is authentic, and most likely tells of a time before the reader joined.
    History,
    /// It is authentic, and is to be reported.
    Gap,
}

/// How a message came.
pub(crate) struct Arrived {
    pub time: Micros,
    pub late: bool,
    /// Whether by the reader's inbox, as an answer does.
    pub resent: bool,
}

/// What [`Repairs::poll`] has to know of the reader.
pub(crate) struct Context<'a> {
    pub opener: &'a Opener,
    pub position: &'a Position,
    pub filters: &'a [String],
    pub wall: Micros,
    /// Whether its broker has had nothing for it for a while.
    pub idle: bool,
    /// Whether it takes this device's messages on this topic, and holds none back.
    pub wants: &'a dyn Fn(MemberId, &str) -> bool,
}

/// The topics of one request take no more than this, which keeps it within a broker's limit.
const TOPIC_BYTES: usize = 2048;
