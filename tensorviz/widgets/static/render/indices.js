// Indices, shapes, and positions in C order.

/** @param {number[]} shape */
export const count = (shape) => shape.reduce((product, size) => product * size, 1);

/** @type {(index: number[], shape: number[]) => number} */
export const flatten = (index, shape) => index.reduce((flat, i, axis) => flat * shape[axis] + i, 0);

/** @type {(flat: number, shape: number[]) => number[]} */
export const unflatten = (flat, shape) =>
  shape.map((size, axis) => Math.floor(flat / count(shape.slice(axis + 1))) % size);

/** @param {readonly (number | string)[]} index */
export const formatIndex = (index) => `[${index.length ? index.join(", ") : "()"}]`;
