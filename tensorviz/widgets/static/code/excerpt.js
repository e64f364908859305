// A few lines of the user's source, with one expression marked.

import { h } from "../render/dom.js";

/**
 * What `Excerpt.payload()` gives.
 * @typedef {object} Excerpt
 * @property {string} title Such as "Cell [3], line 12".
 * @property {{number: number, before: string, marked: string, after: string}[]} lines
 */

/**
 * @param {Excerpt} excerpt
 * @param {{tone?: string, title?: boolean}} [options] The mark's tone is "nan", "inf" or plain.
 */
export function createExcerpt(excerpt, { tone = "", title = true } = {}) {
  const lines = excerpt.lines.map(({ number, before, marked, after }) => [
    h("span.tv-excerpt-number", number),
    h("span", before, marked && h("mark", { "data-tone": tone }, marked), after),
  ]);
  return h(
    "div.tv-excerpt",
    title && h("div.tv-excerpt-title", excerpt.title),
    lines.length ? h("div.tv-excerpt-lines", lines.flat()) : "The source could not be read.",
  );
}
