// Reads the messages that `wire.py` writes.

const ARRAYS = {
  uint8: Uint8Array,
  int8: Int8Array,
  uint16: Uint16Array,
  int16: Int16Array,
  uint32: Uint32Array,
  int32: Int32Array,
  float32: Float32Array,
  float64: Float64Array,
};
const LENGTH_BYTES = 4;

/**
 * @param {ArrayBufferView<ArrayBuffer>} packed
 * @returns {Promise<any>}
 */
export async function unpack(packed) {
  const { readable, writable } = new DecompressionStream("deflate");
  const writer = writable.getWriter();
  const [data] = await Promise.all([gather(readable), writer.write(packed), writer.close()]);
  const body = LENGTH_BYTES + new DataView(data).getUint32(0, true);
  return JSON.parse(new TextDecoder().decode(data.slice(LENGTH_BYTES, body)), (_, value) => {
    if (!value?.$array) return value;
    /** @type {[keyof typeof ARRAYS, number, number]} */
    const [dtype, start, stop] = value.$array;
    // A copy, because a typed array must start on a multiple of its element's size.
    return new ARRAYS[dtype](data.slice(body + start, body + stop));
  });
}

/**
 * `new Response(stream).arrayBuffer()` does this too, but queues behind the notebook's own work.
 * @param {ReadableStream<Uint8Array>} stream
 */
async function gather(stream) {
  const [reader, chunks] = [stream.getReader(), /** @type {Uint8Array[]} */ ([])];
  for (let next; (next = (await reader.read()).value);) chunks.push(next);
  const whole = new Uint8Array(chunks.reduce((length, chunk) => length + chunk.length, 0));
  chunks.reduce((start, chunk) => (whole.set(chunk, start), start + chunk.length), 0);
  return whole.buffer;
}
