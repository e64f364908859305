// Small helpers for building pages. Text is only ever added as text, never parsed as HTML.

/** @typedef {Node | string | number | null | undefined | false} Child */

/**
 * Make an element: `h("button.tv-button", {onclick, title: "Next"}, "›")`.
 * Functions become listeners, `style` takes an object, and the rest become attributes.
 * @template {string} Spec
 * @param {Spec} spec A tag, then its classes after dots.
 * @param {(Child | Child[] | Record<string, unknown>)[]} parts
 * @returns {(Spec extends `${infer Tag}.${string}` ? Tag : Spec) extends infer Name extends
 *   keyof HTMLElementTagNameMap ? HTMLElementTagNameMap[Name] : HTMLElement}
 */
export function h(spec, ...parts) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes.filter(Boolean));
  for (const part of parts.flat()) {
    if (part == null || part === false) continue;
    if (part instanceof Node) element.append(part);
    else if (typeof part !== "object") element.append(String(part));
    else for (const [name, value] of Object.entries(part)) assign(element, name, value);
  }
  return /** @type {any} */ (element);
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {any} value
 */
function assign(element, name, value) {
  if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
  else if (name === "style") Object.assign(element.style, value);
  else if (value != null && (value !== false || name.startsWith("aria-"))) {
    element.setAttribute(name, String(value));
  }
}

/**
 * Replace an element's children, leaving out the empty ones.
 * @param {Element} element
 * @param {(Child | Child[])[]} children
 */
export function fill(element, ...children) {
  element.replaceChildren(...h("div", ...children).childNodes);
}

/**
 * @param {string} label
 * @param {string} title Says what the button does, as a tooltip.
 * @param {(event: MouseEvent) => void} onclick
 */
export const button = (label, title, onclick) =>
  h("button.tv-button", { type: "button", title, onclick }, label);

/**
 * Submit what is typed into an input, and give a setter that leaves unfinished typing alone.
 * @param {HTMLInputElement} input
 * @param {(text: string) => void} submit
 * @returns {(text: string) => void}
 */
export function field(input, submit) {
  let isTyping = false;
  const finish = () => {
    if (isTyping) submit(input.value);
    isTyping = false;
  };
  input.oninput = () => (isTyping = true);
  input.onchange = input.onblur = finish;
  // Jupyter's own handling of Enter can keep it from raising the change event.
  input.onkeydown = (event) => void (event.key === "Enter" && finish());
  return (text) => void (isTyping || (input.value = text));
}

/**
 * Make a keydown listener that runs the action of a key, and keeps that key from the notebook.
 * @param {Record<string, (event: KeyboardEvent) => unknown>} actions
 * @returns {(event: KeyboardEvent) => void}
 */
export const shortcuts = (actions) => (event) => {
  const { key, altKey, ctrlKey, metaKey } = event;
  const action = actions[key] ?? actions[key.toLowerCase()];
  const own = key === " " ? "input, select, button" : "input, select";
  if (!action || altKey || ctrlKey || metaKey) return;
  if (/** @type {Element} */ (event.target).matches(own)) return;
  event.preventDefault();
  event.stopPropagation();
  action(event);
};

/**
 * Give a source of signals, for a part that is drawn anew: each call aborts the signal before.
 * @param {AbortSignal} whole Aborts them all.
 */
export function succession(whole) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return AbortSignal.any([whole, current.signal]);
  };
}

/**
 * A rounded count in the colour of a kind of value; plain if `kind` is empty.
 * @param {string} text
 * @param {string} [kind] "nan", "posinf", "neginf", "zero" or "masked".
 */
export const pill = (text, kind = "") => h(`span.tv-pill.${kind && `tv-${kind}`}`, text);

/**
 * @param {string} title
 * @param {(Child | Child[])[]} children
 */
export const panel = (title, ...children) =>
  h("section.tv-panel", h("div.tv-caption", title), ...children);

/**
 * Turn text with `code` between backticks into nodes.
 * @param {string} text
 */
export const prose = (text) =>
  text.split("`").map((piece, position) => (position % 2 ? h("span.tv-code", piece) : piece));

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

/**
 * Wrap `work` so that one call runs at a time and only the newest waits: dragging never queues.
 * @template {unknown[]} Args
 * @param {(...args: Args) => Promise<unknown>} work
 * @param {(error: Error) => void} [onError]
 * @returns {(...args: Args) => void}
 */
export function latest(work, onError = () => {}) {
  /** @type {Args | null} */
  let next = null;
  let running = false;
  return async (...args) => {
    next = args;
    if (running) return;
    running = true;
    while (next) {
      const current = next;
      next = null;
      await work(...current).catch(onError);
    }
    running = false;
  };
}

/**
 * Size a canvas in CSS pixels, clear it, and give a context that draws sharply in those units.
 * @param {HTMLCanvasElement} canvas
 * @param {number} width
 * @param {number} height
 */
export function surface(canvas, width, height) {
  canvas.width = Math.max(1, Math.round(width * devicePixelRatio));
  canvas.height = Math.max(1, Math.round(height * devicePixelRatio));
  canvas.style.width = `${width}px`;
  canvas.style.height = `${height}px`;
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  context.scale(devicePixelRatio, devicePixelRatio);
  return context;
}

/**
 * Where a pointer event lies in an element, in CSS pixels.
 * @param {Element} element
 * @param {MouseEvent} event
 */
export function pointer(element, event) {
  const { left, top } = element.getBoundingClientRect();
  return { x: event.clientX - left, y: event.clientY - top };
}

/** @type {Map<string, string>} */
const tokens = new Map();

/**
 * The value of the CSS token `--tv-<name>` in the current theme, for drawing on a canvas.
 * @param {string} name
 */
export function token(name) {
  // Reading a style makes the browser restyle the page, so one drawing reads each token once.
  if (!tokens.size) queueMicrotask(() => tokens.clear());
  const value =
    tokens.get(name) ?? getComputedStyle(document.body).getPropertyValue(`--tv-${name}`).trim();
  tokens.set(name, value);
  return value;
}

/**
 * Call back when the host may have changed between light and dark.
 * @param {() => void} callback
 * @param {AbortSignal} signal
 */
export function onTheme(callback, signal) {
  let ink = token("ink");
  const check = () => ink !== (ink = token("ink")) && callback();
  const observer = new MutationObserver(check);
  for (const node of [document.documentElement, document.body]) {
    observer.observe(node, { attributes: true });
  }
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", check, { signal });
  signal.addEventListener("abort", () => observer.disconnect());
}

/**
 * Call back when an element's width changes, and when it first has one.
 * @param {HTMLElement} element
 * @param {() => void} callback
 * @param {AbortSignal} signal
 */
export function onWidth(element, callback, signal) {
  let width = element.clientWidth;
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth || element.clientWidth === width) return;
    width = element.clientWidth;
    // Resizing inside the observer's own callback would raise a loop error.
    requestAnimationFrame(callback);
  });
  observer.observe(element);
  signal.addEventListener("abort", () => observer.disconnect());
}

/**
 * Copy text, and say whether the browser allowed it: it does only on https and localhost.
 * @param {string} text
 */
export const copy = async (text) =>
  navigator.clipboard?.writeText(text).then(
    () => true,
    () => false,
  ) ?? false;
