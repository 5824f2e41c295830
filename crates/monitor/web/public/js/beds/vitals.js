// How vitals and waves are named, grouped and scaled.

/**
 * One number on a monitor, or a pressure's three.
 * @typedef {{name: string, label: string, unit: string, keys: string[], digits: number, tone: string}} Group
 */

/** @type {Group[]} */
export const GROUPS = [
  { name: "hr", label: "HR", unit: "/min", keys: ["hr"], digits: 0, tone: "ecg" },
  { name: "spo2", label: "SpO₂", unit: "%", keys: ["spo2"], digits: 0, tone: "pleth" },
  { name: "pulse", label: "Pulse", unit: "/min", keys: ["pulse"], digits: 0, tone: "pleth" },
  { name: "resp", label: "Resp", unit: "/min", keys: ["resp"], digits: 0, tone: "resp" },
  { name: "temp", label: "Temp", unit: "°C", keys: ["temp"], digits: 1, tone: "temp" },
  { name: "abp", label: "ABP", unit: "mmHg", keys: ["sys", "dia", "mean"], digits: 0, tone: "pressure" },
  { name: "nbp", label: "NBP", unit: "mmHg", keys: ["nbp_sys", "nbp_dia", "nbp_mean"], digits: 0, tone: "cuff" },
];

/**
 * @param {Group} group
 * @param {string} key
 */
export function vitalLabel({ label, keys }, key) {
  return keys.length > 1 ? `${label} ${["systolic", "diastolic", "mean"][keys.indexOf(key)]}` : label;
}

/**
 * The groups to show. The usual five keep their places, so that the eye finds them on every bed.
 * @param {Bed} bed
 * @param {boolean} all whether there is room for more than five
 */
export function groupsOf(bed, all) {
  const has = (/** @type {string} */ name, /** @type {(vital: Vital) => boolean} */ test = () => true) =>
    GROUPS.some((group) => group.name === name && group.keys.some((key) => bed.vitals[key] && test(bed.vitals[key])));
  /** @type {(usual: string, other: string) => string} */
  const either = (usual, other) => {
    const live = (/** @type {string} */ name) => has(name, ({ state }) => state === "live");
    return (has(other) && !has(usual)) || (live(other) && !live(usual)) ? other : usual;
  };
  const five = [either("hr", "pulse"), "spo2", "resp", "temp", has("abp") ? either("abp", "nbp") : "nbp"];
  const names = all ? ["hr", ...five, ...["pulse", "abp", "nbp"].filter((name) => has(name))] : five;
  return [...new Set(names)].flatMap((name) => GROUPS.filter((group) => group.name === name));
}

/** @param {WaveName} wave */
export function waveLabel({ signal, kind }) {
  return (
    { PLETH: "Pleth", RESP_WAVE: "Resp", RESP: "Resp" }[signal] ??
    (kind === "ecg" && !/ecg/i.test(signal) ? `ECG ${signal}` : signal)
  );
}

/**
 * A wave is never scaled to less than this, or the noise on a flat line would look like a rhythm.
 * @param {WaveName} wave
 * @param {number} level a typical value
 */
export function leastRange({ kind, unit }, level) {
  if (kind === "ecg") return { V: 0.001, uV: 1000, µV: 1000 }[unit] ?? 1;
  return kind === "pressure" ? 30 : Math.max(0.1, Math.abs(level) / 20);
}
