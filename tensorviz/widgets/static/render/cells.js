// Paints a plane of cells on a canvas: colours, the marks of special values, and numbers.

import { token } from "./dom.js";

/**
 * What `Cells.payload()` gives; see `cells.py`.
 * @typedef {object} Cells
 * @property {Uint8Array} levels
 * @property {Uint8Array} flags
 * @property {Ramp} ramp
 * @property {string[] | null} texts
 * @property {string[] | null} labels
 * @property {[number, Kind][]} rings
 * @property {Uint8Array | null} rgb
 * @property {number} shade
 */

/** @typedef {keyof typeof FLAGS} Kind */
/** @typedef {keyof typeof RAMPS} Ramp */
/** @typedef {{x: number, y: number, width: number, height: number}} Box */
/** @typedef {Box & {rows: number, columns: number, offset?: number}} Plane */
/** @typedef {{fill?: string, outline?: string, bold?: boolean, faint?: boolean, label?: string}} Style */

export const FLAGS = { nan: 1, posinf: 2, neginf: 4, masked: 8, zero: 16, offends: 64 };
export const GLYPHS = { nan: "●", posinf: "▲", neginf: "▼", masked: "◆", zero: "■", offends: "✕" };
export const LEVELS = 129;
const RAMPS = {
  diverging: ["low", "middle", "high"],
  positive: ["middle", "high"],
  negative: ["low", "middle"],
};
const NONZERO = 32;
/** @type {Kind[]} */
const BAD = ["nan", "posinf", "neginf", "masked"];
const BAD_BITS = 15;
// Cells at least this large are drawn one by one; smaller ones pixel by pixel.
const LARGE = 9;
const RULED = 15;
/** The width of a letter, as a share of the monospaced font's size. */
export const LETTER = 0.602;
const [SMALLEST_FONT, LARGEST_FONT] = [7.5, 12];
const RING = 10;

/** @param {string} hex */
const channels = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));

/** @type {(from: number[], to: number[], share: number) => number[]} */
const mix = (from, to, share) => from.map((c, i) => Math.round(c + (to[i] - c) * share));

/** @param {ArrayLike<number>} c */
const word = (c) => 0xff000000 | (c[2] << 16) | (c[1] << 8) | c[0];

/** @param {number} stored */
const unword = (stored) => [0, 8, 16].map((shift) => (stored >> shift) & 0xff);

/** @param {number[]} colour */
const inkOn = ([r, g, b]) => (0.299 * r + 0.587 * g + 0.114 * b < 135 ? "#ffffff" : "#1c2330");

/**
 * The red, green and blue of each level.
 * @param {Ramp} name
 */
export function ramp(name) {
  const anchors = RAMPS[name].map((anchor) => channels(token(`ramp-${anchor}`)));
  return Array.from({ length: LEVELS }, (_, level) => {
    const at = (level / (LEVELS - 1)) * (anchors.length - 1);
    const below = Math.min(Math.floor(at), anchors.length - 2);
    return mix(anchors[below], anchors[below + 1], at - below);
  });
}

/**
 * The most serious kind among some flags.
 * @param {number} flags
 */
export const kindOf = (flags) =>
  BAD.find((kind) => flags & FLAGS[kind]) ?? (flags & FLAGS.zero ? "zero" : undefined);

/**
 * The box of the cell at a flat position in a plane.
 * @param {Plane} plane
 * @param {number} position
 * @returns {Box}
 */
export function cellBox(plane, position) {
  const [width, height] = [plane.width / plane.columns, plane.height / plane.rows];
  const [row, column] = [Math.floor(position / plane.columns), position % plane.columns];
  return { x: plane.x + column * width, y: plane.y + row * height, width, height };
}

/**
 * The flat position of the cell under a point, or -1.
 * @param {Plane} plane
 * @param {{x: number, y: number}} point
 */
export function cellAt(plane, { x, y }) {
  const row = Math.floor(((y - plane.y) / plane.height) * plane.rows);
  const column = Math.floor(((x - plane.x) / plane.width) * plane.columns);
  const inside = row >= 0 && row < plane.rows && column >= 0 && column < plane.columns;
  return inside ? row * plane.columns + column : -1;
}

/**
 * Whether a plane's cells are too small to be drawn one by one.
 * @param {Plane} plane
 */
export const isFine = (plane) =>
  Math.min(plane.width / plane.columns, plane.height / plane.rows) < LARGE;

/**
 * Draw the cells from `plane.offset` on. Styles apply only to cells that are not fine.
 * @param {CanvasRenderingContext2D} context
 * @param {Cells} cells
 * @param {Plane} plane
 * @param {{plain?: boolean, styles?: Map<number, Style>}} [options]
 */
