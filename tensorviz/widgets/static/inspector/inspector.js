// The inspector. Python holds the view (`presenter.py`); this draws it and reports the controls.

import { GLYPHS } from "../render/cells.js";
import { button, copy, field, fill, h, latest, onTheme, onWidth, panel, shortcuts } from "../render/dom.js";
import { formatIndex } from "../render/indices.js";
import { drawShape, findingsPanel, histogramPanel } from "./panels.js";
import { createScanLine } from "./scanning.js";
import { createStage } from "./stage.js";
import { createStrips } from "./strips.js";

/** @typedef {import("../render/cells.js").Kind} Kind */
/** @typedef {{index: number[], values: string[], labels: string[]}} Reading */

/**
 * What `overview()` gives; see `overview.py`.
 * @typedef {object} Overview
 * @property {string} name
 * @property {string[]} panes
 * @property {string} about
 * @property {string} verdict
 * @property {string} partial Says so if only a part has been scanned.
 * @property {boolean} scanning
 * @property {boolean} failed
 * @property {number} size
 * @property {number[]} shape
 * @property {(string | null)[]} names
 * @property {boolean} labelled
 * @property {{kind: Kind, word: string, count: number, first: number[][]}[]} counts
 * @property {{kind: Kind, step: number, marks: Uint8Array}[][]} strips
 * @property {{counts: Uint32Array, ends: string[], clipped: boolean, sampled: boolean, magnitude: boolean} | null} histogram
 * @property {[string, string][]} statistics
 * @property {{text: string, kind: string | null, index: string | null}[]} notes
 * @property {number} reading Counts how often the tensor has been read.
 */

/**
 * What `InspectorPresenter.state()` gives.
 * @typedef {object} State
 * @property {Overview} overview
 * @property {string} notice
 * @property {string} index
 * @property {string} expression
 * @property {number[]} axes
 * @property {number | null} facet
 * @property {boolean | null} image Null if the tensor cannot be an image.
 * @property {[number, number][]} spans The first and last position shown of each axis.
 * @property {(string | null)[]} labels
 * @property {{shared: boolean, robust: boolean, log: boolean}} colouring
 * @property {import("./picture.js").Frame | null} frame
 * @property {(Reading & {cell: [number[], number] | null}) | null} selected
 * @property {{kind: Kind, rank: number} | null} cursor
 */

/**
 * @typedef {object} Controls
 * @property {(method: string, args?: object) => void} send For clicks: each is carried out.
 * @property {(method: string, args?: object) => void} slide For gestures: only the newest waits.
 */

const HINT = "click to copy the index · double-click to zoom";

/**
 * Write a share of the elements, never rounding a few to none or most to all.
 * @param {number} count
 * @param {number} size
 */
export function share(count, size) {
  const percent = (100 * count) / size;
  if (percent < 0.1) return "<0.1%";
  return count < size && percent > 99.9 ? ">99.9%" : `${+percent.toFixed(1)}%`;
}

/**
 * @param {HTMLElement} root
 * @param {import("../host/host.js").Context<State>} context
 */
