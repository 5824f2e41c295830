// The images that a bed has sent, and the payloads that could not be read.

import { bedPath, download, get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { bytes, dateTime } from "../lib/format.js";
import { button, tell } from "../lib/forms.js";
import { loader, nothing, table } from "../lib/page.js";

/**
 * @param {Context} context
 * @param {string} bed
 */
export function attachments({ station, signal }, bed) {
  const path = `${bedPath(bed)}/attachments`;
  const list = loader(
    signal,
    (signal) => get(path, {}, signal),
    (/** @type {Attachment[]} */ all) => {
      const images = all.filter(({ kind }) => kind === "image");
      const unparsed = all.filter(({ kind }) => kind === "unparsed");
      return [
        images.length
          ? h(
              "ul",
              { class: "gallery" },
              images.map((image) => thumbnail(path, image)),
            )
          : nothing("No images have come from this bed."),
        unparsed.length > 0 && [h("h2", {}, "Unreadable data"), unparsedTable(path, unparsed)],
      ];
    },
  );
  /** @type {string | undefined} */
  let seen;
  station.listen(signal, () => {
    const { image, unparsed } = station.beds.get(bed) ?? {};
    if (seen !== `${image} ${unparsed}`) list.reload();
    seen = `${image} ${unparsed}`;
  });
  return list.element;
}

/**
 * @param {string} path
 * @param {Attachment} image
 */
function thumbnail(path, { id, time, device, topic }) {
  const picture = () => h("img", { loading: "lazy", src: `/api${path}/${id}`, alt: `Image from ${device}` });
  const open = () => tell(dateTime(time), picture(), h("p", { class: "quiet" }, `${device} on ${topic}`));
  return h("li", {}, button([picture(), dateTime(time)], open));
}

/**
 * @param {string} path
 * @param {Attachment[]} rows
 */
function unparsedTable(path, rows) {
  return table(
    "Unreadable data",
    [
      ["Time", ({ time }) => dateTime(time), "time"],
      ["Device", ({ device }) => device],
      ["Topic", ({ topic }) => topic],
      ["Problem", ({ problem }) => problem],
      ["Size", (row) => bytes(row.bytes), "number"],
      ["Actions", ({ id }) => button("Download", () => download(`${path}/${id}`, {}, `payload-${id}.bin`)), "actions"],
    ],
    rows,
    "",
  );
}
