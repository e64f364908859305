// One tensor of a lesson: its grid, its labelled axes, and the cells that are lit.

import { kindOf } from "../render/cells.js";
import { fill, h, token } from "../render/dom.js";
import { createGrid } from "../render/grid.js";
import { formatIndex, unflatten } from "../render/indices.js";

/**
 * What `Window.payload()` gives: for each cell, the flat position of its element, or -1.
 * @typedef {{grid: import("../render/grid.js").GridData, flats: Float64Array, faint: Uint8Array}} Window
 */

/**
 * What `Panel.payload()` gives.
 * @typedef {object} PanelData
 * @property {string} label
 * @property {string | null} key
 * @property {boolean} made
 * @property {number} tint
 * @property {number[]} shape
 * @property {string[]} axes
 * @property {string[]} styles
 * @property {string[] | null} fills
 * @property {Window | null} window
 * @property {Window | null} bare Without the stretching or padding, if there is any.
 */

/**
 * @typedef {object} Look
 * @property {Iterable<number>} [lit] Flat positions.
 * @property {number[]} [frame] Cells, if the panel is stretched or padded; else flat positions.
 * @property {number} [asked] Hide every number, and mark this element.
 */

/** @typedef {string | [text: string, style: string, source?: number[] | null]} Span */

/**
 * @param {Span} span
 * @returns {HTMLElement | string}
 */
export function createSpan(span) {
  if (typeof span === "string") return span;
  const [text, style] = span;
  if (style === "bold" || style === "clash") return h(`b.tv-lesson-${style}`, text);
  return h("span", { style: { color: style && `var(--tv-${style})` } }, text);
}

/**
 * How many cells wide a panel is.
 * @param {PanelData} data
 */
export function widthOf({ window }) {
  const [across, , columns] = [1, 1, 1, ...(window?.grid.size ?? [])].slice(-3);
  return across * (columns + 0.4);
}

/**
 * The tensor as it is, with nothing that tells what the op makes of it.
 * @param {PanelData} data
 * @returns {PanelData}
 */
export const bare = (data) => ({
  ...data,
  window: data.bare ?? data.window,
  bare: null,
  fills: null,
  styles: [],
});

/**
 * @param {PanelData} data
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {number} options.cell
 * @param {boolean} [options.rulers] Label the axes at the sides.
 * @param {(flat: number | null) => void} [options.onHover]
 * @param {(flat: number) => void} [options.onClick]
 */
export function createPanel(data, { signal, cell, rulers = true, onHover, onClick }) {
  const { shape, axes, styles, fills } = data;
  const styled = (/** @type {string} */ text, /** @type {number} */ axis) =>
    createSpan([text, styles.at(axis) ?? ""]);
  const lengths = shape.flatMap((size, axis) => [axis ? ", " : "", styled(String(size), axis)]);
  const sizes = shape.length > 0 && [" (", ...lengths, shape.length > 1 ? ")" : ",)"];
  const part = h("span");
  const holder = h("div.tv-lesson-cells");
  /** @type {(side: string, axis: number) => HTMLElement | false} */
  const ruler = (side, axis) => {
    const name =
      axes.at(axis) ?? (data.bare && -axis <= (data.window?.grid.shape.length ?? 0) && "new");
    // A single letter cannot be read on its side.
    return (
      rulers &&
      !!name &&
      h(`div.tv-lesson-${side}`, { "data-short": name.length < 3 }, styled(name, axis))
    );
  };
  // Planes lie side by side along the third axis from the end, and downward along the fourth.
  const planes = axes
    .slice(0, -2)
    .map((name, axis) => styled(`${name} ${["→", "↓"][shape.length - 3 - axis] ?? "·"} `, axis))
    .filter((_, axis) => shape[axis] > 1);
  const element = h(
    `div.tv-lesson-panel.${rulers && !shape.length ? "tv-lesson-scalar" : ""}`,
    h("div.tv-lesson-name", h("b", data.label), sizes, part),
    rulers && planes.length > 0 && h("div.tv-lesson-planes", "planes: ", planes),
    ruler("across", -1),
    ruler("down", -2),
    holder,
  );

  /** @type {Window | null} */
  let shown = null;
  /** @type {ReturnType<typeof createGrid> | null} */
  let grid = null;
  /** @type {number[][]} */
  let indices = [];

  /** @param {Window | null} window */
  function place(window) {
    if (shown && String(shown.grid.start) === String(window?.grid.start)) return;
    shown = window;
    if (!window?.flats.length) return fill(holder, window ? "no elements" : "not kept");
    /** @type {(index: number[]) => number} */
    const flatOf = (index) => window.flats[grid?.position(index) ?? -1];
    grid = createGrid(window.grid, {
      signal,
      cell,
      plain: true,
      onHover: (index) => onHover?.(index && flatOf(index) >= 0 ? flatOf(index) : null),
      onClick: onClick && ((index) => onClick(flatOf(index))),
    });
    indices = grid.indices();
    fill(holder, grid.canvas);
    fill(part, String(window.grid.size) !== String(window.grid.shape) && ", in part");
  }

  /** @param {Look} look */
  function paint({ lit = [], frame = [], asked }) {
    if (!grid || !shown) return;
    const { flats, faint } = shown;
    const { flags } = shown.grid.cells;
    const [on, framed] = [new Set(lit), new Set(frame)];
    // Lit cells are pale in both themes, so their frame cannot take the text's colour.
    const [tint, ink] = [token(`tint-${data.tint}`), token("ramp-high")];
    grid.highlight(
      indices.map((index, at) => {
        const flat = flats[at];
        const own = fills?.[flat] || undefined;
        const framing = framed.has(data.bare ? at : flat);
        const lit = on.has(flat) && (framing || !faint[at]);
        // A cell that has a colour of its own, as a NaN does, is lit by a frame.
        const outlined = framing || (lit && (own || (kindOf(flags[at]) ?? "zero") !== "zero"));
        return {
          indices: [index],
          fill: own ?? (lit ? tint : undefined),
          bold: lit,
          faint: Boolean(faint[at]) && !(outlined && flat >= 0),
          outline: outlined ? ink : undefined,
          label: asked === undefined ? undefined : flat === asked ? "?" : "",
        };
      }),
    );
    // The canvas has no structure that a reader of the page could ask about.
    element.dataset.lit = [...on].join(" ");
  }

  place(data.window);
  return {
    element,
    place,
    paint,
    /**
     * An element's box in the viewport, with its text, or null if it is not on show.
     * @param {number} flat
     */
    find(flat) {
      const index = indices[shown?.flats.indexOf(flat) ?? -1];
      const box = index && grid?.box(index);
      if (!grid || !box) return null;
      const { left, top } = grid.canvas.getBoundingClientRect();
      return { ...box, x: left + box.x, y: top + box.y, ...grid.value(index) };
    },
  };
}

/**
 * Write `label[index]`.
 * @param {PanelData} panel
 * @param {number} flat
 */
export function nameOf({ label, shape }, flat) {
  const simple = /^[^ ]*$|^[^ ]*[([].*[)\]]$/.test(label);
  return shape.length
    ? (simple ? label : `(${label})`) + formatIndex(unflatten(flat, shape))
    : label;
}
