// anywidget loads one script, which cannot import "./x.js". This links a bundle's modules through
// blob URLs instead. `bundle.py` appends the call.

/** @param {string} text */
const fromBase64 = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));

/**
 * @param {string} entry
 * @param {string} packed
 */
async function link(entry, packed) {
  const stream = new Blob([fromBase64(packed)]).stream();
  /** @type {{modules: [string, string][], sheets: string[]}} */
  const { modules, sheets } = await new Response(
    stream.pipeThrough(new DecompressionStream("deflate")),
  ).json();
  // A shared sheet that came again would override the sheets of the widgets before.
  const present = Array.from(document.head.querySelectorAll("style"), (style) => style.textContent);
  for (const textContent of sheets.filter((sheet) => !present.includes(sheet))) {
    document.head.append(Object.assign(document.createElement("style"), { textContent }));
  }
  /** @type {Record<string, string>} */
  const urls = {};
  for (const [name, source] of modules) {
    const resolve = (/** @type {string} */ path) => new URL(path, `file:///${name}`).pathname.slice(1);
    const linked = source.replace(/"(\.[\w./-]+\.js)";$/gm, (_, path) => `"${urls[resolve(path)]}";`);
    const text = `${linked}\n//# sourceURL=tensorviz/${name}`;
    urls[name] = URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  }
  const [host, { mount }] = await Promise.all([import(urls["host/host.js"]), import(urls[entry])]);
  return { host, mount };
}

/**
 * Give the object that anywidget expects. A page links each bundle once.
 * @param {string} entry
 * @param {string} digest
 * @param {string} packed
 */
export function load(entry, digest, packed) {
  /** @type {any} */
  const page = globalThis;
  /** @type {Record<string, ReturnType<typeof link>>} */
  const cache = (page[Symbol.for("tensorviz")] ??= {});
  // Not awaited here: anywidget gives up on a module that takes two seconds to load.
  const linked = (cache[digest] ??= link(entry, packed));
  /** @type {Set<HTMLElement>} */
  const views = new Set();
  return {
    /** @param {{model: unknown, el: HTMLElement}} view */
    async render({ model, el }) {
      const { host, mount } = await linked;
      return host.render(mount, model, el, views);
    },
    /**
     * @param {HTMLElement} el
     * @param {string} state
     */
    async standalone(el, state) {
      const { host, mount } = await linked;
      await host.renderAlone(mount, fromBase64(state), el);
    },
  };
}