export function drawCells(context, cells, plane, { plain = false, styles } = {}) {
  if (!plane.rows || !plane.columns) return;
  const colours = colouring(cells, plain);
  if (!isFine(plane)) return drawLarge(context, cells, plane, colours, plain, styles);
  drawFine(context, cells, plane, colours);
  for (const [position, kind] of cells.rings) drawRing(context, cellBox(plane, position), kind);
}

/**
 * @param {Cells} cells
 * @param {boolean} plain
 * @returns {Uint32Array} The colour of each cell's finite values, as a canvas stores it.
 */
function colouring({ levels, flags, ramp: name, rgb, shade }, plain) {
  const colours = new Uint32Array(flags.length);
  if (plain) return colours.fill(word(channels(token("paper"))));
  if (rgb) return colours.map((_, at) => word(rgb.subarray(3 * at, 3 * at + 3)));
  const [full, zero] = [ramp(name), channels(token("zero"))];
  const [bare, shaded, black] = [0, shade, 1].map((share) =>
    Uint32Array.from(full, (colour) => word(mix(colour, zero, share))),
  );
  for (let at = 0; at < flags.length; at++) {
    const table = flags[at] & FLAGS.zero ? (flags[at] & NONZERO ? shaded : black) : bare;
    colours[at] = table[levels[at]];
  }
  return colours;
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Cells} cells
 * @param {Plane} plane
 * @param {Uint32Array} colours
 */
