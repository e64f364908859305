// One step of a lesson: its tensors side by side, and the answer to pointing at any element.

import { clamp, counted, fill, h, latest, prose } from "../render/dom.js";
import { cellWidth } from "../render/grid.js";
import { count, flatten, formatIndex } from "../render/indices.js";
import { fly } from "./flight.js";
import { createPanel, createSpan, nameOf, widthOf } from "./panel.js";

/** @typedef {import("./panel.js").PanelData} PanelData */
/** @typedef {import("./panel.js").Span} Span */

/**
 * How one element of the result came about; see `Reading` in `scene.py`.
 * @typedef {{formula: Span[], sources: number[][], frames: number[][], totals: string[]}} Reading
 */

/**
 * What `Page.payload()` gives.
 * @typedef {object} SceneData
 * @property {number | null} number
 * @property {string} op
 * @property {boolean} backward
 * @property {import("../code/excerpt.js").Excerpt} excerpt
 * @property {PanelData[]} inputs
 * @property {PanelData | null} result
 * @property {PanelData | null} aside
 * @property {number} drawn How many of the inputs are.
 * @property {string[]} joints
 * @property {boolean} moves
 * @property {boolean} whole Every element of the result has its reading.
 * @property {boolean} large Some tensor is shown only in part.
 * @property {Span[]} shapes
 * @property {string} rule
 * @property {string[]} notes
 * @property {[string, Span[]][]} table
 * @property {string | null} warning
 * @property {number | null} example
 * @property {Record<string, string> | null} questions
 * @property {Record<number, Reading>} readings
 */

/** @typedef {(ms: number) => Promise<boolean>} Wait Resolves to false once playing has stopped. */

/** @typedef {{flats: number[], words: string}} Held What is lit while nothing is pointed at. */

const [SMALLEST_CELL, LARGEST_CELL] = [26, 40];
const PER_PANEL = 62;
const MOST_VISITED = 9;

/**
 * The side of a cell at which some panels fit in a width, or else are still readable.
 * @param {PanelData[]} panels
 * @param {number} width
 */
export function cellFor(panels, width) {
  const cells = panels.reduce((sum, panel) => sum + widthOf(panel), 0);
  /** @type {(least: number, font: number) => number} */
  const side = (least, font) =>
    Math.max(least, ...panels.map(({ window }) => cellWidth(window?.grid, font)));
  const room = (width - 40 - PER_PANEL * panels.length) / cells;
  return Math.floor(clamp(room, side(SMALLEST_CELL, 8), side(LARGEST_CELL, 11.5)));
}

/**
 * Lay out tensors with the signs between them.
 * @param {HTMLElement[]} elements
 * @param {string[]} joints
 */
export const createStage = (elements, joints) =>
  h(
    "div.tv-lesson-stage",
    elements.map((element, i) =>
      h("div.tv-lesson-pair", joints[i - 1] && h("div.tv-lesson-joint", joints[i - 1]), element),
    ),
  );

/**
 * @param {SceneData} data
 * @param {object} options
 * @param {AbortSignal} options.signal
 * @param {number} options.width
 * @param {((panel: number, flat: number) => Promise<any>) | null} options.point Asks the kernel.
 * @param {(flat: number) => void} options.onPin
 */
