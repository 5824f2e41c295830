//! A device between two resets: its secret, its logins and its time.

use sealmq_seal::Random;
use sealmq_seal::device::{DeviceSecret, Pool, StoredState, Timekeeper, apart};
use sealmq_wire::Micros;
use sealmq_wire::login_token::LoginToken;

use crate::status::{self, Status};
use crate::{HELLO_LEN, PASSWORD_SIZE, STATE_LEN};

pub(crate) struct Device {
    state: StoredState,
    pub pool: Pool,
    pub place: [u8; 8],
    timekeeper: Timekeeper,
    /// How many tokens it has made since it started.
    logins: u32,
    /// The caller's latest tick, and how often that has wrapped.
    tick: u32,
    wraps: u16,
}

impl Device {
    /// One that is of no use until [`start`](Self::start).
    #[inline(always)]
    pub fn new(state: &StoredState, tick: u32) -> Self {
        let (state, pool, timekeeper) = (state.clone(), Pool::default(), Timekeeper::default());
        Self { state, pool, place: [0; 8], timekeeper, logins: 0, tick, wraps: 0 }
    }

    pub fn start(&mut self, random: &[u8], serial: &[u8], stored: &mut [u8; STATE_LEN]) {
        self.state.starts += 1;
        self.state.write(stored);
        self.pool.stir(serial);
        self.pool.fill(&mut self.place);
        self.pool.stir(random);
        self.pool.stir(stored);
    }

    pub fn secret(&self) -> &DeviceSecret {
        &self.state.secret
    }

    pub fn login(&mut self, gateway: &str, out: &mut [u8; PASSWORD_SIZE]) -> Result<(), Status> {
        self.logins = self.logins.checked_add(1).ok_or(status::EXHAUSTED)?;
        self.timekeeper.start_over();
        let secret = self.secret();
        let count = u64::from(self.state.starts) << 32 | u64::from(self.logins);
        let token = LoginToken { device: secret.device, epoch: secret.epoch, count };
        let (head, tag) = (token.to_bytes(), secret.login_tag(&token, gateway));
        out.fill(0);
        for (pair, byte) in out.as_chunks_mut().0.iter_mut().zip(head.iter().chain(&tag)) {
            *pair = [byte >> 4, byte & 15]
                .map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 });
        }
        Ok(())
    }

    pub fn hello(&mut self, tick: u32, out: &mut [u8; HELLO_LEN]) -> Status {
        let now = self.now(tick);
        if now < self.timekeeper.due() {
            return status::NO;
        }
        *out = self.timekeeper.ask(now, &self.state.secret, self.pool.array()).to_bytes();
        status::OK
    }

    pub fn take_answer(&mut self, tick: u32, bytes: &[u8]) -> Result<Status, Status> {
        let now = self.now(tick);
        if bytes.is_empty() {
            self.timekeeper.prompt();
            return Ok(status::NO);
        }
        let secret = &self.state.secret;
        let renew = apart(|| self.timekeeper.take(now, secret, bytes).map(|reply| reply.renew));
        let renew = renew.map_err(status::refused)?;
        self.pool.stir(bytes);
        Ok(if renew { status::RENEW } else { status::OK })
    }

    /// The gateway's time or else the tick's, and whether it can be trusted.
    pub fn time(&mut self, tick: u32) -> (Micros, bool) {
        let now = self.now(tick);
        self.timekeeper.time(now).unwrap_or((now, false))
    }

    pub fn ratchet(&mut self, stored: &mut [u8; STATE_LEN]) -> Result<(), Status> {
        self.state.secret = self.secret().ratchet().ok_or(status::EXHAUSTED)?;
        self.state.write(stored);
        self.timekeeper.start_over();
        Ok(())
    }

    /// A tick that is a little behind the latest, as one read in an interrupt may be, moves nothing.
    /// One that is far behind has started again, so the time is no longer known.
    fn now(&mut self, tick: u32) -> Micros {
        let step = tick.wrapping_sub(self.tick).cast_signed();
        if step < -1000 {
            (self.timekeeper, self.tick) = (Timekeeper::default(), tick);
        } else if step > 0 {
            self.wraps = self.wraps.wrapping_add((tick < self.tick).into());
            self.tick = tick;
        }
        (u64::from(self.wraps) << 32 | u64::from(self.tick)) * 1000
    }
}
