// Predict mode: a step without its result, a question, and a verdict on the answer.

import { button, h } from "../render/dom.js";
import { bare, createPanel } from "./panel.js";
import { cellFor, createStage } from "./scene.js";

/** @typedef {{right: boolean, words: string}} Verdict */

const NAMED = { true: 1, false: 0, nan: NaN, inf: Infinity, "-inf": -Infinity };
// A learner works to two or three digits.
const TOLERANCE = 0.02;

/** @param {number[]} shape */
const formatShape = (shape) => `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;

/**
 * Read a number or a fraction, or give undefined.
 * @param {string} text
 */
function readNumber(text) {
  const word = text.trim().toLowerCase().replaceAll("−", "-");
  if (Object.hasOwn(NAMED, word)) return NAMED[/** @type {keyof typeof NAMED} */ (word)];
  const parts = word.split("/").map((part) => (part.trim() ? Number(part) : NaN));
  return parts.length > 2 || parts.some(Number.isNaN) ? undefined : parts[0] / (parts[1] ?? 1);
}

/** @type {(text: string, shape: number[]) => Verdict | null} */
function judgeShape(text, shape) {
  if (!/^\s*(scalar|[([]\s*[)\]]|[([]?\s*\d[\d\s,x×]*[)\]]?)\s*$/i.test(text)) return null;
  const guess = (text.match(/\d+/g) ?? []).map(Number);
  const right = String(guess) === String(shape);
  const said = right ? "Right:" : `Not ${formatShape(guess)}:`;
  return { right, words: `${said} the shape is ${formatShape(shape)}.` };
}

/** @type {(text: string, exact: string, label: string) => Verdict | null} */
function judgeValue(text, exact, label) {
  const [guess, value] = [readNumber(text), readNumber(exact)];
  if (guess === undefined || value === undefined) return null;
  const slack =
    Number.isInteger(value) || !Number.isFinite(value) ? 0 : TOLERANCE * Math.abs(value);
  const right = Object.is(guess, value) || Math.abs(guess - value) <= slack;
  return { right, words: `${right ? "Right:" : `Not ${text.trim()}:`} it is ${label}.` };
}

/**
 * @param {import("./scene.js").SceneData} data
 * @param {import("./panel.js").PanelData} result
 * @param {object} options
 * @param {string} options.mode "shape" or "value".
 * @param {number} options.width
 * @param {AbortSignal} options.signal
 * @param {(verdict: Verdict | null) => void} options.onDone There is no verdict on giving up.
 */
export function createQuiz(data, result, { mode, width, signal, onDone }) {
  const { window } = result;
  const at = window?.flats.indexOf(data.example ?? -1) ?? -1;
  const exact = window?.grid.cells.texts?.[at];
  const byValue = mode === "value" && window && exact && readNumber(exact) !== undefined;
  const inputs = data.inputs.slice(0, data.drawn).map(bare);
  const cell = cellFor(byValue ? [...inputs, result] : inputs, width);
  const elements = inputs.map((panel) => createPanel(panel, { signal, cell }).element);
  if (byValue) {
    // NaNs and Infs would show through their colours.
    const cells = { ...window.grid.cells, flags: new Uint8Array(window.flats.length) };
    const blank = {
      ...bare(result),
      window: {
        ...window,
        grid: { ...window.grid, cells: { ...cells, texts: cells.texts?.map(() => "?") ?? null } },
      },
    };
    const panel = createPanel(blank, { signal, cell });
    panel.paint({ lit: [window.flats[at]], asked: window.flats[at] });
    elements.push(panel.element);
  } else elements.push(h("div.tv-lesson-unknown", "?"));

  const input = h("input.tv-input", {
    placeholder: byValue ? "a number" : "such as (7, 9)",
    size: 14,
  });
  input.oninput = () => input.setCustomValidity("");
  /** @param {Event} event */
  function check(event) {
    event.preventDefault();
    const verdict = byValue
      ? judgeValue(input.value, exact, window.grid.cells.labels?.[at] ?? exact)
      : judgeShape(input.value, result.shape);
    if (verdict) return onDone(verdict);
    input.setCustomValidity(byValue ? "Type a number." : "Type a shape, such as (7, 9) or ().");
    input.reportValidity();
  }
  return h(
    "div.tv-lesson-quiz",
    createStage(elements, data.joints.slice(-inputs.length)),
    h(
      "form.tv-lesson-footer",
      { onsubmit: check },
      h("label.tv-row", data.questions?.[byValue ? "value" : "shape"], input),
      button("check", "Check the answer (Enter)", check),
      button("show me", "Show the result", () => onDone(null)),
    ),
  );
}
