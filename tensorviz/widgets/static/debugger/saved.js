// The debugger in a saved page. It answers requests from the views that `page.py` made ahead.

import { mount as mountDebugger } from "./debugger.js";

/**
 * @typedef {import("./debugger.js").State} State
 * @typedef {{slot: number, index: number[], sources: Record<string, number[][]>}} Link
 * @typedef {State & {listed: import("./steps.js").Row | null, links: Link[]}} View
 */

const NOT_SAVED =
  "This page holds only the steps that are listed, with the elements that you see. To inspect a tensor or follow another element, save the trace as .tvtrace and open it with tv.load.";

/**
 * @param {HTMLElement} root
 * @param {import("../host/host.js").Context<{first: State, paths: View[][]}>} context
 */
export function mount(root, { state: { first, paths }, signal }) {
  let chosen = first.chosen;
  let visit = 0;
  const opening = (/** @type {View} */ view) => view.step === first.step && view.hop === first.hop;
  let current = paths[chosen].find(opening) ?? paths[chosen].at(-1);

  /** The views that have a row, one for each step, in run order. */
  const listed = () =>
    [...new Map(paths[chosen].filter((v) => v.listed).map((v) => [v.step, v])).values()].sort(
      (a, b) => Number(a.step) - Number(b.step),
    );

  function page() {
    const rows = listed().flatMap((view) => view.listed ?? []);
    return { version: chosen, total: rows.length, first: 0, rows };
  }

  /** @returns {State} */
  function compose() {
    const at = listed().findIndex((view) => view.step === current?.step);
    const row = current?.listed && at >= 0 ? at : null;
    return { ...first, ...current, page: page(), row, visit: visit++, folded: null, saved: true };
  }

  /** @param {View | undefined} view */
  function show(view) {
    if (!view) throw new Error(NOT_SAVED);
    current = view;
    shown.update(compose());
  }

  /** @param {number} at */
  const nearestHop = (at) =>
    paths[chosen]
      .filter((view) => view.hop !== null)
      .sort((a, b) => Math.abs(Number(a.hop) - at) - Math.abs(Number(b.hop) - at))[0];

  /** @type {Record<string, (args: any) => unknown>} */
  const answers = {
    rows: page,
    go: ({ step }) => show(listed().find((view) => view.step === step)),
    move({ by }) {
      const views = listed();
      const next = views.filter((view) => Number(view.step) < Number(current?.step)).length;
      const between = !current?.listed && by > 0 ? 1 : 0;
      show(views[Math.max(0, Math.min(next + by - between, views.length - 1))]);
    },
    to_hop: ({ at }) => show(nearestHop(at)),
    to_suspect: () => show(nearestHop(Number.MAX_SAFE_INTEGER)),
    to_origin({ which = chosen }) {
      chosen = which;
      const births = paths[chosen][0].crumbs.filter((crumb) => crumb.born);
      show(nearestHop(births[0].at));
    },
    links({ slot, index }) {
      const same = (/** @type {number[]} */ other) => String(other) === String(index);
      /** @type {Record<string, number[][]>} */
      const fed = {};
      for (const link of current?.links ?? []) {
        if (link.slot === slot && same(link.index)) return link.sources;
        if (link.sources[slot]?.some(same)) (fed[link.slot] ??= []).push(link.index);
      }
      return fed;
    },
  };

  /** @type {import("../host/host.js").Ask} */
  const ask = async (method, args = {}) => (answers[method] ?? (() => show(undefined)))(args);
  const shown = mountDebugger(root, { state: compose(), ask, model: null, signal });
}
