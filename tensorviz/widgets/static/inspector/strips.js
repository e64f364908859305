// One strip for each axis. It marks the positions that hold special values, and is its slider.

import { clamp, field, fill, h, pointer, shortcuts, surface, token } from "../render/dom.js";

/** @typedef {import("./inspector.js").State} State */
/** @typedef {import("./inspector.js").Controls} Controls */

const HEIGHT = 22;
const PAD = 3;
// Axes of length one are left out of a list that is longer than this.
const MOST_AXES = 6;

/**
 * @param {State["overview"]} overview
 * @param {Controls} controls
 */
export function createStrips(overview, controls) {
  const { shape } = overview;
  const axes = [...shape.keys()].filter((axis) => shape[axis] > 1 || shape.length <= MOST_AXES);
  const strips = axes.map((axis) => createStrip(overview, axis, controls));
  return {
    element: h(
      "div.tv-strips",
      strips.flatMap((strip) => strip.parts),
    ),
    /** @param {State} state */
    draw(state) {
      for (const strip of strips) strip.describe(state);
      // Measuring every strip before drawing any saves a layout for each.
      const width = strips[0]?.slider.clientWidth || 200;
      for (const strip of strips) strip.draw(state, width);
    },
  };
}

/**
 * @param {State["overview"]} overview
 * @param {number} axis
 * @param {Controls} controls
 */
function createStrip(overview, axis, { send, slide }) {
  const length = overview.shape[axis];
  const name = overview.names[axis] ?? `axis ${axis}`;
  const lanes = overview.strips[axis];
  /** @type {State} */
  let state;
  let position = 0;

  const canvas = h("canvas");
  const slider = h("div.tv-strip", canvas, {
    role: "slider",
    tabindex: 0,
    "aria-label": name,
    "aria-valuemin": 0,
    "aria-valuemax": length - 1,
  });
  const box = h("input.tv-input", {
    type: "number",
    min: 0,
    max: length - 1,
    "aria-label": `Position on ${name}`,
  });
  const role = h("select.tv-input", {
    "aria-label": `Role of ${name}`,
    title: "What this axis does",
  });
  const label = h("span.tv-strip-label.tv-muted");

  /** @param {number} next */
  function move(next) {
    position = clamp(next, 0, length - 1);
    slide("move", { axis, position });
  }
  /** @param {PointerEvent} event */
  const under = (event) =>
    clamp(
      Math.floor(((pointer(slider, event).x - PAD) / (slider.clientWidth - 2 * PAD)) * length),
      0,
      length - 1,
    );

  slider.onpointerdown = (event) => {
    slider.setPointerCapture(event.pointerId);
    move(under(event));
  };
  slider.onpointermove = (event) => {
    slider.title = `${name} ${under(event)}`;
    if (slider.hasPointerCapture(event.pointerId) && under(event) !== position) move(under(event));
  };
  /** @param {0 | 1} end The position beyond the first or the last one that is shown. */
  const beyond = (end) => {
    const span = state.spans[axis];
    return (span[0] === span[1] ? position : span[end]) + (end ? 1 : -1);
  };
  slider.onkeydown = shortcuts({
    ArrowLeft: () => move(beyond(0)),
    ArrowRight: () => move(beyond(1)),
    Home: () => move(0),
    End: () => move(length - 1),
  });
  const showPosition = field(box, (text) => text && send("move", { axis, position: Number(text) }));
  role.onchange = () => {
    const [rows, columns] = state.axes.length === 2 ? state.axes : [undefined, state.axes[0]];
    if (role.value === "facet") return send("facet", { axis });
    if (role.value === "fixed" && state.facet === axis) return send("facet", { axis: null });
    const axes = {
      rows: [axis, axis === columns ? rows : columns],
      cols: [axis === rows ? columns : rows, axis],
      fixed: state.axes.filter((other) => other !== axis),
    }[role.value];
    send("lay_out", { axes: axes?.filter((other) => other !== undefined) });
  };

  return {
    parts: [
      h("span.tv-strip-name", { title: `${name}: ${length}` }, name),
      slider,
      box,
      role,
      label,
    ],
    slider,
    /** @param {State} next */
    describe(next) {
      state = next;
      const [first, last] = state.spans[axis];
      const place = state.axes.indexOf(axis);
      const laid = place === state.axes.length - 1 ? "cols" : "rows";
      const current = place >= 0 ? laid : state.facet === axis ? "facet" : "fixed";
      const isOnly = place >= 0 && state.axes.length === 1;
      const canFacet = place < 0 && state.axes.length === 2 && overview.panes.length === 1;
      const roles = isOnly ? ["cols"] : ["fixed", "rows", "cols", ...(canFacet ? ["facet"] : [])];
      if (role.textContent !== roles.join(""))
        fill(
          role,
          roles.map((text) => h("option", text)),
        );
      role.value = current;
      if (!slider.matches(":active")) position = first;
      box.disabled = current !== "fixed";
      showPosition(box.disabled ? "" : String(first));
      box.placeholder = last - first + 1 === length ? "all" : "part";
      slider.setAttribute("aria-valuenow", String(first));
      label.textContent = box.disabled ? "" : state.labels[axis];
    },
    /**
     * @param {State} next
     * @param {number} width
     */
    draw(next, width) {
      const context = surface(canvas, width, HEIGHT + 2 * PAD);
      const scale = (width - 2 * PAD) / length;
      context.fillStyle = token("track");
      context.fillRect(PAD, PAD, width - 2 * PAD, HEIGHT);
      // Each kind has its own lane, so that none hides another.
      const height = HEIGHT / Math.max(2, lanes.length);
      for (const [lane, { kind, step, marks }] of lanes.entries()) {
        const y = kind === "zero" ? PAD + HEIGHT - height : PAD + lane * height;
        const isCommon = kind === "zero" && marks.filter(Boolean).length > marks.length / 2;
        context.fillStyle = token(kind === "zero" ? "ink" : kind);
        for (const [bin, mark] of marks.entries()) {
          if (!mark) continue;
          const [from, to] = [bin * step, Math.min((bin + 1) * step, length)].map((n) =>
            Math.round(n * scale),
          );
          // Where nearly every position holds some zeros, those that hold nothing else stand out.
          const pale = isCommon && mark === 1;
          context.globalAlpha = pale ? 0.16 : 1;
          context.fillRect(
            PAD + from,
            y,
            Math.max(to - from - (scale > 6 ? 1 : 0), pale ? 0 : 2),
            height,
          );
        }
      }
      const [first, last] = next.spans[axis];
      if (last - first + 1 === length && length > 1) return;
      const span = Math.max(4, (last - first + 1) * scale);
      Object.assign(context, { globalAlpha: 1, strokeStyle: token("accent"), lineWidth: 2 });
      context.strokeRect(
        PAD + ((first + last + 1) / 2) * scale - span / 2 - 1,
        1,
        span + 2,
        HEIGHT + 2 * PAD - 2,
      );
    },
  };
}
