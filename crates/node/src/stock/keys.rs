//! The keys under `[ward_broker]` and `[cloud_broker]`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use toml::Value;

use super::address::Url;
use super::{Side, StockSettings};
use crate::settings::Values;

impl StockSettings {
    pub(crate) fn read(values: &Values, side: Side) -> Result<Self> {
        let key = |name: &str| format!("{}.{name}", side.section());
        let Some(url) = values.text(&key("url"))? else {
            let changes = values.changes(&Values::new("")?);
            if let Some(stray) = changes.iter().find(|it| it.starts_with(&key(""))) {
                bail!("{stray} is set without {}\nhint: give the broker's address", key("url"));
            }
            return Ok(Self::default());
        };
        Url::parse(&url).with_context(|| key("url"))?;
        // These two are as often written without quotes.
        let word = |name| match values.value(&key(name)) {
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let invalid = |name, why| values.invalid(&key(name), why);
        let max_packet = Some(word("max_packet")).filter(|size| !["", "0"].contains(&&**size));
        let max_packet = max_packet.map(|size| Self::parse_packet_size(&size)).transpose();
        let mqtt311 = Self::parse_version(&word("version"));
        Ok(Self {
            url: Some(url),
            cafile: values.path(&key("cafile"))?,
            cert: values.path(&key("cert"))?,
            key: values.path(&key("key"))?,
            username: values.text(&key("username"))?,
            password_file: values.path(&key("password_file"))?,
            allow_plain_password: values.get(&key("allow_plain_password"))?,
            mqtt311: Some(mqtt311.map_err(|why| invalid("version", why))?),
            max_packet: max_packet.map_err(|why| invalid("max_packet", why))?,
            receive_maximum: values.positive(&key("receive_maximum"))?,
            no_retain: !values.get(&key("retain"))?,
            ..Self::default()
        })
    }

    /// The keys of `[cloud_broker]` that say the same.
    pub(crate) fn cloud_keys(&self) -> Result<Vec<(&'static str, Value)>> {
        let path = |path: &Option<PathBuf>| {
            let Some(path) = path else { return Ok(None) };
            let text = std::path::absolute(path)?.into_os_string().into_string();
            text.map(|text| Some(text.into())).map_err(|_| anyhow!("{path:?} is not UTF-8"))
        };
        let keys = [
            ("cloud_broker.url", self.url.clone().map(Value::from)),
            ("cloud_broker.cafile", path(&self.cafile)?),
            ("cloud_broker.cert", path(&self.cert)?),
            ("cloud_broker.key", path(&self.key)?),
            ("cloud_broker.username", self.username.clone().map(Value::from)),
            ("cloud_broker.password_file", path(&self.password_file)?),
            ("cloud_broker.allow_plain_password", self.allow_plain_password.then(|| true.into())),
            ("cloud_broker.version", (self.mqtt311 == Some(true)).then(|| "3.1.1".into())),
            ("cloud_broker.max_packet", self.max_packet.map(Value::from)),
            ("cloud_broker.receive_maximum", self.receive_maximum.map(|it| u32::from(it).into())),
            ("cloud_broker.retain", self.no_retain.then(|| false.into())),
        ];
        Ok(keys.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    #[test]
    fn what_init_writes_is_read_back() {
        let given = StockSettings {
            url: Some("mqtts://one,two:1".into()),
            username: Some("ward1".into()),
            password_file: Some("/etc/a \"b\"\nc".into()),
            mqtt311: Some(true),
            max_packet: Some(131_072),
            receive_maximum: Some(100),
            no_retain: true,
            ..StockSettings::default()
        };
        let text = Settings::template(&given.cloud_keys().unwrap());
        assert_eq!(Settings::parse(&text).unwrap().cloud_broker, given);
    }
}
