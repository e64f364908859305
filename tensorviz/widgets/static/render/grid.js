// A window of a tensor as a grid of numbered cells. It needs no kernel; `grid.py` has the layout.

import { LETTER, cellAt, cellBox, drawCells, kindOf } from "./cells.js";
import { clamp, h, onTheme, pointer, surface, token } from "./dom.js";
import { flatten, formatIndex, unflatten } from "./indices.js";

/**
 * What `Grid.payload()` gives.
 * @typedef {object} GridData
 * @property {number[]} shape
 * @property {(string | null)[]} names
 * @property {number[]} start
 * @property {number[]} size
 * @property {import("./cells.js").Cells} cells
 */

/** @typedef {import("./cells.js").Style & {indices: Iterable<number[]>}} Highlight */

/**
 * @typedef {object} GridOptions
 * @property {AbortSignal} signal Ends the redrawing on a change of theme.
 * @property {string | Node} [title] Shown above, before the shape.
 * @property {number} [cell] The side of a cell, in pixels.
 * @property {number} [tallest] Cells that are wider than this are not square.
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
 * The width of a cell in which a grid's numbers fit, at a font size.
 * @param {GridData | undefined} data
 * @param {number} font
 */
export function cellWidth(data, font) {
  const longest = Math.max(2, ...(data?.cells.labels ?? []).map((label) => label.length));
  return Math.ceil((longest + 1) * LETTER * font) + 1;
}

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
  const tall = Math.min(side, options.tallest ?? side);
  const heading = shape.length > 2 ? RULER : 0;
  const planes = Array.from({ length: down * across }, (_, plane) => ({
    x: left + (plane % across) * (columns * side + GAP),
    y: top + heading + Math.floor(plane / across) * (rows * tall + heading + GAP / 2),
    width: columns * side,
    height: rows * tall,
    rows,
    columns,
    offset: plane * rows * columns,
  }));
  const last = planes.at(-1) ?? { x: 0, y: 0, width: 0, height: 0 };

  const sizes = shape.map((count, axis) => (names[axis] ? `${names[axis]} ${count}` : count));
  const about = sizes.join(names.some(Boolean) ? " × " : "×") || "scalar";
  const canvas = h("canvas", { role: "img", "aria-label": `A grid of shape ${about}` });
  const extent = h("span.tv-grid-shape", about, windowed && ", in part");
  const caption = h("div.tv-code.tv-muted", title, title ? " " : "", extent);
  const element = h("div.tv-grid", caption, canvas);
  /** @type {Map<number, import("./cells.js").Style>} */
  let styles = new Map();

  /**
   * An element's position in the window, or -1.
   * @param {number[]} index
   */
  function position(index) {
    const local = start.map((first, axis) => index[axis] - first);
    return local.every((i, axis) => i >= 0 && i < size[axis]) ? flatten(local, size) : -1;
  }

  /** @param {number} at */
  const indexAt = (at) => unflatten(at, size).map((i, axis) => start[axis] + i);

  function draw() {
    const context = surface(canvas, last.x + last.width + MARGIN, last.y + last.height + MARGIN);
    if (!cells.flags.length) return;
    Object.assign(context, { font: `10px ${token("mono")}`, fillStyle: token("muted") });
    for (const plane of planes) {
      drawCells(context, cells, plane, { plain, styles });
      const first = indexAt(plane.offset);
      const above = plane.y - 4 - (windowed && plane.offset < across * rows * columns ? RULER : 0);
      context.textAlign = "left";
      if (heading)
        context.fillText(`[${first.slice(0, -2).join(", ")}]`, plane.x, above, plane.width);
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
      context.fillText(String(row + i), left - 4, plane.y + (i + 0.5) * tall + 3);
    }
  }

  /** @param {MouseEvent} event */
  function under(event) {
    for (const plane of planes) {
      const at = cellAt(plane, pointer(canvas, event));
      if (at >= 0) return plane.offset + at;
    }
    return -1;
  }

  let hovered = -1;
  /** @param {number} at */
  function hover(at) {
    if (at === hovered) return;
    hovered = at;
    canvas.title = at < 0 ? "" : `${formatIndex(indexAt(at))} = ${cells.texts?.[at]}`;
    onHover?.(at < 0 ? null : indexAt(at));
  }
  canvas.onpointermove = (event) => hover(under(event));
  canvas.onpointerleave = () => hover(-1);
  canvas.onclick = (event) => under(event) >= 0 && onClick?.(indexAt(under(event)), event);
  if (onClick) canvas.style.cursor = "pointer";
  onTheme(draw, signal);
  draw();

  /**
   * The box of an element on the canvas, or null if the window does not hold it.
   * @param {number[]} index
   */
  function box(index) {
    const at = position(index);
    const area = rows * columns;
    return at < 0 ? null : cellBox(planes[Math.floor(at / area)], at % area);
  }

  const grid = {
    element,
    canvas,
    box,
    position,
    /**
     * Replace the highlights. Later ones add to earlier ones; indices outside are ignored.
     * @param {Highlight[]} highlights
     */
    highlight(highlights) {
      styles = new Map();
      for (const { indices, ...style } of highlights) {
        for (const index of indices) {
          const at = position(index);
          if (at >= 0) styles.set(at, { ...styles.get(at), ...style });
        }
      }
      draw();
    },
    /**
     * An element's exact text, short label and special kind, or null outside the window.
     * @param {number[]} index
     */
    value(index) {
      const at = position(index);
      if (at < 0) return null;
      const text = cells.texts?.[at] ?? "";
      return { text, label: cells.labels?.[at] || text, kind: kindOf(cells.flags[at]) };
    },
    /** Every index that is shown, in C order. */
    indices: () => Array.from(cells.flags, (_, at) => indexAt(at)),
  };
  // Lets tests find a cell from the page.
  Object.assign(canvas, { grid });
  return grid;
}
