// Lays out and draws a frame: its planes, their rulers and the colour bars.

import { LEVELS, drawCells, ramp } from "../render/cells.js";
import { surface, token } from "../render/dom.js";

/**
 * What `Frame.payload()` gives; see `frame.py`.
 * @typedef {object} Frame
 * @property {{title: string, index: (number | null)[], cells: Cells, curve: Uint8Array | null}[]} planes
 * @property {number} across
 * @property {{title: string, ramp: Cells["ramp"], texts: string[]}[]} bars
 * @property {Ruler} rows
 * @property {Ruler} columns
 */

/**
 * @typedef {object} Ruler
 * @property {number | null} axis
 * @property {string} name
 * @property {{start: number, step: number}} taken
 * @property {number} step Positions in each cell.
 * @property {number} cells
 * @property {[number, string][]} ticks
 * @property {[number, number]} window The first position shown, within the extent, and how many.
 * @property {number} extent
 */

/** @typedef {import("../render/cells.js").Cells} Cells */
/** @typedef {import("../render/cells.js").Plane} Plane */

const TALLEST = 480;
const GAP = 8;
const LINE = 16;
const CURVE = 150;
const LETTER = 6.7;
const BAR = 11;
const HAS_VALUE = 16 | 32;

/** @param {string[]} texts */
const widest = (texts) => LETTER * Math.max(0, ...texts.map((text) => text.length));

/**
 * A plane's size: square cells where that fills the room, and stretched ones elsewhere.
 * @param {number} rows
 * @param {number} columns
 * @param {number} width
 * @param {number} height
 */
function fit(rows, columns, width, height) {
  const side = Math.min(width / columns, height / rows, 56);
  if (side >= 30 || (rows >= 0.4 * columns && rows <= 2.5 * columns)) {
    return [columns * side, rows * side].map(Math.floor);
  }
  return [Math.min(width, columns * 56), Math.min(height, rows * 30)].map(Math.floor);
}

/**
 * Draw a frame within a width, and give the boxes of its planes.
 * @param {HTMLCanvasElement} canvas
 * @param {Frame} frame
 * @param {number} room
 * @returns {Plane[]}
 */
export function drawFrame(canvas, frame, room) {
  const { rows, columns, planes, bars } = frame;
  const left = 12 + widest(rows.ticks.map(([, text]) => text));
  const barWidths = bars.map((bar) => BAR + 18 + widest(bar.texts));
  const right = barWidths.reduce((a, b) => a + b, 12);
  // Compared tensors go one below another when they would be too thin side by side.
  const across = bars.length > 1 && room - left - right < 330 ? 1 : frame.across;
  const down = Math.ceil(planes.length / across);
  const heading = planes[0].title && down <= 12 ? LINE : 0;
  const curve = planes[0].curve ? CURVE : 0;
  const [width, height] = fit(
    rows.window[1],
    columns.window[1],
    Math.max(8, (room - left - right + GAP) / across - GAP),
    Math.max(8, Math.max(TALLEST / down, across < frame.across ? 240 : 0) - (down > 1 ? GAP : 0)),
  );
  const labels = columns.ticks.map(([, text]) => text);
  const slanted =
    labels.length * (widest(labels) + 4) > width && labels.some((text) => isNaN(+text));
  const top = 6 + (columns.ticks.length ? LINE + (slanted ? Math.SQRT1_2 * widest(labels) : 0) : 0);
  const boxes = planes.map((_, number) => ({
    x: Math.round(left + (number % across) * (width + GAP)),
    y: Math.round(
      top + heading + curve + Math.floor(number / across) * (height + heading + curve + GAP),
    ),
    width,
    height,
    rows: rows.cells,
    columns: columns.cells,
  }));
  const [end, bottom] = [boxes[across - 1].x + width, boxes[boxes.length - 1].y + height];
  const barHeight = curve && down === 1 ? CURVE - GAP : Math.max(70, bottom - top - heading);
  const floor = Math.max(bottom, bars.length ? top + heading + barHeight : 0);

  const context = surface(canvas, room, floor + LINE + 4);
  const muted = token("muted");
  Object.assign(context, {
    font: `11px ${token("mono")}`,
    fillStyle: muted,
    textBaseline: "middle",
  });
  context.strokeStyle = token("line");
  for (const [number, box] of boxes.entries()) {
    const { title, cells, curve: levels } = planes[number];
    context.fillStyle = token("ink");
    if (heading) context.fillText(title, box.x, box.y - curve - LINE / 2, width);
    if (levels) drawCurve(context, levels, cells.flags, box);
    context.strokeRect(box.x - 0.5, box.y - 0.5, width + 1, height + 1);
  }
  for (const [number, box] of boxes.entries()) drawCells(context, planes[number].cells, box);

  context.fillStyle = muted;
  drawColumnTicks(context, columns, boxes[0], top - LINE / 2 - 1, slanted);
  drawRowTicks(context, rows, boxes[0]);
  const names = [rows.name && `${rows.name} ↓`, columns.name && `${columns.name} →`];
  const block = rows.step * columns.step > 1 && `${rows.step} × ${columns.step} elements a cell`;
  context.textAlign = "left";
  context.fillText([...names, block].filter(Boolean).join("   "), 2, floor + LINE - 4, room - 4);
  let x = end + 10;
  for (const [number, bar] of bars.entries()) {
    drawBar(context, bar, x, top + heading, barHeight);
    x += barWidths[number];
  }
  return boxes;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Ruler} ruler
 * @param {Plane} box
 * @param {number} y
 * @param {boolean} slanted
 */
