// The list of steps. Only the rows in sight are in the page, and only those near them are fetched.

import { clamp, h, latest, pill } from "../render/dom.js";

/**
 * A step or, with `open`, a fold.
 * @typedef {object} Row
 * @property {string} text
 * @property {string} shape
 * @property {string} status
 * @property {number} [level]
 * @property {number} [depth]
 * @property {number} [step]
 * @property {number} [line]
 * @property {string} [op]
 * @property {string} [title]
 * @property {boolean} [onPath]
 * @property {boolean} [open]
 */

/** @typedef {{version: number, total: number, first: number, rows: Row[]}} Page */

/**
 * @typedef {object} Options
 * @property {AbortSignal} signal
 * @property {(first: number, count: number) => Promise<Page>} fetchRows
 * @property {(step: number) => void} onStep
 * @property {(row: number, version: number) => void} onFold
 */

const ROW_HEIGHT = 25;
const IN_SIGHT = 13;
const SPARE = 8;
const PAGE = 256;
const AHEAD = 80;
const MOST_CACHED = 4096;
// Browsers limit an element's height. A longer list scrolls in proportion.
const TALLEST = 8_000_000;
const DEEPEST = 6;
const PILLS = ["", "", "posinf", "nan"];
const HANDLED = "It holds NaNs or Infs, but they did no harm";

/** @param {Options} options */
export function createSteps({ signal, fetchRows, onStep, onFold }) {
  const sheet = h("div.tv-dbg-rows");
  const element = h(
    "div.tv-dbg-steps",
    { role: "listbox", "aria-label": "Steps", tabindex: -1, onscroll: draw },
    sheet,
  );
  const height = IN_SIGHT * ROW_HEIGHT;
  element.style.maxHeight = `${height}px`;
  /** @type {Map<number, Row>} */
  const rows = new Map();
  /** @type {Map<number, HTMLElement>} */
  const drawn = new Map();
  let version = -1;
  let total = 0;
  let [scrolled, resting] = [0, 0];
  /** @type {number | null} */
  let current = null;
  let clicked = false; // A row that was clicked should stay under the pointer.
  let owed = false; // The current row could not be scrolled to, since the list had no size yet.

  /** How many pixels of rows pass for each one scrolled. */
  const pace = () => Math.max(1, (total * ROW_HEIGHT - height) / (TALLEST - height));
  const firstInSight = () => Math.floor((element.scrollTop * pace()) / ROW_HEIGHT);

  /** @param {Page} page */
  function store(page) {
    if (page.version !== version) return;
    if (rows.size > MOST_CACHED) rows.clear();
    for (const [offset, row] of page.rows.entries()) rows.set(page.first + offset, row);
  }

  /** Whether a row within some distance of those in sight has yet to be fetched. */
  const lacks = (/** @type {number} */ distance) => around(distance).some((row) => !rows.has(row));

  /** @param {number} distance */
  function around(distance) {
    const first = Math.max(0, firstInSight() - distance);
    const stop = Math.min(total, firstInSight() + IN_SIGHT + 1 + distance);
    return Array.from({ length: Math.max(0, stop - first) }, (_, offset) => first + offset);
  }

  /** Rows are fetched ahead only once the user scrolls, so that the first view needs no kernel. */
  const reach = () => (element.scrollTop === resting ? SPARE / 2 : AHEAD);

  const fetch = latest(async () => {
    if (!lacks(reach())) return;
    const page = await fetchRows(firstInSight() + (IN_SIGHT >> 1) - PAGE / 2, PAGE);
    store(page);
    if (page.version === version) draw();
  });

  function draw() {
    // Measuring after a change would make the browser lay the page out again.
    const [shown, wanted, lacking] = [element.clientWidth > 0, around(SPARE), lacks(reach())];
    const shift = element.scrollTop * (1 - pace());
    if (shown) scrolled = element.scrollTop;
    for (const [position, node] of drawn) {
      if (wanted.includes(position)) continue;
      node.remove();
      drawn.delete(position);
    }
    /** @type {HTMLElement | null} */
    let next = null;
    for (const position of wanted.reverse()) {
      const row = rows.get(position);
      let node = drawn.get(position);
      if (!node && row)
        drawn.set(position, (node = sheet.insertBefore(drawRow(row, position), next)));
      if (!node) continue;
      node.style.top = `${position * ROW_HEIGHT + shift}px`;
      node.setAttribute("aria-selected", String(position === current));
      next = node;
    }
    if (shown && !owed && lacking) fetch();
  }

  /**
   * @param {Row} row
   * @param {number} position
   */
  function drawRow(row, position) {
    const { step, level = 0, status } = row;
    const isFold = step === undefined;
    const quiet = status === "finite";
    const indent = { paddingLeft: `${Math.min(row.depth ?? 0, DEEPEST) * 8}px` };
    return h(
      `div.tv-dbg-row.${isFold ? "tv-dbg-fold" : ""}.${row.onPath ? "tv-dbg-on-path" : ""}`,
      {
        role: "option",
        "data-step": step,
        "data-open": row.open?.toString(),
        title: isFold ? row.text : `Step ${step} · ${row.title}`,
        style: { height: `${ROW_HEIGHT}px` },
        onclick: () => (isFold ? onFold(position, version) : ((clicked = true), onStep(step))),
      },
      h("span.tv-dbg-line", { style: indent }, isFold ? (row.open ? "▾" : "▸") : `L${row.line}`),
      h("span.tv-dbg-text", row.op && h("span.tv-dbg-op", row.op, " "), row.text),
      h("span.tv-dbg-shape", row.shape),
      h(
        "span.tv-dbg-status",
        { title: level === 1 ? HANDLED : null },
        quiet ? status : status && pill(status, status === "raised" ? "offends" : PILLS[level]),
      ),
    );
  }

  /**
   * Scroll the current row into sight, with its neighbours.
   * @param {boolean} centre Put it in the middle even if it is near.
   */
  function reveal(centre) {
    owed = !element.clientWidth;
    if (current === null || owed) return;
    const [top, seen] = [current * ROW_HEIGHT, element.scrollTop * pace()];
    const near = !centre && top > seen - 2 * ROW_HEIGHT && top < seen + height + ROW_HEIGHT;
    const least = clamp(seen, top + 2 * ROW_HEIGHT - height, top - ROW_HEIGHT);
    element.scrollTop = (near ? least : top - (IN_SIGHT >> 1) * ROW_HEIGHT) / pace();
    resting = element.scrollTop;
  }

  // Jupyter takes cells out of the page at times, which silently scrolls the list to its top.
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    if (owed) reveal(true);
    else element.scrollTop = scrolled;
    draw();
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());

  return {
    element,
    /**
     * @param {Page} page
     * @param {number | null} row The current one.
     * @param {boolean} moved Whether to scroll to it.
     */
    update(page, row, moved) {
      const changed = page.version !== version;
      if (changed) {
        ({ version, total } = page);
        rows.clear();
        drawn.clear();
        sheet.replaceChildren();
        sheet.style.height = `${Math.min(TALLEST, total * ROW_HEIGHT)}px`;
      }
      store(page);
      current = row;
      if (moved) reveal(owed || (changed && !clicked));
      clicked = false;
      draw();
    },
  };
}
