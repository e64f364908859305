// A pinned element, followed back through every step to the arguments.

import { button, counted, h } from "../render/dom.js";
import { cellWidth } from "../render/grid.js";
import { bare, createPanel } from "./panel.js";

/**
 * A tensor behind the pinned element: `count` of its elements led there, and `lit` are on show.
 * @typedef {object} Link
 * @property {import("./panel.js").PanelData} panel
 * @property {number | null} number The step that made it.
 * @property {number[]} lit
 * @property {number} count
 */

/** @typedef {{links: Link[], complete: boolean}} Chain */

const CELL = 24;

/**
 * Follow an element as far as the scenes at hand allow. `Lesson.follow` does so in the kernel.
 * @param {Record<string, import("./scene.js").SceneData>} scenes
 * @param {string} key
 * @param {number} flat
 * @returns {Chain}
 */
export function follow(scenes, key, flat) {
  const first = /** @type {Link["panel"]} */ (scenes[key].result);
  const waiting = new Map([[key, { panel: first, lit: new Set([flat]) }]]);
  /** @type {Chain} */
  const chain = { links: [], complete: true };
  while (waiting.size) {
    // A key starts with the time at which its value was made, so all that it fed are done by now.
    const [[latest, { panel, lit }]] = [...waiting].sort(([a], [b]) => parseInt(b) - parseInt(a));
    waiting.delete(latest);
    const scene = scenes[latest];
    chain.links.push({ panel, number: scene?.number ?? null, lit: [...lit], count: lit.size });
    if (!scene?.whole) {
      chain.complete &&= !panel.made;
      continue;
    }
    scene.inputs.forEach((input, i) => {
      const sources = [...lit].flatMap((at) => scene.readings[at].sources[i]);
      if (!input.key || !sources.length) return;
      const known = waiting.get(input.key)?.lit ?? [];
      waiting.set(input.key, { panel: input, lit: new Set([...known, ...sources]) });
    });
  }
  return chain;
}

/**
 * @param {Chain} chain
 * @param {object} options
 * @param {string} options.name The pinned element's.
 * @param {string} options.current The key of the result on show.
 * @param {AbortSignal} options.signal
 * @param {(link: Link) => void} options.onGo
 * @param {() => void} options.onUnpin
 */
export function createChain({ links, complete }, { name, current, signal, onGo, onUnpin }) {
  const givenLast = links.toSorted((a, b) => Number(b.panel.made) - Number(a.panel.made));
  const cards = givenLast.map((link) => {
    const { panel, number, lit, count } = link;
    const cell = Math.max(CELL, cellWidth(panel.window?.grid, 8));
    const tensor = createPanel({ ...bare(panel), tint: 2 }, { signal, cell, rulers: false });
    tensor.paint({ lit });
    const origin = number !== null ? `step ${number + 1}` : panel.made ? "between steps" : "given";
    const parts = [tensor.element, h("div.tv-muted", `${origin}, ${counted(count, "element")}`)];
    if (number === null) return h("div.tv-lesson-card", parts);
    const options = { type: "button", "aria-current": panel.key === current };
    return h("button.tv-lesson-card", options, { onclick: () => onGo(link) }, parts);
  });
  return h(
    "div.tv-lesson-chain",
    h(
      "div.tv-row",
      h("span", "Everything that ", h("span.tv-code", name), " came from, latest first"),
      h("span.tv-spacer"),
      button("unpin", "Let go of this element (Esc)", onUnpin),
    ),
    h("div.tv-lesson-cards", cards, !complete && h("div.tv-muted", "… and more, not shown")),
  );
}
