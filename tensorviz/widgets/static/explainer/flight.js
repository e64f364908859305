// Elements that fly from one tensor to another.

import { h } from "../render/dom.js";

/** @typedef {import("../render/cells.js").Box & {label?: string}} Spot A box in the viewport. */

const [DURATION_MS, SPREAD_MS] = [700, 700];

/** Whether the reader has asked for less motion. */
export const still = () => matchMedia("(prefers-reduced-motion: reduce)").matches;

/**
 * @param {HTMLElement} stage Holds the tiles while they fly.
 * @param {{from: Spot, to: Spot, colour: string}[]} flights
 */
export function fly(stage, flights) {
  if (still()) return;
  const { left, top } = stage.getBoundingClientRect();
  /** @param {Spot} spot */
  const at = ({ x, y }) => ({ translate: `${x - left + stage.scrollLeft}px ${y - top}px` });
  flights.forEach(({ from, to, colour }, order) => {
    const [width, height] = [`${to.width - 1}px`, `${to.height - 1}px`];
    const style = {
      width,
      height,
      background: colour,
      fontSize: `${Math.min(12, to.width / 3)}px`,
    };
    const tile = stage.appendChild(h("div.tv-lesson-tile", { style }, from.label));
    const delay = (order * SPREAD_MS) / flights.length;
    const timing = { duration: DURATION_MS, delay, easing: "ease-in-out" };
    const frames = [from, to].map((spot) => ({ ...at(spot), opacity: 1 }));
    tile.animate(frames, timing).onfinish = () => tile.remove();
  });
}
