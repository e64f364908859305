// The line that says a scan is unfinished, with its stop button. It asks for news while one runs.

import { button, fill, h } from "../render/dom.js";

/** @typedef {{partial?: string, scanning?: boolean}} Scan */

const PAUSE_MS = 700;

/**
 * @param {HTMLElement} root
 * @param {(args: {stop?: boolean}) => Promise<unknown>} send Makes the request "poll", whose
 *   reply leads to `update`.
 * @param {AbortSignal} signal
 */
export function createScanLine(root, send, signal) {
  const text = h("span");
  const stop = button("stop", "Stop the scan", () => send({ stop: true }).catch(() => {}));
  const element = h("div.tv-notice.tv-row.tv-partial", { role: "status" }, text, stop);
  let scanning = false;
  let polling = false;

  async function poll() {
    polling = true;
    try {
      while (scanning && !signal.aborted) {
        await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
        // News redraws the controls, which would drop one that is being dragged.
        if (!signal.aborted && !root.matches(":active")) await send({});
      }
    } catch (error) {
      text.append(` ${/** @type {Error} */ (error).message}`);
    }
    polling = false;
  }

  return {
    element,
    /** @param {Scan} scan */
    update(scan) {
      scanning = !!scan.scanning;
      fill(text, scan.partial ?? "");
      element.hidden = !scan.partial;
      stop.hidden = !scanning;
      if (scanning && !polling) poll();
    },
  };
}
