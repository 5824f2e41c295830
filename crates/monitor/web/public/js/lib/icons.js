import { svg } from "./dom.js";

const CIRCLE = "M12 3a9 9 0 1 0 0 18a9 9 0 0 0 0-18";
const SPEAKER = "M4 9v6h4l5 4V5L8 9z";

const PATHS = {
  live: "M2 13h5l3-8 4 14 3-6h5",
  stale: `${CIRCLE}M12 7v5l3 3`,
  sensor_off: `${CIRCLE}M6 18L18 6`,
  backfill: "M11 6l-7 6 7 6zM21 6l-7 6 7 6z",
  gap: "M2 12h6M8 6v12M16 6v12M16 12h6",
  lost: "M5 5l14 14M19 5L5 19",
  warning: "M12 3L2 20h20zM12 10v4M12 17v.1",
  image: "M3 5h18v14H3zM3 16l5-5 5 5 3-3 5 5",
  check: "M4 13l5 5L20 6",
  sound: `${SPEAKER}M17 8a6 6 0 0 1 0 8`,
  muted: `${SPEAKER}M17 9l5 6M22 9l-5 6`,
  left: "M15 5l-7 7 7 7",
  right: "M9 5l7 7-7 7",
  plus: "M12 5v14M5 12h14",
  minus: "M5 12h14",
  user: "M12 4a4 4 0 1 0 0 8a4 4 0 0 0 0-8M4 21a8 6 0 0 1 16 0",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export function icon(name) {
  return svg("svg", { class: "icon", viewBox: "0 0 24 24", "aria-hidden": "true" }, svg("path", { d: PATHS[name] }));
}
