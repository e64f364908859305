// One step: its source, and its inputs and outputs as grids that light each other up.

import { h, latest, pill, prose, token } from "./dom.js";
import { createExcerpt } from "./excerpt.js";
import { createGrid } from "./grid.js";

/**
 * @typedef {object} Pane
 * @property {number} slot
 * @property {string} label
 * @property {string} dtype
 * @property {number[]} shape
 * @property {string} tally
 * @property {import("./grid.js").GridData | null} grid
 * @property {string} remark
 * @property {number[][]} outlines
 */

/**
 * What `Scene.payload()` gives.
 * @typedef {object} Scene
 * @property {import("./excerpt.js").Excerpt} excerpt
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

const CELL = 38;
const LARGEST_CELL = 50;
const LETTER = 6;
const SQUEEZE = 0.8;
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
  const cell = cellSize(scene.sequence, width);
  /** @type {{pane: Pane, grid: ReturnType<typeof createGrid>}[]} */
  const grids = [];
  /** @type {{slot: number, index: number[]} | null} */
  let hovered = null;

  /** @param {Record<string, number[][]>} linked */
  function light(linked) {
    for (const { pane, grid } of grids) {
      const own = hovered?.slot === pane.slot ? [hovered.index] : [];
      const indices = hovered ? [...own, ...(linked[pane.slot] ?? [])] : pane.outlines;
      // Cells have the same colours in both themes, and a dark frame would be lost on a zero.
      const zeros = indices.filter((index) => grid.value(index)?.kind === "zero");
      grid.highlight([
        { indices, outline: token(hovered ? "accent" : "zero"), bold: true },
        { indices: hovered ? [] : zeros, outline: token("bar") },
      ]);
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
        h("div.tv-code.tv-muted", `${label} · ${shape.join("×") || "scalar"}`),
        h("div.tv-dbg-absent", count, note),
      );
      return figure;
    }
    const windowed = pane.grid.size.some((size, axis) => size < shape[axis]);
    const opener = { title: `Open in the inspector: ${about}`, onclick: () => onOpen(slot) };
    const title = h(
      "span",
      h("button.tv-link.tv-dbg-open", opener, label),
      " ",
      (windowed && count) || "·",
    );
    const grid = createGrid(pane.grid, {
      signal,
      title,
      cell,
      maxWidth: width,
      onClick: (index) => onFollow(slot, index),
      onHover(index) {
        hovered = index && { slot, index };
        onRead(
          index
            ? `${label}${index.length ? ` [${index.join(", ")}]` : ""} = ${grid.value(index)?.text}`
            : "",
        );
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
      h(
        "option",
        { disabled: true, selected: true },
        `${scene.hidden} more ${scene.hidden > 1 ? "tensors" : "tensor"}…`,
      ),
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

/**
 * The largest cell with which the step fits in one row, but never too small for its numbers.
 * @param {Scene["sequence"]} sequence
 * @param {number} width
 */
function cellSize(sequence, width) {
  let [columns, rest, wanted] = [0, 0, CELL];
  for (const item of sequence) {
    if (typeof item === "string" || !item.grid) {
      rest += SIGN;
      continue;
    }
    const { size, shape, cells } = item.grid;
    for (const label of cells.labels ?? []) wanted = Math.max(wanted, label.length * LETTER + 4);
    const across = (size.at(-1) ?? 1) * (size.at(-3) ?? 1);
    if (across > 2) columns += across;
    else rest += CAPTION;
    rest += size.some((count, axis) => count < shape[axis]) ? RULER + 8 : 8;
  }
  const fitting = Math.floor((width - rest) / Math.max(columns, 1));
  const size = Math.min(LARGEST_CELL, wanted);
  return fitting < size * SQUEEZE ? size : Math.min(size, fitting);
}
