// One step: its source, and its inputs and outputs as grids that light each other up.

import { LETTER } from "../render/cells.js";
import { counted, h, latest, pill, prose, token } from "../render/dom.js";
import { createExcerpt } from "../code/excerpt.js";
import { cellWidth, createGrid } from "../render/grid.js";
import { formatIndex } from "../render/indices.js";

/**
 * @typedef {object} Pane
 * @property {number} slot
 * @property {string} label
 * @property {string} dtype
 * @property {number[]} shape
 * @property {string} tally
 * @property {import("../render/grid.js").GridData | null} grid
 * @property {string} remark
 * @property {number[][]} outlines
 */

/**
 * What `StepView.payload()` gives.
 * @typedef {object} Scene
 * @property {import("../code/excerpt.js").Excerpt} excerpt
 * @property {(Pane | string)[]} sequence
 * @property {{slot: number, label: string}[]} others
 * @property {number} hidden
 * @property {number} inputs
 * @property {string[]} remarks
 */

/**
 * @typedef {object} Options
 * @property {AbortSignal} signal
 * @property {number} width
 * @property {string} tone
 * @property {(slot: number, index: number[]) => Promise<Record<string, number[][]>>} links
 * @property {(text: string) => void} onRead
 * @property {(slot: number, index: number[]) => void} onFollow
 * @property {(slot: number) => void} onOpen
 * @property {(slot: number) => void} onPin
 */

const [NARROWEST, TALLEST] = [30, 32];
const FONTS = [11.5, 10, 9, 8];
const CAPTION = 96;
const SIGN = 26;
const RULER = 24;

/**
 * @param {Scene} scene
 * @param {Options} options
 */
export function createScene(
  scene,
  { signal, width, tone, links, onRead, onFollow, onOpen, onPin },
) {
  const panes = scene.sequence.filter((item) => typeof item !== "string");
  const font = fontFor(scene.sequence, width);
  /** @type {{pane: Pane, grid: ReturnType<typeof createGrid>}[]} */
  const grids = [];
  /** @type {{slot: number, index: number[]} | null} */
  let hovered = null;

  /** @param {Record<string, number[][]>} linked */
  function light(linked) {
    for (const { pane, grid } of grids) {
      const own = hovered?.slot === pane.slot ? [hovered.index] : [];
      const indices = hovered ? [...own, ...(linked[pane.slot] ?? [])] : pane.outlines;
      grid.highlight([{ indices, outline: token(hovered ? "accent" : "ink"), bold: true }]);
    }
  }

  const link = latest(async () => {
    const asked = hovered;
    const linked = asked && (await links(asked.slot, asked.index));
    if (linked && asked === hovered) light(linked);
  });

  /** @param {Pane} pane */
  function drawPane(pane) {
    const { slot, label, shape, dtype, tally } = pane;
    const about = `${dtype}, ${shape.join("×") || "scalar"}`;
    const figure = h("div.tv-dbg-pane", { "data-slot": slot });
    const note = pane.remark && h("div.tv-dbg-remark", pane.remark);
    const count = tally && pill(tally, tally.endsWith("NaN") ? "nan" : "posinf");
    if (!pane.grid) {
      figure.append(
        h("div.tv-code.tv-muted", `${label} ${shape.join("×") || "scalar"}`),
        h("div.tv-dbg-absent", count, note),
      );
      return figure;
    }
    const windowed = pane.grid.size.some((size, axis) => size < shape[axis]);
    const opener = { title: `Open in the inspector: ${about}`, onclick: () => onOpen(slot) };
    const name = h("button.tv-link.tv-dbg-open", opener, label);
    const title = h("span", name, windowed && count && [" ", count]);
    const grid = createGrid(pane.grid, {
      signal,
      title,
      cell: cellFor(pane.grid, font),
      tallest: TALLEST,
      maxWidth: width,
      onClick: (index) => onFollow(slot, index),
      onHover(index) {
        hovered = index && { slot, index };
        const place = index?.length ? ` ${formatIndex(index)}` : "";
        onRead(index ? `${label}${place} = ${grid.value(index)?.text}` : "");
        light({});
        link();
      },
    });
    grids.push({ pane, grid });
    figure.style.maxWidth = `${Math.max(parseFloat(grid.canvas.style.width), CAPTION)}px`;
    figure.append(grid.element, note);
    return figure;
  }

  // A sign stays on the line of the tensor after it.
  const groups = [h("div.tv-dbg-term")];
  for (const item of scene.sequence) {
    groups.at(-1)?.append(typeof item === "string" ? h("span.tv-dbg-sign", item) : drawPane(item));
    if (typeof item !== "string") groups.push(h("div.tv-dbg-term"));
  }
  light({});

  const others =
    scene.hidden > 0 &&
    h(
      "select.tv-input.tv-dbg-others",
      {
        "aria-label": "Draw another tensor",
        onchange: (/** @type {any} */ event) => onPin(Number(event.target.value)),
      },
      h("option", { disabled: true, selected: true }, `${counted(scene.hidden, "more tensor")}…`),
      scene.others.map(({ slot, label }) => h("option", { value: slot }, label)),
    );
  return {
    elements: [
      createExcerpt(scene.excerpt, { tone }),
      ...scene.remarks.map((remark) => h("div.tv-notice.tv-dbg-warning", prose(remark))),
      h(
        "div.tv-dbg-tensors",
        groups.filter((group) => group.firstChild),
        others,
      ),
    ],
    /** The slot of the last tensor that can be inspected. */
    last: panes.filter((pane) => pane.grid).at(-1)?.slot,
  };
}

/** @type {(grid: import("../render/grid.js").GridData, font: number) => number} */
const cellFor = (grid, font) => Math.max(NARROWEST, cellWidth(grid, font) + 3);

/**
 * The largest font for the numbers with which the step fits in one row, if any does.
 * @param {Scene["sequence"]} sequence
 * @param {number} width
 */
function fontFor(sequence, width) {
  /** @type {(item: Pane | string, font: number) => number} */
  const widthOf = (item, font) => {
    if (typeof item === "string" || !item.grid) return SIGN;
    const { size, shape } = item.grid;
    const cells = (size.at(-1) ?? 1) * (size.at(-3) ?? 1) * cellFor(item.grid, font);
    const caption = Math.min(CAPTION, 12 * LETTER * `${item.label} ${shape}`.length);
    return Math.max(caption, cells + (String(size) === String(shape) ? 0 : RULER)) + 8;
  };
  /** @param {number} font */
  const fits = (font) => sequence.reduce((sum, item) => sum + widthOf(item, font), 0) <= width;
  return FONTS.find(fits) ?? FONTS[1];
}