export function createScene(data, { signal, width, point, onPin }) {
  const { inputs, result, aside } = data;
  const all = [...inputs, result, aside].filter((panel) => panel !== null);
  const cell = cellFor(all.slice(0, data.drawn), width);
  const out = inputs.length;
  const panels = all.map((panel, number) =>
    createPanel(panel, {
      signal,
      cell,
      onHover: (flat) => hover(Math.min(number, out), flat),
      onClick: number >= out && data.example !== null ? onPin : undefined,
    }),
  );
  for (const panel of panels.slice(data.drawn, out)) panel.element.hidden = true;
  if (aside) panels[out + 1].element.classList.add("tv-lesson-aside");
  const stage = createStage(
    panels.map((panel) => panel.element),
    data.joints,
  );
  const formula = h("div.tv-lesson-formula", { "aria-live": "polite" });
  const total = h("span.tv-muted");
  const table = data.table.map(([label, sizes]) =>
    h(
      "tr",
      h("th", label),
      sizes.map((size) => h("td", createSpan(size))),
    ),
  );
  const footer = h(
    "div.tv-lesson-footer",
    h(
      "div.tv-lesson-words",
      formula,
      h(
        "div.tv-lesson-rule",
        h("span.tv-lesson-shapes", data.shapes.map(createSpan)),
        ": ",
        prose(data.rule),
      ),
      data.notes.map((note) => h("div.tv-lesson-note", prose(note))),
    ),
    table.length > 0 && h("table.tv-lesson-table", table),
    data.large && result && data.example !== null && point && createFinder(result, onPin),
  );
  const warning = h("div.tv-notice", prose(data.warning ?? ""));
  const element = h(`div.tv-lesson-scene.${result ? "" : "tv-lesson-failed"}`, stage, footer);
  if (data.warning) stage.after(warning);

  /** @type {Held | null} */
  let held = null;
  /** @type {import("./panel.js").Look[]} */
  let looks = [];
  // Counts what was asked for, so that a late answer does not replace a newer one.
  let turn = 0;
  let moved = false;

  /** @param {import("./panel.js").Look[]} next */
  function paint(next) {
    looks = next;
    panels.forEach((panel, number) => panel.paint(next[Math.min(number, out)] ?? {}));
  }

  /** @type {(flat: number, reading: Reading) => void} */
  function showReading(flat, reading) {
    const sources = reading.sources.map((lit, i) => ({ lit, frame: reading.frames[i] }));
    paint([...sources, { lit: [flat] }]);
    const spans = reading.formula.map((span) => {
      const [node, source] = [createSpan(span), typeof span === "string" ? null : span[2]];
      if (source && typeof node !== "string") {
        node.dataset.term = String(source[0]);
        node.onpointerenter = () => showTerm(reading, source[0]);
        node.onpointerleave = () => showTerm(reading, -1);
      }
      return node;
    });
    fill(total);
    fill(formula, spans, total);
  }

  /** @type {(reading: Reading, term: number) => void} */
  function showTerm(reading, term) {
    const sources = reading.formula.flatMap((s) => (typeof s !== "string" && s[2] ? [s[2]] : []));
    inputs.forEach((panel, number) => {
      const flats = sources.filter(([t, p]) => t === term && p === number).map(([, , at]) => at);
      const cells = panel.bare ? flats.map((at) => panel.window?.flats.indexOf(at) ?? -1) : flats;
      panels[number].paint(term < 0 ? looks[number] : { ...looks[number], frame: cells });
    });
    for (const node of formula.querySelectorAll("span[data-term]")) {
      node.classList.toggle("tv-lesson-term", node.getAttribute("data-term") === String(term));
    }
    fill(total, reading.totals[term] && `   total so far: ${reading.totals[term]}`);
  }

  /** @type {(number: number, flat: number, fed: number[], total: number | null) => void} */
  function showFed(number, flat, fed, total) {
    if (!result) return;
    const blank = inputs.map((_, i) => ({ lit: i === number ? [flat] : [] }));
    paint([...blank, { lit: fed }]);
    const many = counted(total ?? fed.length, "element");
    const target =
      total === 1 && fed.length ? nameOf(result, fed[0]) : `${many} of ${result.label}`;
    const value = panels[number].find(flat)?.label ?? "";
    const words =
      total === 0 ? "nothing: it is left out" : target + (total ? "" : " in this window");
    fill(formula, `${nameOf(inputs[number], flat)} = ${value} feeds ${words}`);
  }

  const ask = latest(
    /** @type {(number: number, flat: number, mine: number, hovering: boolean) => Promise<void>} */
    async (number, flat, mine, hovering) => {
      const answer = await point?.(number, flat);
      if (mine !== turn || signal.aborted) return;
      moved = true;
      answer.windows.forEach(
        (/** @type {import("./panel.js").Window | null} */ window, i = 0) => {
          if (window && !(hovering && i === number)) panels[i].place(window);
        },
      );
      if (answer.reading) showReading(flat, answer.reading);
      else showFed(number, flat, answer.fed, answer.count);
    },
  );

  /** @type {(number: number, flat: number, hovering: boolean) => void} */
  function visit(number, flat, hovering) {
    const mine = ++turn;
    if (number === out && data.readings[flat] && !moved) showReading(flat, data.readings[flat]);
    else if (point && !data.whole) ask(number, flat, mine, hovering);
    else if (number < out) {
      const fed = Object.keys(data.readings)
        .map(Number)
        .filter((at) => data.readings[at].sources[number].includes(flat));
      showFed(number, flat, fed, data.whole ? fed.length : null);
    }
  }

  function rest() {
    turn++;
    if (data.example === null) return paint([]);
    if (!held) return moved ? undefined : visit(out, data.example, false);
    const { flats, words } = held;
    if (flats.length === 1) return visit(out, flats[0], false);
    const sources = inputs.map((_, i) =>
      flats.flatMap((at) => data.readings[at]?.sources[i] ?? []),
    );
    paint([...sources, flats].map((lit) => ({ lit })));
    fill(formula, words);
  }

  /** @type {(number: number, flat: number | null) => void} */
  function hover(number, flat) {
    if (data.example === null) return;
    if (flat === null) rest();
    else visit(number, flat, true);
  }

  rest();
  return {
    element,
    /**
     * Keep some elements of the result lit, or none.
     * @param {Held | null} next
     */
    hold(next) {
      held = next;
      rest();
    },
    /** Send each element from its old place to its new one. */
    move() {
      if (!data.moves || !data.whole) return;
      const flights = Object.entries(data.readings).flatMap(([at, { sources }]) => {
        const number = sources.findIndex((flats) => flats.length);
        const [from, to] = [panels[number]?.find(sources[number][0]), panels[out].find(+at)];
        return from && to ? [{ from, to, colour: result?.fills?.[+at] ?? "" }] : [];
      });
      fly(stage, flights);
    },
    /**
     * Go through the terms of one sum, and then from element to element.
     * @param {Wait} wait
     */
    async tour(wait) {
      if (data.moves || !data.whole || !result) return;
      for (let flat = 0; flat < Math.min(count(result.shape), MOST_VISITED); flat++) {
        visit(out, flat, true);
        for (let term = 0; !flat && term < data.readings[flat].totals.length; term++) {
          showTerm(data.readings[flat], term);
          if (!(await wait(600))) return rest();
        }
        if (!(await wait(450))) break;
      }
      rest();
    },
  };
}

/**
 * A box in which to type the index of an element that lies outside the window.
 * @param {PanelData} panel
 * @param {(flat: number) => void} onFound
 */
function createFinder({ shape, label }, onFound) {
  const example = formatIndex(shape.map((size) => size - 1));
  const input = h("input.tv-input", { placeholder: example, size: example.length + 2 });
  input.oninput = () => input.setCustomValidity("");
  input.onchange = () => {
    const typed = (input.value.match(/-?\d+/g) ?? []).map(Number);
    const index = typed.map((i, axis) => (i < 0 ? i + shape[axis] : i));
    const fits = index.length === shape.length && index.every((i, a) => i >= 0 && i < shape[a]);
    input.setCustomValidity(fits ? "" : `Type an index up to ${example}.`);
    if (input.reportValidity()) onFound(flatten(index, shape));
  };
  return shape.length > 0 && h("label.tv-row.tv-muted", `go to ${label}`, input);
}
