// The table of a collection's tensors. Only the rows in sight are in the page.

import { button, fill, h, latest, pill, succession } from "../render/dom.js";
import { embed, share } from "./inspector.js";
import { createScanLine } from "./scanning.js";

/**
 * @typedef {object} Row What `TensorRow.payload()` gives; see `collection.py`.
 * @property {string} path
 * @property {string} [remark] Why it has no summary, if it has none.
 * @property {boolean} [waiting] Only its header has been read.
 * @property {boolean} [differs] In a comparison, whose rows all have a remark.
 * @property {boolean} [opens] It can be clicked, although it has a remark.
 * @property {string} dtype
 * @property {string} shape
 * @property {number} size
 * @property {number} nan
 * @property {number} posinf
 * @property {number} neginf
 * @property {number} zero
 * @property {number} masked
 * @property {string} [min]
 * @property {string} [max]
 * @property {string} [mean]
 * @property {string} [std]
 * @property {Uint8Array} [bars]
 */

/**
 * @typedef {{name: string, about: string, rows: Row[], notice?: string, compared?: boolean}
 *   & import("./scanning.js").Scan} State
 */

const ROW_HEIGHT = 26;
const ROWS_IN_SIGHT = 14;
const SPARE_ROWS = 6;
/** @type {["nan" | "posinf" | "neginf" | "masked", string][]} */
const COUNTS = [
  ["nan", "NaN"],
  ["posinf", "+Inf"],
  ["neginf", "-Inf"],
  ["masked", "masked"],
];
const STATISTICS = /** @type {const} */ (["min", "max", "mean", "std"]);

/** @param {Row} row */
const severity = (row) => (row.nan || row.differs ? 2 : row.posinf || row.neginf ? 1 : 0);

/** @param {Row} row */
const countsOf = (row) =>
  COUNTS.filter(([kind]) => row[kind]).map(([kind, word]) => [`${row[kind]} ${word}`, kind]);

/**
 * Size the columns for all the rows, so that they stay put as the table scrolls. Names give way.
 * @param {Row[]} rows
 */
function fittedColumns(rows) {
  /** @type {(least: number, most: number, letters: (row: Row) => number) => string} */
  const fit = (least, most, letters) =>
    `${
      Math.min(
        most,
        rows.reduce((widest, row) => Math.max(widest, letters(row)), least),
      ) + 0.5
    }ch`;
  const name = fit(6, 64, (row) => row.path.length);
  const dtype = fit(7, 16, (row) => row.dtype?.length ?? 0);
  const shape = fit(7, 40, (row) => row.shape?.length ?? 0);
  // A pill's padding is three letters wide.
  const counts = fit(10, 32, (row) =>
    row.waiting ? 11 : countsOf(row).reduce((n, [text]) => n + text.length + 3, 0),
  );
  const numbers = STATISTICS.map((key) => fit(6, 12, (row) => row[key]?.length ?? 0));
  const others = [dtype, shape, counts, "6ch", ...numbers].map((least) => `minmax(${least}, 1fr)`);
  return `minmax(min(${name}, 24ch), ${name}) ${others.join(" ")}`;
}

/** @type {Record<string, (row: Row) => string | number | undefined>} */
const SORT_KEYS = {
  name: (row) => row.path,
  dtype: (row) => row.dtype,
  shape: (row) => row.size,
  "NaN, Inf": (row) => (row.remark || row.waiting ? undefined : row.nan + row.posinf + row.neginf),
  zero: (row) => (row.size && !row.waiting ? row.zero / row.size : undefined),
  ...Object.fromEntries(
    STATISTICS.map((name) => [name, (/** @type {Row} */ row) => row[name] && Number(row[name])]),
  ),
};
const natural = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {HTMLElement} root
 * @param {import("../host/host.js").Context<State>} context
 */
