// The inspector's smaller panels: the shape, the histogram and the findings.

import { GLYPHS } from "../render/cells.js";
import { clamp, h, panel, surface, token } from "../render/dom.js";
import { formatIndex } from "../render/indices.js";

/** @typedef {import("./inspector.js").State} State */
/** @typedef {State["overview"]} Overview */

const SHAPE_HEIGHT = 72;
const MOST_STACKS = 3;
const MOST_CARDS = 4;
const CARD = 46;
const DEPTH = 7;
const STACK = 76;
const INDEX = /(\[[\d\s:,.()…-]*\])/;
const FEW_NOTES = 5;

/**
 * Draw the tensor as stacks of cards, with the part that is shown in colour.
 * @param {HTMLCanvasElement} canvas
 * @param {State} state
 * @returns {string[]} The legend.
 */
export function drawShape(canvas, { overview: { shape, names }, axes, spans }) {
  const others = [...shape.keys()].filter((axis) => !axes.includes(axis) && shape[axis] > 1);
  const [deep, wide] = [others.at(-1), others.at(-2)];
  /** @type {(axis: number | undefined, most: number) => boolean[]} */
  const lit = (axis, most) => {
    if (axis === undefined) return [true];
    const count = Math.min(most, shape[axis]);
    const [first, last] = spans[axis].map((at) => Math.floor((at * count) / shape[axis]));
    return Array.from({ length: count }, (_, i) => i >= first && i <= last);
  };
  const [stacks, cards] = [lit(wide, MOST_STACKS), lit(deep, MOST_CARDS)];
  const [rows, columns] = [undefined, undefined, ...axes].slice(-2);
  const lengths = [rows, columns].map((axis) => (axis === undefined ? 1 : shape[axis]));
  const [height, width] = lengths.map((n) =>
    axes.length ? clamp((CARD * n) / Math.max(...lengths), 10, CARD) : 14,
  );

  const tall = Math.min(SHAPE_HEIGHT, height + (cards.length - 1) * DEPTH + 3);
  const context = surface(canvas, (stacks.length - 1) * STACK + width + cards.length * DEPTH, tall);
  for (const [stack, isStackLit] of stacks.entries()) {
    for (let card = cards.length - 1; card >= 0; card--) {
      const [x, y] = [
        stack * STACK + card * DEPTH + 0.5,
        Math.floor(tall - height - card * DEPTH) - 1.5,
      ];
      context.fillStyle = token("wash");
      context.fillRect(x, y, width, height);
      const isLit = isStackLit && cards[card];
      if (isLit) {
        const [[top, bottom], [left, right]] = [rows, columns].map((axis) =>
          axis === undefined
            ? [0, 1]
            : [spans[axis][0] / shape[axis], (spans[axis][1] + 1) / shape[axis]],
        );
        context.fillStyle = token("bar");
        const size = [(right - left) * width, (bottom - top) * height].map((n) => Math.max(n, 2));
        context.fillRect(x + left * width, y + top * height, size[0], size[1]);
      }
      context.strokeStyle = token(isLit ? "accent" : "muted");
      context.strokeRect(x, y, width, height);
    }
  }
  /** @param {number} axis */
  const describe = (axis) => `${names[axis] ?? `axis ${axis}:`} ${shape[axis]}`;
  return [
    others.length > 2 ? `⋮ ${others.slice(0, -2).map(describe).join(", ")}` : "",
    wide === undefined ? "" : `… ${describe(wide)}`,
    deep === undefined ? "" : `↗ ${describe(deep)}`,
    `□ ${axes.map((axis) => shape[axis]).join(" × ") || "scalar"}`,
  ].filter(Boolean);
}

/** @param {Overview} overview */
export function histogramPanel({ histogram, statistics, partial }) {
  const soFar = partial && " so far";
  if (!histogram) return panel(`Finite values${soFar}`, h("span.tv-muted", "none"));
  const { counts, ends, clipped, sampled, magnitude } = histogram;
  const tallest = Math.max(...counts);
  const bars = Array.from(counts, (count) =>
    h("i", { style: { height: count ? `max(1px, ${(100 * count) / tallest}%)` : "0" } }),
  );
  const signs = clipped ? ["≤", "≥"] : ["", ""];
  return panel(
    `Finite ${magnitude ? "magnitudes" : "values"}${soFar}`,
    h(
      "div.tv-histogram",
      { title: sampled ? "Drawn from a sample. The numbers below are exact." : null },
      bars,
    ),
    h(
      "div.tv-histogram-ends.tv-muted",
      ends.map((text, i) => h("span", signs[i] + text)),
    ),
    h(
      "div.tv-statistics.tv-code",
      statistics.map(([name, text]) => h("span", h("span.tv-muted", name), " ", text)),
    ),
  );
}

/**
 * @param {Overview} overview
 * @param {import("./inspector.js").Controls} controls
 */
export function findingsPanel({ notes, counts, shape, size, partial }, { send }) {
  /** @type {(label: (Node | string)[] | string, index: string) => HTMLElement} */
  const link = (label, index) =>
    h(
      "button.tv-link",
      { type: "button", title: "Go there", onclick: () => send("reveal", { index }) },
      label,
    );

  const items = notes.map(({ text, kind, index }) => {
    const pieces = text.split(INDEX);
    const code = pieces.map((piece, i) => (i % 2 ? h("span.tv-code", piece) : piece));
    // In a list of indices, each goes to its own element.
    const isList =
      pieces.length > 3 && pieces.every((piece, i) => !(i % 2) || !piece.includes("…"));
    const parts = isList ? code.map((node, i) => (i % 2 ? link([node], pieces[i]) : node)) : null;
    return h("li", bullet(kind), h("span", parts ?? (index ? link(code, index) : code)));
  });
  // A pattern does not say where its first elements are.
  for (const { kind, word, count, first } of counts) {
    const indices = first.slice(0, 3).map(formatIndex);
    const isTold = notes.some((note) => note.text.includes(indices[0]));
    if (!["nan", "offends"].includes(kind) || !count || count === size || !shape.length || isTold)
      continue;
    const links = indices.flatMap((index, i) => [
      i ? ", " : "",
      link([h("span.tv-code", index)], index),
    ]);
    items.push(h("li", bullet(kind), h("span", `${partial ? "" : "first "}${word} at `, links)));
  }
  const rest = items.splice(FEW_NOTES);
  return panel(
    "Findings",
    items.length
      ? h("ul.tv-findings", items)
      : h("span.tv-muted", partial ? "these need the whole scan" : "nothing unusual"),
    rest.length > 0 &&
      h("details", h("summary.tv-muted", `${rest.length} more`), h("ul.tv-findings", rest)),
  );
}

/** @param {string | null} kind */
function bullet(kind) {
  const basic = { inf: "posinf", nonfinite: "nan" }[kind ?? ""] ?? kind ?? "";
  const glyph = GLYPHS[/** @type {import("../render/cells.js").Kind} */ (basic)];
  const colour = !glyph ? "muted" : basic === "zero" ? "ink" : basic;
  return h("span.tv-bullet", { style: { color: `var(--tv-${colour})` } }, glyph ?? "•");
}
