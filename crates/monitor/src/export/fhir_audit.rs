//! Audit entries as FHIR R4 AuditEvents.

use serde_json::{Value, json};

use super::fhir::{concept, text};
use crate::store::audit::Entry;
use crate::time;

const DICOM: &str = "http://dicom.nema.org/resources/ontology/DCM";

pub fn event(entry: &Entry) -> Value {
    let (kind, subtype, action) = match entry.action.split_once('.').unwrap_or((&entry.action, ""))
    {
        ("session", "start") => ("110114", Some("110122"), "E"),
        ("session", "end") => ("110114", Some("110123"), "E"),
        ("emergency", "start") => ("110113", Some("110127"), "E"),
        ("emergency", _) => ("110113", Some("110138"), "E"),
        ("monitor", "start") => ("110100", Some("110120"), "E"),
        ("monitor", _) => ("110100", Some("110121"), "E"),
        ("user", "add" | "change") => ("110113", Some("110136"), "U"),
        ("user" | "identity" | "session", _) => ("110113", Some("110129"), "U"),
        ("denied", _) => ("110113", None, "E"),
        ("audit", _) => ("110101", None, "R"),
        ("export", _) | ("store", "copy") => ("110106", None, "R"),
        ("read", _) => ("110110", None, "R"),
        ("patient", "add") => ("110110", None, "C"),
        ("store", _) => ("110110", None, "D"),
        _ => ("110110", None, "U"),
    };
    let coding = |code| json!({"system": DICOM, "code": code});
    let own = json!({"system": "urn:sealmq:audit", "code": entry.action});
    let mut agent = json!({"requestor": true, "who": {"display": text(&entry.user)}});
    if let Some(address) = &entry.address {
        agent["network"] = json!({"address": address, "type": "2"});
    }
    if let Some(role) = entry.role {
        agent["role"] = json!([{"text": role.name()}]);
    }
    let mut event = json!({
        "resourceType": "AuditEvent",
        "type": coding(kind),
        "subtype": subtype.map(coding).into_iter().chain([own]).collect::<Vec<_>>(),
        "action": action,
        "recorded": time::format(entry.time),
        "outcome": if entry.success { "0" } else { "4" },
        "agent": [agent],
        "source": {"observer": {"display": "sealmq monitor"}},
    });
    let patient =
        |id: &i64| json!({"what": {"type": "Patient", "identifier": {"value": id.to_string()}}});
    let subject =
        (!entry.subject.is_empty()).then(|| json!({"what": {"display": text(&entry.subject)}}));
    let entities: Vec<_> = subject.into_iter().chain(entry.patients.iter().map(patient)).collect();
    if !entities.is_empty() {
        event["entity"] = json!(entities);
    }
    if !entry.detail.is_empty() {
        event["outcomeDesc"] = json!(text(&entry.detail));
    }
    if entry.emergency {
        let reasons = "http://terminology.hl7.org/CodeSystem/v3-ActReason";
        event["purposeOfEvent"] =
            json!([concept(reasons, &["BTG"]), concept(reasons, &["ETREAT"])]);
    }
    event
}
