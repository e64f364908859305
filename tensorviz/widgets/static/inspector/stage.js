// The picture as a control: hover, selection, zoom, pan and keys.

import { cellAt, cellBox, isFine } from "../render/cells.js";
import { clamp, h, pointer, surface } from "../render/dom.js";
import { drawFrame } from "./picture.js";

/** @typedef {import("./picture.js").Frame} Frame */
/** @typedef {{plane: number, position: number}} Cell */

/**
 * @typedef {object} StageEvents
 * @property {(cell: Cell | null) => void} onHover
 * @property {(cell: Cell) => void} onPick
 * @property {(windows: number[][]) => void} onWindow `[axis, first, count]` for each shown axis.
 */

// A ring is far easier to point at than the pixel that it surrounds.
const SNAP = 11;
const DRAG = 4;
// Zooming stops at a window of this many positions, whose numbers can be read.
const FEWEST = 6;

/**
 * @param {StageEvents} events
 */
export function createStage({ onHover, onPick, onWindow }) {
  const canvas = h("canvas");
  const overlay = h("canvas.tv-overlay");
  const element = h("div.tv-stage", { tabindex: 0, role: "img" }, canvas, overlay);
  /** @type {Frame | null} */
  let frame = null;
  /** @type {import("../render/cells.js").Plane[]} */
  let boxes = [];
  /** @type {[number[], number] | null} */
  let selected = null;
  /** @type {Cell | null} */
  let hovered = null;
  // The window last asked for, unrounded, so that a gesture does not wait for its frames.
  /** @type {number[][]} */
  let wanted = [];
  /** @type {{x: number, y: number, from: number[][], moved: boolean} | null} */
  let drag = null;

  /** @param {{x: number, y: number}} point */
  function cellUnder(point) {
    for (const [plane, box] of boxes.entries()) {
      let [position, nearest] = [cellAt(box, point), SNAP];
      for (const [ringed, kind] of frame && isFine(box) ? frame.planes[plane].cells.rings : []) {
        const { x, y, width, height } = cellBox(box, ringed);
        const distance = Math.hypot(x + width / 2 - point.x, y + height / 2 - point.y);
        const reach = kind === "zero" || Math.min(width, height) > 4 ? 3 : SNAP;
        if (distance < Math.min(nearest, reach)) [position, nearest] = [ringed, distance];
      }
      if (position >= 0) return { plane, position };
    }
    return null;
  }

  function drawOverlay() {
    const context = surface(
      overlay,
      parseFloat(canvas.style.width),
      parseFloat(canvas.style.height),
    );
    /** @type {(plane: number, position: number, strong: boolean) => void} */
    const mark = (plane, position, strong) => {
      const { x, y, width, height } = cellBox(boxes[plane], position);
      const [w, h] = [width, height].map((side) => Math.max(side, strong ? 9 : 5));
      const shape = new Path2D();
      shape.rect(x + (width - w) / 2, y + (height - h) / 2, w, h);
      if (strong && isFine(boxes[plane])) {
        // Crosshairs, which stop short of the cell.
        const [cx, cy, box] = [x + width / 2, y + height / 2, boxes[plane]];
        shape.rect(box.x, cy, Math.max(0, cx - box.x - 16), 0);
        shape.rect(cx, box.y, 0, Math.max(0, cy - box.y - 16));
      }
      Object.assign(context, { strokeStyle: "#ffffff", lineWidth: strong ? 3.5 : 2.5 });
      context.stroke(shape);
      Object.assign(context, { strokeStyle: "#1c2330", lineWidth: strong ? 1.75 : 1 });
      context.stroke(shape);
    };
    if (selected) for (const plane of selected[0]) mark(plane, selected[1], true);
    // The same cell is marked in every plane, so that facets and panes are easy to compare.
    if (hovered) for (const plane of boxes.keys()) mark(plane, hovered.position, false);
  }

  /** @param {Cell | null} cell */
  function hover(cell) {
    if (cell?.plane === hovered?.plane && cell?.position === hovered?.position) return;
    hovered = cell;
    drawOverlay();
    onHover(cell);
  }

  /** @param {number[][]} windows `[first, count]` for the rows and the columns. */
  function request(windows) {
    if (!frame) return;
    const rulers = [frame.rows, frame.columns];
    wanted = windows.map(([first, count], i) => [clamp(first, 0, rulers[i].extent - count), count]);
    const asked = rulers.flatMap(({ axis }, i) => (axis === null ? [] : [[axis, ...wanted[i]]]));
    onWindow(asked.map((numbers) => numbers.map(Math.round)));
  }

  /**
   * Zoom about a point; by default the selection, or else the middle.
   * @param {number} factor
   * @param {{x: number, y: number}} [point]
   */
  function zoom(factor, point) {
    if (!frame) return;
    const extents = [frame.rows.extent, frame.columns.extent];
    const box = boxes[(point && cellUnder(point)?.plane) ?? 0];
    if (!point && selected) {
      const { x, y, width, height } = cellBox(box, selected[1]);
      point = { x: x + width / 2, y: y + height / 2 };
    }
    const shares = point
      ? [(point.y - box.y) / box.height, (point.x - box.x) / box.width]
      : [0.5, 0.5];
    // The longer side shrinks first, so that a thin slice becomes square before it loses columns.
    const longest = Math.max(FEWEST, Math.max(wanted[0][1], wanted[1][1]) / factor);
    request(
      wanted.map(([first, count], i) => {
        const next = Math.min(extents[i], factor > 1 ? Math.min(count, longest) : count / factor);
        return [first + clamp(shares[i], 0, 1) * (count - next), next];
      }),
    );
  }

  overlay.onpointerdown = (event) => {
    if (event.button !== 0) return;
    drag = { ...pointer(overlay, event), from: wanted, moved: false };
    overlay.setPointerCapture(event.pointerId);
  };
  overlay.onpointermove = (event) => {
    const point = pointer(overlay, event);
    if (!drag || !boxes.length) return hover(cellUnder(point));
    const [dx, dy] = [point.x - drag.x, point.y - drag.y];
    drag.moved ||= Math.hypot(dx, dy) > DRAG;
    if (!drag.moved) return;
    const shares = [dy / boxes[0].height, dx / boxes[0].width];
    hover(null);
    request(drag.from.map(([first, count], i) => [first - shares[i] * count, count]));
  };
  overlay.onpointerup = (event) => {
    const cell = drag && !drag.moved && cellUnder(pointer(overlay, event));
    drag = null;
    if (cell) onPick(cell);
  };
  overlay.onpointercancel = () => (drag = null);
  overlay.onpointerleave = () => hover(null);
  overlay.ondblclick = (event) => zoom(event.shiftKey ? 1 / 3 : 3, pointer(overlay, event));
  overlay.addEventListener(
    "wheel",
    (event) => {
      // A plain wheel scrolls the notebook. A pinch arrives as a wheel with Ctrl.
      if (!event.ctrlKey && !event.metaKey) return;
      event.preventDefault();
      zoom(Math.exp(-clamp(event.deltaY, -50, 50) / 100), pointer(overlay, event));
    },
    { passive: false },
  );

  // Lets tests find a cell from the page.
  Object.assign(canvas, { boxes: () => boxes });
  return {
    element,
    zoom,
    /**
     * @param {Frame} next
     * @param {[number[], number] | null} selection The planes and the position of the selection.
     */
    draw(next, selection) {
      const windows = [next.rows.window, next.columns.window];
      const isAsked = (/** @type {number[][]} */ asked) =>
        String(asked.flat().map(Math.round)) === String(windows);
      if (!drag?.moved && !isAsked(wanted)) wanted = windows;
      if (next !== frame) hovered = null;
      [frame, selected] = [next, selection];
      boxes = drawFrame(canvas, next, element.clientWidth || 560);
      drawOverlay();
    },
  };
}
