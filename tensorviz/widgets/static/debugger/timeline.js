// The largest magnitude at each step, which shows a blow-up coming. Click or drag to go to a step.

import { clamp, h, onTheme, onWidth, pointer, surface, token } from "../render/dom.js";

/**
 * What `Health.timeline()` gives.
 * @typedef {object} Timeline
 * @property {number} count
 * @property {Float32Array} heights
 * @property {Float32Array} envelope
 * @property {Uint8Array} levels
 * @property {number} low
 * @property {number} high
 * @property {{first: number, last: number, kind: string, text: string} | false} nonfinite
 */

const HEIGHT = 58;
const PAD = 5;
const STRIP = 4;
const AXIS = 44;
const WIDEST_BAR = 3;
const HANDLED = 1;
const MARKS = ["", "masked", "posinf", "nan"];

/**
 * @param {Timeline} data
 * @param {{signal: AbortSignal, onPick: (step: number) => void}} options
 */
export function createTimeline(data, { signal, onPick }) {
  const { count, heights, envelope, levels, low, high, nonfinite } = data;
  const canvas = h("canvas", { role: "img", "aria-label": "The largest magnitude at each step" });
  const readout = h("span");
  const onset =
    nonfinite &&
    h(
      `button.tv-link.tv-dbg-born-${nonfinite.kind}`,
      { title: "Go to this step", onclick: () => onPick(nonfinite.first) },
      nonfinite.text,
    );
  const title = h("span", "largest |value| per step, log scale");
  const legend = h("div.tv-row.tv-muted", title, readout, h("span.tv-spacer"), onset);
  const element = h("div.tv-dbg-timeline", { hidden: count < 3 }, legend, canvas);
  let current = -1;

  const span = () => Math.max(1, element.clientWidth - AXIS);
  const left = (/** @type {number} */ step) => AXIS + (span() * step) / count;
  const floor = HEIGHT - STRIP - 1;
  const top = (/** @type {number} */ height) =>
    PAD + ((floor - 2 * PAD) * (high - height)) / (high - low);

  function draw() {
    const context = surface(canvas, element.clientWidth, HEIGHT);
    const bin = span() / levels.length;
    Object.assign(context, { font: `10px ${token("mono")}`, textAlign: "right" });
    for (const power of [low, high]) {
      context.fillStyle = token("track");
      context.fillRect(AXIS, Math.round(top(power)), span(), 1);
      context.fillStyle = token("muted");
      context.fillText(power === 0 ? "1" : `1e${power}`, AXIS - 6, top(power) + 3);
    }
    context.fillStyle = token("accent-wash");
    for (const [at, height] of heights.entries()) {
      const width = Math.min(bin, WIDEST_BAR);
      context.fillRect(
        AXIS + (at + 0.5) * bin - width / 2,
        top(height),
        width,
        floor - top(height),
      );
    }
    if (nonfinite) {
      const [start, stop] = [left(nonfinite.first), left(nonfinite.last + 1)];
      Object.assign(context, {
        fillStyle: token(MARKS[nonfinite.kind === "nan" ? 3 : 2]),
        globalAlpha: 0.18,
      });
      context.fillRect(Math.min(start, stop - 3), 0, Math.max(3, stop - start), floor);
      context.globalAlpha = 1;
    }
    for (const level of [1, 2, 3]) {
      context.fillStyle = token(MARKS[level]);
      for (const [at, each] of levels.entries()) {
        if (each === level)
          context.fillRect(AXIS + at * bin, floor + 1, Math.ceil(bin + 0.5), STRIP);
      }
    }
    context.strokeStyle = context.fillStyle = token("accent");
    context.beginPath();
    let last = 0;
    for (const [at, height] of envelope.entries()) {
      if (Number.isNaN(height)) continue;
      const x = AXIS + (at + 0.5) * bin;
      // A line across steps that have no finite value would show a trend that is not there.
      const broken = levels.subarray(last + 1, at).some((level) => level > HANDLED);
      context[broken ? "moveTo" : "lineTo"](x, top(height));
      last = at;
      if (bin > 6) context.fillRect(x - 1.5, top(height) - 1.5, 3, 3);
    }
    context.stroke();
    context.fillStyle = token("ink");
    if (current >= 0)
      context.fillRect(Math.min(left(current + 0.5), AXIS + span() - 1) - 0.75, 0, 1.5, HEIGHT);
  }

  /** @param {PointerEvent} event */
  function point(event) {
    const share = (pointer(canvas, event).x - AXIS) / span();
    const step = clamp(Math.floor(share * count), 0, count - 1);
    const height = heights[Math.floor(((step + 0.5) * heights.length) / count)];
    const size = Number.isNaN(height)
      ? ""
      : `: ${heights.length < count ? "up to " : ""}${Number((10 ** height).toPrecision(3)).toExponential()}`;
    readout.textContent = `· step ${step}${size}`;
    if (event.buttons === 1 && step !== current) onPick(step);
  }
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    point(event);
  };
  canvas.onpointermove = point;
  canvas.onpointerleave = () => (readout.textContent = "");
  onWidth(element, draw, signal);
  onTheme(draw, signal);

  return {
    element,
    /** @param {number | null} step */
    mark(step) {
      current = step ?? -1;
      if (!element.hidden) draw();
    },
  };
}
