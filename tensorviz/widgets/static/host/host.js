// Joins a widget's `mount` function to the notebook: its state, its requests and its still.

import { h } from "../render/dom.js";
import { unpack } from "../render/wire.js";

/**
 * The part of anywidget's model that we use.
 * @typedef {object} Model
 * @property {(name: string) => any} get
 * @property {(name: string, value: unknown) => void} set
 * @property {() => void} save_changes
 * @property {(content: object) => void} send
 * @property {(event: string, callback: (...args: any[]) => void) => void} on
 */

/**
 * Call a method of the Python widget. It rejects with an Error whose message is fit to show.
 * @typedef {(method: string, args?: object) => Promise<any>} Ask
 */

/**
 * @template State
 * @typedef {object} Context
 * @property {State} state What Python's `state()` gave.
 * @property {Ask} ask
 * @property {Model | null} model For traits. A saved page has none.
 * @property {AbortSignal} signal Aborts when the view is removed.
 */

/** @typedef {(root: HTMLElement, context: Context<any>) => {update(state: any): void} | void} Mount */

const PATIENCE_MS = 800;
// Moving a cell removes its view and then makes another.
const RELEASE_AFTER_MS = 3000;
const WAITING =
  "The kernel is not answering: it is busy, or it has stopped. This is the last picture it sent.";
const NO_KERNEL = "This needs a running kernel. Run the cell again to explore further.";

/**
 * @param {Mount} mount
 * @param {Model} model
 * @param {HTMLElement} el
 * @param {Set<HTMLElement>} views All the views of this model.
 */
export function render(mount, model, el, views) {
  const removed = new AbortController();
  const { root, status } = frame(el);
  views.add(root);
  // One queue keeps states and replies in the order sent, although unpacking is asynchronous.
  /** @type {Promise<unknown>} */
  let queue = Promise.resolve();
  /** @type {(packed: DataView<ArrayBuffer>) => Promise<any>} */
  const read = (packed) => (queue = Promise.allSettled([queue]).then(() => unpack(packed)));

  const ask = connect(model, read, status);
  // The host puts `el` in the page only once this has returned. Waiting for that saves drawing
  // everything twice, first at a guessed width.
  const mounted = read(model.get("_state")).then(async (state) => {
    if (!el.isConnected) await new Promise((resume) => setTimeout(resume));
    const view = mount(root, { state, ask, model, signal: removed.signal });
    hideStill(el, model.get("_still"), removed.signal);
    model.on("change:_still", () => hideStill(el, model.get("_still"), removed.signal));
    return view;
  });
  model.on("change:_state", async () => {
    const state = await read(model.get("_state"));
    (await mounted)?.update(state);
  });

  return () => {
    removed.abort();
    views.delete(root);
    setTimeout(() => views.size || trySend(model, { unseen: true }), RELEASE_AFTER_MS);
  };
}

/**
 * Show a widget in a page that has no kernel.
 * @param {Mount} mount
 * @param {Uint8Array<ArrayBuffer>} packed
 * @param {HTMLElement} el
 */
export async function renderAlone(mount, packed, el) {
  const dark = matchMedia("(prefers-color-scheme: dark)");
  dark.onchange = () => document.body.classList.toggle("tv-dark", dark.matches);
  document.body.classList.toggle("tv-dark", dark.matches);
  const { root, status } = frame(el);
  const ask = () => {
    status.textContent = NO_KERNEL;
    return Promise.reject(new Error(NO_KERNEL));
  };
  const { signal } = new AbortController();
  mount(root, { state: await unpack(packed), ask, model: null, signal });
}

/** @param {HTMLElement} el */
function frame(el) {
  const root = h("div.tv-root");
  const status = h("div.tv-status", { role: "status" });
  // The attribute asks Jupyter to leave the keys to us. It counts only on the focused element.
  /** @param {FocusEvent} event */
  const onfocusin = ({ target }) =>
    target instanceof Element && target.setAttribute("data-lm-suppress-shortcuts", "true");
  el.style.minWidth = "0"; // Or it would not shrink in a row of widgets.
  el.append(h("div.tv", { onfocusin }, root, status));
  return { root, status };
}

/**
 * @param {Model} model
 * @param {(packed: DataView<ArrayBuffer>) => Promise<any>} read
 * @param {HTMLElement} status
 * @returns {Ask}
 */
function connect(model, read, status) {
  // Every view of a model hears every reply.
  const view = Math.random().toString(36).slice(2);
  let sent = 0;
  /** @type {Map<string, (error: string | undefined, packed: DataView<ArrayBuffer>) => void>} */
  const waiting = new Map();
  model.on("msg:custom", (reply, buffers) => waiting.get(reply.id)?.(reply.error, buffers?.[0]));

  return (method, args = {}) =>
    new Promise((resolve, reject) => {
      const id = `${view}-${sent++}`;
      if (!trySend(model, { id, method, args })) {
        status.textContent = NO_KERNEL;
        return reject(new Error(NO_KERNEL));
      }
      const timer = setTimeout(() => (status.textContent = WAITING), PATIENCE_MS);
      waiting.set(id, (error, packed) => {
        clearTimeout(timer);
        waiting.delete(id);
        status.textContent = "";
        if (error) reject(new Error(error));
        else resolve(read(packed));
      });
    });
}

/**
 * @param {Model} model
 * @param {object} content
 */
function trySend(model, content) {
  try {
    model.send(content);
    return true;
  } catch {
    return false; // The connection is closed.
  }
}

/**
 * Hide the still that was displayed just after this view. It stays in the saved notebook.
 * @param {HTMLElement} el
 * @param {string} start The beginning of the still's data URL, which holds a unique mark.
 * @param {AbortSignal} signal
 */
function hideStill(el, start, signal) {
  if (!start) return;
  const style = h("style", `img[src^="${start}"] { display: none !important; }`);
  el.append(style);
  signal.addEventListener("abort", () => style.remove());
}