function drawFine(context, { flags }, plane, colours) {
  const { rows, columns, offset = 0 } = plane;
  const scale = context.getTransform().a;
  const [width, height] = [plane.width, plane.height].map((n) =>
    Math.max(1, Math.round(n * scale)),
  );
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const edges = (/** @type {number} */ count, /** @type {number} */ length) =>
    Int32Array.from({ length: count + 1 }, (_, i) => Math.floor((i * length) / count));
  const [xs, ys] = [edges(columns, width), edges(rows, height)];

  /** @type {number[]} */
  const special = [];
  const marked = BAD_BITS | FLAGS.offends | (width < columns || height < rows ? FLAGS.zero : 0);
  for (let row = 0; row < rows; row++) {
    const line = ys[row] * width;
    for (let column = 0; column < columns; column++) {
      const at = offset + row * columns + column;
      for (let x = xs[column]; x < xs[column + 1]; x++) pixels[line + x] = colours[at];
      if (flags[at] & marked) special.push(at - offset);
    }
    for (let y = ys[row] + 1; y < ys[row + 1]; y++)
      pixels.copyWithin(y * width, line, line + width);
  }

  // Special cells come last and get at least a pixel, so that a small canvas loses none.
  /** @type {(bit: number, colour: (x: number, y: number, position: number) => number) => void} */
  const cover = (bit, colour) => {
    for (const position of special) {
      if (!(flags[offset + position] & bit)) continue;
      const [row, column] = [Math.floor(position / columns), position % columns];
      for (let y = ys[row]; y < Math.max(ys[row + 1], ys[row] + 1); y++) {
        for (let x = xs[column]; x < Math.max(xs[column + 1], xs[column] + 1); x++) {
          pixels[y * width + x] = colour(x, y, offset + position);
        }
      }
    }
  };
  if (marked & FLAGS.zero) cover(FLAGS.zero, (_x, _y, at) => colours[at]);
  const offends = word(channels(token("offends")));
  cover(FLAGS.offends, () => offends);
  // Each kind has its own texture, and a block that holds several shows them in turn.
  const solid = BAD.map((kind) => word(channels(token(kind))));
  const light = BAD.map((kind) => word(mix(channels(token(kind)), [255, 255, 255], 0.55)));
  const held = Array.from({ length: BAD_BITS + 1 }, (_, bits) =>
    [0, 1, 2, 3].filter((kind) => bits & (1 << kind)),
  );
  const stroke = Math.max(1, Math.round(scale));
  cover(BAD_BITS, (x, y, at) => {
    const kinds = held[flags[at] & BAD_BITS];
    const kind = kinds[(x + y) % kinds.length];
    const along = kind === 1 ? x : kind === 2 ? y : x + y;
    return kind && Math.floor(along / stroke) % 6 === 5 ? light[kind] : solid[kind];
  });
  context.putImageData(image, Math.round(plane.x * scale), Math.round(plane.y * scale));
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {Cells} cells
 * @param {Plane} plane
 * @param {Uint32Array} colours
 * @param {boolean} plain
 * @param {Map<number, Style>} [styles]
 */
function drawLarge(context, { flags, labels }, plane, colours, plain, styles) {
  const { rows, columns, offset = 0 } = plane;
  const { width, height } = cellBox(plane, 0);
  const longest = Math.max(1, ...(labels ?? []).map((label) => label.length));
  const margin = styles && !plain ? 8 : 3; // A frame and its lining need room.
  const size = Math.min(LARGEST_FONT, height * 0.62, (width - margin) / longest / LETTER);
  const lettered = labels && size >= SMALLEST_FONT;
  const [mono, line, offends] = [token("mono"), token("line"), token("offends")];
  const bad = Object.fromEntries(BAD.map((kind) => [kind, channels(token(kind))]));
  const gap = Math.min(width, height) >= RULED ? 1 : 0;
  const font = `${lettered ? size : Math.min(width, height, 20) * 0.6}px ${mono}`;
  /** @type {[Box, string][]} */
  const outlines = [];

  context.save();
  Object.assign(context, { textAlign: "center", textBaseline: "middle", font });
  if (plain) {
    context.fillStyle = line;
    context.fillRect(plane.x - gap, plane.y - gap, plane.width + gap, plane.height + gap);
  }
  for (let position = 0; position < rows * columns; position++) {
    const at = offset + position;
    const box = cellBox(plane, position);
    const [x, y] = [Math.round(box.x), Math.round(box.y)];
    const [w, h] = [Math.round(box.x + width) - x - gap, Math.round(box.y + height) - y - gap];
    const style = styles?.get(at) ?? {};
    const kinds = flags[at] & BAD_BITS ? BAD.filter((kind) => flags[at] & FLAGS[kind]) : [];
    const colour = kinds.length ? bad[kinds[0]] : style.fill ? null : unword(colours[at]);
    context.globalAlpha = style.faint ? 0.35 : 1;
    context.fillStyle = colour ? `rgb(${colour})` : /** @type {string} */ (style.fill);
    context.fillRect(x, y, w, h);
    const text = lettered ? (style.label ?? labels[at]) : "";
    if (text || kinds.length) {
      // A canvas gives any opaque colour back in hexadecimal.
      context.fillStyle = inkOn(colour ?? channels(String(context.fillStyle)));
      if (style.bold) context.font = `bold ${font}`;
      const glyphs = kinds.map((kind) => GLYPHS[kind]).join("");
      context.fillText(text || glyphs, x + w / 2, y + h / 2 + 0.5, w);
      if (style.bold) context.font = font;
    }
    const outline = style.outline ?? (flags[at] & FLAGS.offends ? offends : "");
    if (outline) outlines.push([{ x, y, width: w, height: h }, outline]);
  }
  context.globalAlpha = 1;
  for (const [box, colour] of outlines) {
    Object.assign(context, { strokeStyle: colour, lineWidth: 2 });
    context.strokeRect(box.x + 1, box.y + 1, box.width - 2, box.height - 2);
    if (plain || !lettered) continue;
    // A lining keeps the frame apart from a cell of its own colour.
    Object.assign(context, { strokeStyle: token("paper"), lineWidth: 1 });
    context.strokeRect(box.x + 2.5, box.y + 2.5, box.width - 5, box.height - 5);
  }
  context.restore();
}

/**
 * Point out a lonely special cell, with a shape that tells its kind without colour.
 * @param {CanvasRenderingContext2D} context
 * @param {Box} box
 * @param {Kind} kind
 */
function drawRing(context, box, kind) {
  const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
  const shape = new Path2D();
  /** @type {(corners: number, turn: number, radius: number) => void} */
  const polygon = (corners, turn, radius) => {
    for (let corner = 0; corner < corners; corner++) {
      const angle = (corner / corners + turn) * 2 * Math.PI;
      shape.lineTo(x + radius * Math.sin(angle), y - radius * Math.cos(angle));
    }
    shape.closePath();
  };
  if (kind === "nan") shape.arc(x, y, RING, 0, 2 * Math.PI);
  else if (kind === "posinf" || kind === "neginf")
    polygon(3, kind === "posinf" ? 0 : 0.5, 1.3 * RING);
  else if (kind === "masked") polygon(4, 0, RING);
  else if (kind === "offends") polygon(4, 1 / 8, 1.2 * RING);

  context.save();
  Object.assign(context, { lineJoin: "round", strokeStyle: "#ffffff", lineWidth: 4.5 });
  context.stroke(shape);
  Object.assign(context, { strokeStyle: token(kind), fillStyle: token(kind), lineWidth: 2 });
  context.stroke(shape);
  if (Math.min(box.width, box.height) < 4) context.fillRect(x - 2, y - 2, 4, 4);
  context.restore();
}
