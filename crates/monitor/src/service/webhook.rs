//! Escalation of alarms that nobody answers, signed as the Standard Webhooks specification says.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use aws_lc_rs::hmac;
use axum::http::Request;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::App;
use crate::access::Actor;
use crate::board::alarm::{Alarm, Priority};
use crate::settings::Webhook;
use crate::store::audit::Deed;
use crate::time;

const LOOK: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// Each alarm is sent again until the receiver takes it, or someone answers it.
pub async fn escalate(app: Arc<App>) {
    let Some(webhook) = &app.settings.webhook else { return };
    let patience = |priority| match priority {
        Priority::High => Some(Duration::from_secs(webhook.high_after_seconds.into())),
        Priority::Medium => Some(Duration::from_secs(webhook.medium_after_seconds.into())),
        Priority::Low => None,
    };
    let (mut due, mut wait) = (VecDeque::new(), LOOK);
    loop {
        app.board(|board, now| {
            // The newly due go first, by priority. One that was refused waits behind the rest.
            let mut new = board.alarms.overdue(now, patience);
            new.sort_by_key(|alarm| alarm.priority);
            new.into_iter().for_each(|alarm| due.push_front(alarm));
            due.retain(|alarm| board.alarms.is_unanswered(alarm.id));
        });

        let Some(alarm) = due.pop_front() else {
            tokio::time::sleep(LOOK).await;
            continue;
        };
        let sent = send(&app, webhook, &alarm).await;
        let problem =
            sent.as_ref().err().map(|error| format!("Alarms cannot be escalated: {error:#}"));
        app.trouble("webhook", Priority::Low, problem);
        if sent.is_ok() {
            app.board(|board, now| board.alarms.mark_escalated(now, alarm.id));
            let deed =
                Deed::new("alarm.escalate").on(format!("alarm {}", alarm.id)).wards(alarm.wards);
            let app = app.clone();
            tokio::task::spawn_blocking(move || app.log(&Actor::monitor(), deed));
            wait = LOOK;
        } else {
            due.push_back(alarm);
            tokio::time::sleep(wait).await;
            wait = LONGEST_WAIT.min(2 * wait);
        }
    }
}

async fn send(app: &App, webhook: &Webhook, alarm: &Alarm) -> Result<()> {
    let now = time::now();
    let body = json!({"type": "alarm.escalated", "timestamp": time::format(now), "data": alarm})
        .to_string();
    let (id, seconds) = (format!("alarm_{}_{}", alarm.id, alarm.priority as u8), now / 1000);
    let key = hmac::Key::new(hmac::HMAC_SHA256, &webhook.key()?);
    let tag = hmac::sign(&key, format!("{id}.{seconds}.{body}").as_bytes());
    let request = Request::post(&webhook.url)
        .header("content-type", "application/json")
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(tag)));
    let (status, _) = crate::http::client::send(&app.client, request.body(body)?).await?;
    ensure!(status.is_success(), "the webhook answered {status}");
    Ok(())
}
