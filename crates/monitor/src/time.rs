//! Times, which are milliseconds since 1970.

use std::sync::LazyLock;

use jiff::Timestamp;
use sealmq_client::sans_io::Now;

/// Milliseconds since 1970, or a number of them.
pub type Millis = i64;

/// One second.
pub const SECOND: Millis = 1000;
/// One minute.
pub const MINUTE: Millis = 60 * SECOND;
/// One hour.
pub const HOUR: Millis = 60 * MINUTE;
/// One day.
pub const DAY: Millis = 24 * HOUR;
/// Later than any reading, in the year 2286.
pub const END: Millis = 10_000_000_000_000;

/// The machine's time.
pub fn now() -> Millis {
    from_micros(Now::read().wall)
}

/// Reads RFC 3339, or a number of milliseconds.
pub fn parse(text: &str) -> Result<Millis, &'static str> {
    // In a query, a `+` that was not escaped has become a space.
    let stamp = |text: &str| text.parse().ok().map(Timestamp::as_millisecond);
    let number = text.parse::<f64>().ok().filter(|it| it.is_finite()).map(|it| it as Millis);
    let time = number.or_else(|| stamp(text)).or_else(|| stamp(&text.replace(' ', "+")));
    time.filter(|time| (0..=END).contains(time))
        .ok_or("give a time such as 2027-01-02T15:04:05Z, or milliseconds since 1970")
}

/// RFC 3339, in UTC.
pub fn format(time: Millis) -> String {
    format!("{:.3}", Timestamp::from_millisecond(time).unwrap_or_default())
}

/// The time at which this process started, plus how long it has run. Whatever expires goes by
/// this, so that a step of the machine's clock ends nothing early.
pub(crate) fn smooth() -> Millis {
    static START: LazyLock<Now> = LazyLock::new(Now::read);
    let start = *START;
    from_micros(start.wall) + (Now::read().steady - start.steady).as_millis() as Millis
}

pub(crate) fn from_micros(time: sealmq_wire::Micros) -> Millis {
    ((time / 1000) as Millis).min(END)
}
