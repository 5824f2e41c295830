//! A ward and a cloud, joined by a link that the test can cut.

use std::mem;

use sealmq_broker::{ConnId, Settings, Side, Transport};

use crate::rig::*;
use crate::site::*;

pub struct Pair {
    pub ward: Rig,
    pub cloud: Rig,
    /// The two ends of the link.
    pub ends: Option<(ConnId, ConnId)>,
}

impl Pair {
    pub fn new() -> Self {
        Self::with(sealed_settings())
    }

    pub fn with(ward: Settings) -> Self {
        let cloud = Rig::node("cloud", sealed_settings(), false);
        Self { ward: Rig::node("ward", ward, true), cloud, ends: None }
    }

    /// Answers the ward's next dial, and carries the login.
    pub fn link(&mut self) {
        self.ward.wait_ms(2000);
        assert_eq!(mem::take(&mut self.ward.dials), 1);
        let far = self.cloud.accept(Transport::Tls, V5).id;
        self.cloud.core.identify(far, b"ward");
        self.ends = Some((self.ward.core.link_connected(self.ward.now, Side::Up), far));
        self.ward.settle();
        self.carry_up(usize::MAX);
        self.carry_down();
    }

    pub fn cut(&mut self) {
        let (near, far) = self.ends.take().unwrap();
        self.ward.core.closed(self.ward.now, near, "cut");
        self.cloud.core.closed(self.cloud.now, far, "cut");
    }

    /// Carries at most `limit` bytes, and loses the rest.
    pub fn carry_up(&mut self, limit: usize) -> usize {
        let (near, far) = self.ends.unwrap();
        let bytes = self.ward.take_bytes(near);
        self.cloud.send_bytes(far, &bytes[..bytes.len().min(limit)]);
        bytes.len()
    }

    pub fn carry_down(&mut self) -> usize {
        let (near, far) = self.ends.unwrap();
        let bytes = self.cloud.take_bytes(far);
        self.ward.send_bytes(near, &bytes);
        bytes.len()
    }

    pub fn flow(&mut self) {
        loop {
            self.ward.wait_ms(5);
            if self.carry_up(usize::MAX) + self.carry_down() == 0 {
                return;
            }
        }
    }
}