export function mount(root, { state, ask, signal }) {
  /** @type {import("./stage.js").Cell | null} */
  let hovered = null;
  /** @type {ReturnType<typeof createStrips>} */
  let strips;

  /** @type {(method: string, args?: object) => Promise<Reading | null>} */
  const call = async (method, args) => {
    const reply = await ask(method, args);
    if (reply.state) update(reply.state);
    return reply.reading;
  };
  /** @param {Error} error */
  const complain = (error) => void (notice.textContent = error.message);
  /** @type {Controls} */
  const controls = {
    send: (method, args) => call(method, args).catch(complain),
    slide: latest(call, complain),
  };
  const { send, slide } = controls;

  const probe = latest(async (/** @type {import("./stage.js").Cell} */ cell) => {
    const reading = cell === hovered && (await call("probe", cell));
    if (reading && hovered) read(reading);
  }, complain);
  const stage = createStage({
    onHover(cell) {
      hovered = cell;
      const reading = cell && readLocally(state, cell);
      if (cell && !reading) probe(cell);
      else read(reading ?? state.selected);
    },
    async onPick(cell) {
      // Copied before the kernel is asked, if possible, since it may be busy.
      const local = readLocally(state, cell);
      if (local) await copyText(formatIndex(local.index));
      await call("pick", cell).catch(complain);
      if (state.selected) await copyText(formatIndex(state.selected.index));
    },
    onWindow: (windows) => slide("window", { windows }),
  });

  const header = h("div.tv-header");
  const verdict = h("div.tv-notice.tv-verdict");
  const notice = h("div.tv-notice", { role: "alert" });
  const scanLine = createScanLine(root, (args) => call("poll", args), signal);
  const indexBox = h("input.tv-input.tv-index", {
    "aria-label": "Index",
    title: "Type an index, such as [2, 5, :, ::2], and press Enter",
    spellcheck: "false",
  });
  const showIndex = field(indexBox, (index) => send("go", { index }));
  const toggles = {
    facet: button("facet", "Show all the slices of an axis side by side", () =>
      send("facet", { axis: state.facet === null || state.image ? sliceAxis(state) : null }),
    ),
    image: button("image", "Show the last axis as colours", () =>
      send("image", { on: !state.image }),
    ),
    perSlice: button(
      "per slice",
      "Scale the colours to what is shown, not to the whole tensor",
      () => send("colour", { shared: !state.colouring.shared }),
    ),
    outliers: button("full range", "Let outliers stretch the colour scale", () =>
      send("colour", { robust: !state.colouring.robust }),
    ),
    log: button("log", "Use a logarithmic colour scale", () =>
      send("colour", { log: !state.colouring.log }),
    ),
  };
  const current = button("", "Go to the next one (n)", () => step(false));
  const stepper = h(
    "span.tv-row.tv-stepper",
    button("‹", "Previous (Shift+N)", () => step(true)),
    current,
    button("›", "Next (n)", () => step(false)),
  );
  const toolbar = h(
    "div.tv-row",
    indexBox,
    button("copy", "Copy the slice's expression", () => copyText(state.expression)),
    stepper,
    h("span.tv-spacer"),
    toggles.facet,
    toggles.image,
  );
  const colours = h("span.tv-row", h("span.tv-muted", "colour"), [
    toggles.perSlice,
    toggles.outliers,
    toggles.log,
  ]);
  const colourRow = h(
    "div.tv-row",
    button("−", "Zoom out (-)", () => stage.zoom(1 / 2)),
    button("+", "Zoom in (+)", () => stage.zoom(2)),
    button("fit", "Show the whole slice (0)", () => send("fit")),
    h("span.tv-spacer"),
    colours,
  );
  const main = h("div.tv-main", toolbar, stage.element, colourRow);
  const side = h("div.tv-side");
  const shape = h("canvas");
  const legend = h("div.tv-legend.tv-muted");
  const readout = h("span.tv-readout");
  const copied = h("span.tv-muted", { role: "status" });
  const body = h("div.tv-body.tv-inspector", main, side);
  root.append(header, scanLine.element, verdict, notice, body, h("div.tv-footer", readout, copied));

  /** @param {string} text */
  async function copyText(text) {
    copied.textContent = (await copy(text)) ? `· copied ${text}` : `· to copy: ${text}`;
  }

  /** The kind that the stepper walks through. */
  function walked() {
    const present = state.overview.counts.filter(({ count }) => count);
    return present.find(({ kind }) => kind === state.cursor?.kind) ?? present[0];
  }

  /** @param {boolean} backward */
  function step(backward) {
    if (walked()) send("step", { kind: walked().kind, backward });
  }

  /** @param {Reading | null} reading */
  function read(reading) {
    copied.textContent = "";
    if (!reading)
      return fill(readout, h("span.tv-muted", state.frame ? HINT : "This tensor has no elements."));
    const parts = state.overview.panes.flatMap((name, pane) => [
      pane ? " · " : "",
      `${pane < 2 ? name + formatIndex(reading.index) : name} = `,
      h(`b.${/nan|inf/.test(reading.values[pane]) ? "tv-bad-value" : ""}`, reading.values[pane]),
    ]);
    fill(
      readout,
      parts,
      reading.labels.map((label) => h("span.tv-muted", ` · ${label}`)),
    );
  }

  /** @param {number} by */
  function turn(by) {
    const axis = sliceAxis(state);
    const position = axis === null ? -1 : state.spans[axis][0] + by;
    if (axis !== null && position >= 0 && position < state.overview.shape[axis]) {
      slide("move", { axis, position });
    }
  }

  /** @type {(rows: number, columns: number) => (event: KeyboardEvent) => void} */
  const nudge = (rows, columns) => (event) => {
    const leap = event.shiftKey ? 10 : 1;
    slide("nudge", { rows: rows * leap, columns: columns * leap });
  };
  stage.element.onkeydown = shortcuts({
    ArrowUp: nudge(-1, 0),
    ArrowDown: nudge(1, 0),
    ArrowLeft: nudge(0, -1),
    ArrowRight: nudge(0, 1),
    "+": () => stage.zoom(2),
    "=": () => stage.zoom(2),
    "-": () => stage.zoom(1 / 2),
    0: () => send("fit"),
    n: () => step(false),
    N: () => step(true),
    PageUp: () => turn(-1),
    PageDown: () => turn(1),
    Escape: () => send("select", { index: null }),
  });

  function describe() {
    const { overview } = state;
    const pills = overview.counts.map(({ kind, word, count }) => {
      const isMany = kind === "zero" && count >= 1000 && !overview.partial;
      const text = `${count ? `${GLYPHS[kind]} ` : ""}${count} ${word}${overview.partial && " so far"}`;
      return h(
        `button.tv-pill.${count ? `tv-${kind}` : ""}`,
        { type: "button", disabled: !count, title: count ? "Step through these" : null },
        {
          onclick: (/** @type {MouseEvent} */ event) =>
            send("step", { kind, backward: event.shiftKey }),
        },
        isMany ? `${text} · ${share(count, overview.size)}` : text,
      );
    });
    const title = [h("b.tv-code", overview.name), h("span.tv-code.tv-muted", overview.about)];
    fill(header, title, h("span.tv-spacer"), h("span.tv-row", pills));
    scanLine.update(overview);
    verdict.textContent = overview.verdict;
    verdict.classList.toggle("tv-alarm", overview.failed);
    body.hidden = !state.frame;
    body.classList.toggle("tv-wide", overview.panes.length > 1);
    stage.element.ariaLabel = `Heat map of ${overview.name}`;
    strips = createStrips(overview, controls);
    const hasAxes = overview.shape.length > 0;
    fill(
      side,
      hasAxes && panel("Shape", h("div.tv-shape", shape, legend)),
      hasAxes && panel("Axes, and where special values lie", strips.element),
      histogramPanel(overview),
      findingsPanel(overview, controls),
    );
  }

  function draw() {
    if (!state.frame) return;
    strips.draw(state);
    stage.draw(state.frame, state.selected?.cell ?? null);
    fill(
      legend,
      drawShape(shape, state).map((line) => h("div", line)),
    );
  }

  /** @param {State} next */
  function update(next) {
    const isNew = !strips || next.overview.reading !== state.overview.reading;
    state = next;
    hovered = null;
    if (isNew) describe();
    notice.textContent = state.notice;
    showIndex(state.index);
    const kind = walked();
    stepper.hidden = !kind;
    const place = state.cursor && `${kind?.word} ${state.cursor.rank + 1} of ${kind?.count}`;
    current.textContent = place ?? `next ${kind?.word}`;
    const axis = state.facet !== null && !state.image ? state.facet : sliceAxis(state);
    toggles.facet.hidden =
      axis === null || state.axes.length < 2 || state.overview.panes.length > 1;
    toggles.facet.textContent = `facet by ${state.overview.names[axis ?? 0] ?? `axis ${axis}`}`;
    toolbar.hidden = colourRow.hidden = !state.axes.length;
    colours.hidden = !state.frame?.bars.length;
    toggles.image.hidden = state.image === null;
    const { shared, robust, log } = state.colouring;
    const pressed = [state.facet !== null && !state.image, !!state.image, !shared, !robust, log];
    Object.values(toggles).forEach((toggle, i) => (toggle.ariaPressed = String(pressed[i])));
    read(state.selected);
    draw();
    body.dataset.index = state.index;
  }

  update(state);
  onTheme(draw, signal);
  onWidth(main, draw, signal);
  return { update };
}

