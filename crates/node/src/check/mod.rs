//! `sealmq check`: everything that would keep a node from starting or from serving.

mod machine;
mod probe;

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use sealmq_mqtt::tls;
use serde::Serialize;

use crate::{Settings, Side, Site, stock};

/// How long before it expires a certificate from elsewhere is pointed out.
const NOTICE: Duration = Duration::from_secs(30 * 86_400);

/// The outcome of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// What was checked.
    pub subject: String,
    /// How it went.
    pub level: Level,
    /// What was found.
    pub message: String,
    /// The next step, if the message does not hold it.
    pub hint: Option<String>,
}

/// How bad a [`Finding`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    /// Nothing is wrong.
    Ok,
    /// The node works, for now.
    Warning,
    /// The node will not start, will not serve, or is not safe.
    Problem,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Site {
    /// Checks a stopped or running node. It logs in to each stock broker, and publishes nothing.
    pub fn check(&self) -> Vec<Finding> {
        let mut found = Findings::default();
        let settings = self.settings();
        let Some(mut settings) = found.need("settings", settings, "sealmq.toml is valid") else {
            return found.0;
        };
        let running = self.try_claim().is_ok_and(|claim| claim.is_none());
        if settings.tls.trusted.is_some() {
            let loaded = self.load_tls(&mut settings);
            found.need("certificates", loaded, "the files under [tls] are valid");
            let tls = &settings.vault.outside_tls;
            found.expiry("certificates", tls.listener.as_ref().map_or(&[], |it| &it.chain));
        }
        for side in Side::BOTH {
            found.stock(self, &settings, side);
        }
        found.ports(&settings, running);
        found.permissions(self, &settings);
        found.disk(self, &settings);
        found.sandbox(self, &settings);
        found.open_files(&settings);
        let alarms = match self.status() {
            Ok(status) => Ok(status.alarms().cloned().collect()),
            Err(_) => self.vault_status().map(|status| status.alarms),
        };
        for alarm in found.need("vault", alarms, "its records open").unwrap_or_default() {
            found.add(Level::Warning, "alarm", &alarm);
        }
        found.0
    }
}

impl Findings {
    fn add(&mut self, level: Level, subject: &str, text: &str) {
        let (message, hint) = match text.split_once("\nhint: ") {
            Some((message, hint)) => (message.into(), Some(hint.into())),
            None => (text.into(), None),
        };
        self.0.push(Finding { subject: subject.into(), level, message, hint });
    }

    /// Notes a problem, or else `good`.
    fn need<T>(&mut self, subject: &str, outcome: Result<T>, good: &str) -> Option<T> {
        self.judge(Level::Problem, subject, outcome, good)
    }

    fn judge<T>(&mut self, bad: Level, subject: &str, outcome: Result<T>, good: &str) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(Level::Ok, subject, good),
            Err(error) => self.add(bad, subject, &format!("{error:#}")),
        }
        outcome.ok()
    }

    fn stock(&mut self, site: &Site, settings: &Settings, side: Side) {
        let subject = side.to_string();
        let stock = match site.load_stock(settings, side) {
            Ok(Some(stock)) => stock,
            Ok(None) => return,
            Err(error) => return self.add(Level::Problem, &subject, &format!("{error:#}")),
        };
        self.expiry(&subject, &stock.chain);
        let outcomes = probe::log_in_everywhere(&stock);
        // A cluster works without one of its nodes.
        let any = outcomes.iter().any(Result::is_ok);
        let bad = if any { Level::Warning } else { Level::Problem };
        for ((host, port), outcome) in stock.addresses().zip(outcomes) {
            let address = stock::authority(host, port);
            let outcome = outcome.with_context(|| address.clone());
            self.judge(bad, &subject, outcome, &format!("{address} accepts this node's login"));
        }
    }

    /// Points out the first certificate in `chain` that has expired or soon will.
    fn expiry(&mut self, subject: &str, chain: &[Vec<u8>]) {
        let Some(end) = chain.iter().filter_map(|der| tls::expiry(der)).min() else { return };
        let (date, left) =
            (humantime::format_rfc3339_seconds(end), end.duration_since(SystemTime::now()));
        let text = format!("this node's certificate is valid until {date}");
        let lasts = || {
            ensure!(
                left.as_ref().is_ok_and(|left| *left > NOTICE),
                "{text}\nhint: have its CA issue a new one, then run `sealmq reload`"
            );
            Ok(())
        };
        self.judge(
            if left.is_ok() { Level::Warning } else { Level::Problem },
            subject,
            lasts(),
            &text,
        );
    }
}