export function mount(root, { state, ask, signal }) {
  let sort = { column: "", descending: false };
  let onlyBad = false;
  let opened = -1;
  const renew = succession(signal);
  /** @type {number[]} */
  let order = [];

  const header = h("div.tv-header");
  const notice = h("div.tv-notice");
  const filter = h("input.tv-input", {
    type: "search",
    placeholder: "filter by name or dtype",
    size: 28,
    "aria-label": "Filter",
    oninput: arrange,
  });
  const only = state.compared ? "only different" : "only NaN or Inf";
  const badButton = button(only, "Hide the other tensors", () => {
    onlyBad = !onlyBad;
    arrange();
  });
  const tally = h("span.tv-muted");
  const headings = h("div.tv-table-row.tv-table-head", { role: "row" });
  const rows = h("div.tv-table-rows");
  const table = h("div.tv-table", { role: "table", onscroll: drawRows }, headings, rows);
  const detail = h("div.tv-table-detail", { hidden: true });
  table.style.maxHeight = `${(ROWS_IN_SIGHT + 1) * ROW_HEIGHT}px`;
  const scanLine = createScanLine(root, (args) => ask("poll", args).then(update), signal);
  const controls = h("div.tv-body.tv-row", filter, badButton, tally);
  root.append(header, notice, scanLine.element, controls, table, detail);

  const open = latest(
    async (/** @type {number} */ row) => {
      const reply = row === opened ? null : await ask("open", { row });
      opened = reply ? row : -1;
      const inspecting = renew();
      detail.hidden = !reply;
      detail.replaceChildren();
      if (reply?.table) update(reply.table);
      drawRows();
      if (reply) embed(detail, reply.inspector, ask, inspecting);
    },
    (error) => (notice.textContent = error.message),
  );

  function arrange() {
    const words = filter.value.toLowerCase().split(/\s+/);
    order = [...state.rows.keys()].filter((number) => {
      const row = state.rows[number];
      const text = `${row.path} ${row.dtype ?? ""}`.toLowerCase();
      return (!onlyBad || severity(row)) && words.every((word) => text.includes(word));
    });
    const keys = state.rows.map(SORT_KEYS[sort.column] ?? ((row) => -severity(row)));
    order.sort((a, b) => {
      const [x, y] = [keys[a], keys[b]];
      if (x === undefined || y === undefined) return +(x === undefined) - +(y === undefined);
      const ascending = typeof x === "string" ? natural(x, String(y)) : x - Number(y);
      return sort.descending ? -ascending : ascending;
    });
    badButton.setAttribute("aria-pressed", String(onlyBad));
    tally.textContent =
      order.length < state.rows.length ? `${order.length} of ${state.rows.length}` : "";
    if (state.compared) fill(headings, heading("name"));
    else fill(headings, Object.keys(SORT_KEYS).map(heading), h("span", "values"));
    rows.style.height = `${order.length * ROW_HEIGHT}px`;
    drawRows();
  }

  /** @param {string} column */
  function heading(column) {
    const arrow = sort.column !== column ? "" : sort.descending ? " ↓" : " ↑";
    const onclick = () => {
      const first = !["name", "dtype", "min"].includes(column);
      if (sort.column !== column) sort = { column, descending: first };
      else if (sort.descending === first) sort.descending = !first;
      else sort = { column: "", descending: false };
      table.scrollTop = 0;
      arrange();
    };
    return h("button.tv-link", { role: "columnheader", title: "Sort", onclick }, column + arrow);
  }

  /** @type {Map<string, HTMLElement>} */
  let drawn = new Map();
  function drawRows() {
    const first = Math.max(0, Math.floor(table.scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const inSight = order.slice(first, first + ROWS_IN_SIGHT + 2 * SPARE_ROWS);
    // Rows that stay keep their elements, and so the keyboard's focus.
    const kept = new Map(
      inSight.map((number, i) => {
        const key = `${number} ${first + i}`;
        const element = drawn.get(key) ?? drawRow(number, first + i);
        element.setAttribute("aria-selected", String(number === opened));
        return [key, element];
      }),
    );
    for (const [key, element] of drawn) if (!kept.has(key)) element.remove();
    let next = null;
    for (const element of [...kept.values()].reverse()) {
      if (!element.parentNode) rows.insertBefore(element, next);
      next = element;
    }
    drawn = kept;
  }

  /**
   * @param {number} number
   * @param {number} place
   */
  function drawRow(number, place) {
    const row = state.rows[number];
    const style = { top: `${place * ROW_HEIGHT}px`, height: `${ROW_HEIGHT}px` };
    const cell = (/** @type {string | undefined} */ text) => h("span", { title: text }, text);
    const name = h("span.tv-table-name", { title: row.path }, h("bdi", row.path));
    const clickable = {
      tabindex: 0,
      onclick: () => open(number),
      onkeydown: (/** @type {KeyboardEvent} */ event) => event.key === "Enter" && open(number),
    };
    if (row.remark) {
      return h(
        `div.tv-table-row.tv-table-other.${row.differs ? "tv-table-nan" : ""}`,
        { role: "row", style, ...(row.opens && clickable) },
        name,
        cell(row.remark),
      );
    }
    const counts = countsOf(row);
    const bars = Array.from(row.bars ?? [], (bar) =>
      h("i", { style: { height: `${bar && 6 + bar / 2.72}%` } }),
    );
    return h(
      `div.tv-table-row.${["", "tv-table-inf", "tv-table-nan"][severity(row)]}`,
      { role: "row", style, ...clickable },
      [name, cell(row.dtype), cell(row.shape)],
      h(
        "span",
        { title: counts.map(([text]) => text).join(", ") },
        row.waiting && h("span.tv-muted", "not scanned"),
        counts.map(([text, kind]) => pill(text, kind)),
      ),
      h(
        "span",
        { title: row.zero ? `${row.zero} of ${row.size}` : null },
        row.zero ? share(row.zero, row.size) : "",
      ),
      STATISTICS.map((name) => cell(row[name])),
      h("span.tv-table-bars", bars),
    );
  }

  /** @param {State} next */
  function update(next) {
    state = next;
    const count = (/** @type {number} */ level) =>
      state.rows.filter((row) => severity(row) === level).length;
    const soFar = state.partial ? " so far" : "";
    const infinite = state.rows.filter((row) => row.posinf || row.neginf).length;
    fill(
      header,
      h("b.tv-code", state.name),
      h("span.tv-code.tv-muted", state.about),
      h("span.tv-spacer"),
      !state.compared && [
        pill(`${count(2)} with NaN${soFar}`, count(2) ? "nan" : ""),
        pill(`${infinite} with Inf${soFar}`, infinite ? "posinf" : ""),
      ],
    );
    scanLine.update(state);
    notice.textContent = state.notice ?? "";
    table.style.setProperty("--tv-fitted", fittedColumns(state.rows));
    drawn.clear();
    rows.replaceChildren();
    arrange();
  }
  update(state);
  return { update };
}
