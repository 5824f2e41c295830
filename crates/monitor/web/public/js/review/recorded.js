// Trends and wave history, as sources for a timeline.

import { GROUPS, leastRange, waveLabel } from "../beds/vitals.js";
import { bedPath, get } from "../lib/api.js";
import { DAY, HOUR, MINUTE, SECOND } from "../lib/format.js";
import { gaps, split } from "./plot.js";
import { timeline } from "./timeline.js";

/** @import {Lane, Mark, Span} from "./plot.js" */

/**
 * @param {Context} context
 * @param {string} bed
 * @param {(time: number) => void} pick
 */
export function trends(context, bed, pick) {
  return timeline(context, {
    name: "Trends",
    follow: true,
    lengths: [MINUTE, 5 * MINUTE, 15 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, DAY, 3 * DAY, 7 * DAY, 30 * DAY],
    length: HOUR,
    pick,
    load: async (span, signal) => {
      /** @type {Trends} */
      const { vitals, step, patients } = await get(`${bedPath(bed)}/trends`, { ...span, points: 720 }, signal);
      const groups = GROUPS.filter(({ keys }) => keys.some((key) => vitals[key]?.length));
      return { patients, lanes: groups.map((group) => trendLane(group, vitals, step, span)) };
    },
  });
}

/**
 * @param {Context} context
 * @param {string} bed
 * @param {number} [centre]
 */
export function history(context, bed, centre) {
  return timeline(context, {
    name: "Wave history",
    lengths: [2, 5, 10, 30, 120, 600, 3600].map((seconds) => seconds * SECOND),
    length: 10 * SECOND,
    centre,
    load: async (span, signal) => {
      /** @type {WaveHistory} */
      const { waves, patients } = await get(`${bedPath(bed)}/history`, { ...span, points: 4000 }, signal);
      return { patients, lanes: waves.map((wave) => waveLane(wave, span)) };
    },
  });
}

/**
 * @param {import("../beds/vitals.js").Group} group
 * @param {Trends["vitals"]} vitals
 * @param {number} step
 * @param {Span} span
 * @returns {Lane}
 */
function trendLane({ name, label, unit, keys, digits, tone }, vitals, step, span) {
  const all = keys.map((key) => vitals[key] ?? []);
  const lead = all.find((points) => points.length) ?? [];
  // A vital that comes once a minute has no gap between its readings, and a cuff has none at all.
  const intervals = lead
    .slice(1)
    .map(([time], i) => time - lead[i][0])
    .sort((a, b) => a - b);
  const usual = Math.max(step, Math.min(intervals[intervals.length >> 1] ?? 0, MINUTE));
  const covered = lead.map(([time]) => ({ from: time, to: time + usual }));
  const marks = name === "nbp" ? [] : [...gaps(covered, span, usual), ...split(lead, usual, 2 * usual).off];
  const series = all.map((points) => split(points, usual, 2 * usual).lines);
  return { label, unit, tone, digits, step, series, marks, leastRange: digits ? 1 : 10 };
}

/**
 * @param {WaveHistory["waves"][0]} wave
 * @param {Span} span
 * @returns {Lane}
 */
function waveLane(wave, span) {
  const runs = wave.runs.map(({ time, step, min, max, backfill }) => ({
    ...split(
      min.map((least, i) => [time + i * step, least, least, max ? max[i] : least]),
      step,
      Infinity,
    ),
    from: time,
    to: time + min.length * step,
    backfill,
  }));
  const step = Math.max(0, ...wave.runs.map((run) => run.step));
  /** @type {Mark[]} */
  const late = runs.filter((run) => run.backfill).map(({ from, to }) => ({ kind: "backfill", from, to }));
  const lines = runs.flatMap((run) => run.lines);
  return {
    label: waveLabel(wave),
    unit: wave.unit,
    tone: wave.kind,
    digits: wave.kind === "pressure" ? 0 : 2,
    leastRange: leastRange(wave, lines[0]?.[0][1] ?? 0),
    step,
    envelope: wave.runs.some((run) => run.max),
    series: [lines],
    marks: [...late, ...gaps(runs, span, 2 * step), ...runs.flatMap((run) => run.off)],
  };
}