function drawColumnTicks(context, { ticks }, box, y, slanted) {
  let taken = -Infinity;
  for (const [share, text] of ticks) {
    const x = box.x + share * box.width;
    const half = slanted ? 7 : widest([text]) / 2 + 2;
    if (x - half < taken) continue;
    taken = x + half;
    context.save();
    context.translate(slanted ? x : Math.max(x, half), y);
    if (slanted) context.rotate(-Math.PI / 4);
    context.textAlign = slanted ? "left" : "center";
    context.fillText(text, 0, 0);
    context.restore();
  }
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Ruler} ruler
 * @param {Plane} box
 */
function drawRowTicks(context, { ticks }, box) {
  let taken = -Infinity;
  context.textAlign = "right";
  for (const [share, text] of ticks) {
    const y = box.y + share * box.height;
    if (y < taken) continue;
    taken = y + 12;
    context.fillText(text, box.x - 6, y);
  }
}

/**
 * Draw a vector's values as a line above its cells, on the scale of the colour bar.
 * @param {CanvasRenderingContext2D} context
 * @param {Uint8Array} levels Each cell's lowest level, then each cell's highest.
 * @param {Uint8Array} flags
 * @param {Plane} box
 */
function drawCurve(context, levels, flags, box) {
  const [line, dots] = [new Path2D(), new Path2D()];
  const pitch = box.width / box.columns;
  const height = (/** @type {number} */ level) =>
    box.y - GAP - ((CURVE - GAP) * level) / (LEVELS - 1);
  for (let cell = 0; cell < box.columns; cell++) {
    if (!(flags[cell] & HAS_VALUE)) continue;
    const [x, low] = [box.x + (cell + 0.5) * pitch, height(levels[cell])];
    if (!(flags[cell - 1] & HAS_VALUE)) line.moveTo(x, low);
    line.lineTo(x, low);
    line.lineTo(x, height(levels[box.columns + cell]));
    dots.moveTo(x, low);
    dots.arc(x, low, pitch >= 6 ? 2.5 : 0.6, 0, 2 * Math.PI);
  }
  context.save();
  context.strokeStyle = context.fillStyle = token("accent");
  context.lineJoin = "round";
  context.stroke(line);
  context.fill(dots);
  context.restore();
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Frame["bars"][number]} bar
 * @param {number} x
 * @param {number} y
 * @param {number} height
 */
function drawBar(context, { title, ramp: name, texts }, x, y, height) {
  const colours = ramp(name);
  const gradient = context.createLinearGradient(0, y + height, 0, y);
  for (const share of [0, 0.5, 1])
    gradient.addColorStop(share, `rgb(${colours[share * (LEVELS - 1)]})`);
  context.save();
  context.fillText(title, x, y - LINE / 2);
  for (const [i, offset] of [height - 5, height / 2, 5].entries()) {
    context.fillText(texts[i], x + BAR + 4, y + offset);
  }
  context.fillStyle = gradient;
  context.fillRect(x, y, BAR, height);
  context.restore();
}