/**
 * Show an inspector inside another widget, whose presenter passes the requests on to it.
 * @param {HTMLElement} root
 * @param {any} state
 * @param {import("../host/host.js").Ask} ask
 * @param {AbortSignal} signal
 */
export function embed(root, state, ask, signal) {
  mount(root, {
    state,
    ask: (method, args) => ask("inspect", { method, args }),
    model: null,
    signal,
  });
}

/**
 * The last axis that is held at one of several positions, or null.
 * @param {State} state
 */
function sliceAxis({ overview: { shape }, axes, facet }) {
  const axis = shape.findLastIndex((length, i) => length > 1 && !axes.includes(i) && i !== facet);
  return axis < 0 ? null : axis;
}

/**
 * Read a cell from the frame, if the frame is small enough to carry its exact values.
 * @param {State} state
 * @param {import("./stage.js").Cell} cell
 * @returns {Reading | null}
 */
function readLocally({ frame, overview }, { plane, position }) {
  if (!frame?.planes[plane].cells.texts || overview.labelled) return null;
  const index = frame.planes[plane].index.map(Number);
  const cell = [Math.floor(position / frame.columns.cells), position % frame.columns.cells];
  for (const [i, { axis, taken }] of [frame.rows, frame.columns].entries()) {
    if (axis !== null) index[axis] = taken.start + cell[i] * taken.step;
  }
  const planes = overview.panes.length > 1 ? frame.planes : [frame.planes[plane]];
  return { index, values: planes.map(({ cells }) => cells.texts?.[position] ?? ""), labels: [] };
}
