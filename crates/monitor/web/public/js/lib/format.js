// Times are shown in the browser's zone, on a 24-hour clock, with the month in letters.

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });

/** Orders bed2 before bed10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number} time */
export const clock = (time) => CLOCK.format(time);

/** @param {number} time */
export const date = (time) => DATE.format(time);

/** @param {number | null} time */
export const dateTime = (time) => (time == null ? "–" : `${date(time)}, ${clock(time)}`);

/** @param {number} ms */
export function duration(ms) {
  if (ms < 2 * MINUTE) return `${Math.max(0, Math.round(ms / SECOND))} s`;
  if (ms < 2 * HOUR) return `${Math.round(ms / MINUTE)} min`;
  return ms < 2 * DAY ? `${Math.round(ms / HOUR)} h` : `${Math.round(ms / DAY)} days`;
}

/** @param {number} count */
export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(1, count)) / 3));
  return `${Number((count / 1000 ** power).toPrecision(3))} ${["B", "KB", "MB", "GB"][power]}`;
}

/**
 * Turns `sensor_off` into "Sensor off".
 * @param {string} name
 */
export const words = (name) => name.charAt(0).toUpperCase() + name.slice(1).replaceAll("_", " ");

/** @param {string[]} wards */
export const wardList = (wards) => (wards.includes("*") ? "All wards" : wards.join(", "));

/** @param {PatientName} patient */
export const patientName = ({ name, mrn }) => (mrn ? `${name} (${mrn})` : name);

/**
 * The value of a `datetime-local` field.
 * @param {number} time
 */
export function localInput(time) {
  return new Date(time - new Date(time).getTimezoneOffset() * MINUTE).toISOString().slice(0, 19);
}

/**
 * The time in a `datetime-local` field, if any.
 * @param {string | undefined} text
 */
export const parseLocal = (text) => (text ? new Date(text).getTime() : undefined);

/**
 * The items of a list typed with commas or on several lines.
 * @param {string} text
 */
export function parseList(text) {
  const items = text.split(/[,\n]/).map((item) => item.trim());
  return items.filter(Boolean);
}
