// A window of a tensor as a grid of numbered cells. It needs no kernel; `grid.py` has the layout.

import { cellAt, cellBox, drawCells, kindOf } from "./cells.js";
import { clamp, h, onTheme, pointer, surface, token } from "./dom.js";

/**
 * What `Grid.payload()` gives.
 * @typedef {object} GridData
 * @property {number[]} shape
 * @property {(string | null)[]} names
 * @property {number[]} start
 * @property {number[]} size
 * @property {import("./cells.js").Cells} cells
 */

/** @typedef {import("./cells.js").Style & {indices: Iterable<ArrayLike<number>>}} Highlight */

/**
 * @typedef {object} GridOptions
 * @property {AbortSignal} signal Ends the redrawing on a change of theme.
 * @property {string | Node} [title] Shown above, before the shape.
 * @property {number} [cell] The side of a cell, in pixels.
 * @property {number} [maxWidth] Cells shrink to fit this.
 * @property {boolean} [plain] Leave finite values uncoloured.
 * @property {(index: number[] | null) => void} [onHover]
 * @property {(index: number[], event: MouseEvent) => void} [onClick]
 */

const GAP = 12;
const MARGIN = 1;
const SMALLEST_CELL = 12;
const RULER = 15;

/**
 * Draw a grid. All indices, given or reported, are those of the whole tensor.
 * @param {GridData} data
 * @param {GridOptions} options
 */
export function createGrid(data, options) {
  const { shape, names, start, size, cells } = data;
  const { signal, title, maxWidth = Infinity, plain = false, onHover, onClick } = options;
  const [down, across, rows, columns] = [1, 1, 1, 1, ...size].slice(-4);
  const windowed = size.some((count, axis) => count < shape[axis]);
  // A window numbers its rows and columns, since they need not start at 0.
  const digits = String((start.at(-2) ?? 0) + rows).length;
  const left = MARGIN + (windowed && shape.length > 1 ? 7 * digits + 4 : 0);
  const top = MARGIN + (windowed ? RULER : 0);
  const room = (maxWidth - left - MARGIN - (across - 1) * GAP) / (across * columns);
  const side = Math.floor(clamp(room, SMALLEST_CELL, options.cell ?? 38));
  const heading = shape.length > 2 ? RULER : 0;
  const planes = Array.from({ length: down * across }, (_, plane) => ({
    x: left + (plane % across) * (columns * side + GAP),
    y: top + heading + Math.floor(plane / across) * (rows * side + heading + GAP / 2),
    width: columns * side,
    height: rows * side,
    rows,
    columns,
    offset: plane * rows * columns,
  }));
  const last = planes.at(-1) ?? { x: 0, y: 0, width: 0, height: 0 };

  const sizes = shape.map((count, axis) => (names[axis] ? `${names[axis]} ${count}` : count));
  const about = sizes.join(names.some(Boolean) ? " × " : "×") || "scalar";
  const canvas = h("canvas", { role: "img", "aria-label": `A grid of shape ${about}` });
  const caption = h("div.tv-code.tv-muted", title, title ? " " : "", about, windowed && ", in part");
  const element = h("div.tv-grid", caption, canvas);
  /** @type {Map<number, import("./cells.js").Style>} */
  let styles = new Map();

  /** @param {ArrayLike<number>} index */
  function flatten(index) {
    let at = 0;
    for (const [axis, count] of size.entries()) {
      const local = index[axis] - start[axis];
      if (!(local >= 0 && local < count)) return -1;
      at = at * count + local;
    }
    return at;
  }

  /** @param {number} at */
  function unflatten(at) {
    const index = [...start];
    for (let axis = size.length - 1; axis >= 0; axis--) {
      index[axis] += at % size[axis];
      at = Math.floor(at / size[axis]);
    }
    return index;
  }

  function draw() {
    const context = surface(canvas, last.x + last.width + MARGIN, last.y + last.height + MARGIN);
    if (!cells.flags.length) return;
    Object.assign(context, { font: `10px ${token("mono")}`, fillStyle: token("muted") });
    for (const plane of planes) {
      drawCells(context, cells, plane, { plain, styles });
      const first = unflatten(plane.offset);
      const above = plane.y - 4 - (windowed && plane.offset < across * rows * columns ? RULER : 0);
      context.textAlign = "left";
      if (heading) context.fillText(`[${first.slice(0, -2).join(", ")}]`, plane.x, above, plane.width);
      if (windowed) drawRulers(context, plane, first);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {(typeof planes)[number]} plane
   * @param {number[]} first
   */
  function drawRulers(context, plane, first) {
    const [row, column] = [0, ...first].slice(-2);
    const every = Math.ceil((7 * String(column + columns).length + 4) / side);
    context.textAlign = "center";
    for (let i = 0; i < columns && plane.offset < across * rows * columns; i += every) {
      context.fillText(String(column + i), plane.x + (i + 0.5) * side, plane.y - 4);
    }
    context.textAlign = "right";
    for (let i = 0; i < rows && plane.x === left && shape.length > 1; i++) {
      context.fillText(String(row + i), left - 4, plane.y + (i + 0.5) * side + 3);
    }
  }

  /** @param {MouseEvent} event */
  function under(event) {
    for (const plane of planes) {
      const position = cellAt(plane, pointer(canvas, event));
      if (position >= 0) return plane.offset + position;
    }
    return -1;
  }

  let hovered = -1;
  /** @param {number} at */
  function hover(at) {
    if (at === hovered) return;
    hovered = at;
    canvas.title = at < 0 ? "" : `[${unflatten(at).join(", ")}] = ${cells.texts?.[at]}`;
    onHover?.(at < 0 ? null : unflatten(at));
  }
  canvas.onpointermove = (event) => hover(under(event));
  canvas.onpointerleave = () => hover(-1);
  canvas.onclick = (event) => under(event) >= 0 && onClick?.(unflatten(under(event)), event);
  if (onClick) canvas.style.cursor = "pointer";
  onTheme(draw, signal);
  draw();

  /**
   * The box of an element on the canvas, or null if the window does not hold it.
   * @param {ArrayLike<number>} index
   */
  function box(index) {
    const at = flatten(index);
    const area = rows * columns;
    return at < 0 ? null : cellBox(planes[Math.floor(at / area)], at % area);
  }

  const grid = {
    element,
    canvas,
    box,
    /**
     * Replace the highlights. Later ones add to earlier ones; indices outside are ignored.
     * @param {Highlight[]} highlights
     */
    highlight(highlights) {
      styles = new Map();
      for (const { indices, ...style } of highlights) {
        for (const index of indices) {
          const at = flatten(index);
          if (at >= 0) styles.set(at, { ...styles.get(at), ...style });
        }
      }
      draw();
    },
    /**
     * An element's exact text, short label and special kind, or null outside the window.
     * @param {ArrayLike<number>} index
     */
    value(index) {
      const at = flatten(index);
      if (at < 0) return null;
      const text = cells.texts?.[at] ?? "";
      return { text, label: cells.labels?.[at] || text, kind: kindOf(cells.flags[at]) };
    },
    /** Every index that is shown, in C order. */
    indices: () => Array.from(cells.flags, (_, at) => unflatten(at)),
  };
  // Lets tests find a cell from the page.
  Object.assign(canvas, { grid });
  return grid;
}
