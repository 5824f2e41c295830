//! Giving a settings file a new host, with its comments kept.

use anyhow::{Context, Result};
use toml_edit::{Array, DocumentMut, TableLike, table, value};

use crate::Settings;

/// The old host joins `other_hosts`: identities check the certificate for the name that they
/// enrolled with.
pub(super) fn rehost(text: &str, host: &str) -> Result<String> {
    let (old, host) = (Settings::parse(text)?.vault, host.to_ascii_lowercase());
    if host == old.host {
        return Ok(text.into());
    }
    let others = old.other_hosts.iter().filter(|other| ![&host, &old.host].contains(other));
    let others: Array = others.chain([&old.host]).collect();

    let mut document: DocumentMut = text.parse()?;
    let section = spelling(document.as_table(), "node");
    let node = document.entry(&section).or_insert(table()).as_table_like_mut();
    let node = node.context("`node` is not a section of the settings")?;
    for (key, item) in [("host", value(&host)), ("other_hosts", value(others))] {
        let key = spelling(node, key);
        // Assigning keeps the comment above a key, which inserting would drop.
        *node.entry(&key).or_insert(value("")) = item;
    }
    let text = document.to_string();
    Settings::parse(&text).context("cannot use this --host")?;
    Ok(text)
}

/// Keys may be in any letter case.
fn spelling(table: &dyn TableLike, key: &str) -> String {
    let mut keys = table.iter().map(|(given, _)| given);
    keys.find(|given| given.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(text: &str) -> (String, Vec<String>) {
        let settings = Settings::parse(text).unwrap().vault;
        (settings.host, settings.other_hosts)
    }

    #[test]
    fn every_former_host_is_kept_once() {
        let text = ["a", "B", "a"]
            .iter()
            .fold(Settings::template(&[]), |text, host| rehost(&text, host).unwrap());
        assert_eq!(hosts(&text), ("a".into(), vec!["127.0.0.1".into(), "b".into()]));
    }

    #[test]
    fn an_edited_file_keeps_its_spelling_and_comments() {
        let text = rehost("\u{feff}[Node]\r\n# Ask IT.\r\nHOST = \"old\"\r\n", "new").unwrap();
        assert_eq!(hosts(&text), ("new".into(), vec!["old".into()]));
        assert!(text.contains("# Ask IT."));
        assert_eq!(hosts(&rehost("", "new").unwrap()).0, "new");
    }
}
