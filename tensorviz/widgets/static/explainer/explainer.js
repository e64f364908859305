// A lesson: which step is on show, which element is pinned, and the controls.

import { createChain, follow } from "./chain.js";
import {
  button,
  clamp,
  counted,
  fill,
  h,
  onTheme,
  onWidth,
  pill,
  prose,
  shortcuts,
  succession,
} from "../render/dom.js";
import { createExcerpt } from "../code/excerpt.js";
import { count, flatten, unflatten } from "../render/indices.js";
import { still } from "./flight.js";
import { nameOf } from "./panel.js";
import { createQuiz } from "./quiz.js";
import { createScene } from "./scene.js";

/**
 * What `Lesson.state()` gives.
 * @typedef {object} State
 * @property {number} count
 * @property {number} step
 * @property {number[] | null} selected
 * @property {string | null} predict
 * @property {number[]} inner Steps in which a framework only rearranges operands.
 * @property {string[]} notes
 * @property {Record<number, string[]>} steps The keys of the results of each step at hand.
 * @property {Record<string, import("./scene.js").SceneData>} scenes
 */

/** @typedef {{key: string, flat: number, chain: import("./chain.js").Chain}} Pin */

const PAUSE_MS = 1800;
const HINT = "Point at any element. Click one in the result to follow it back.";

/**
 * @param {HTMLElement} root
 * @param {import("../host/host.js").Context<State>} context
 */
export function mount(root, { state, ask, model, signal }) {
  const { steps, scenes } = state;
  const notes = state.notes.map((note) => h("div.tv-notice", prose(note)));
  if (!state.count) return fill(root, h("div.tv-body", "This code ran no tensor ops."), notes);

  /** @type {(name: "step" | "selected" | "predict") => any} */
  const wanted = (name) => (model ? model.get(name) : state[name]);
  let [step, output, predict] = [wanted("step"), 0, wanted("predict")];
  /** @type {Pin | null} */
  let pin = null;
  /** @type {Map<string, import("./quiz.js").Verdict | null>} Questions that have been answered. */
  const verdicts = new Map();
  /** @type {ReturnType<typeof createScene> | null} */
  let scene = null;
  const renew = succession(signal);
  let drawing = renew();
  /** @type {object | null} Stands for the run of play that is going on. */
  let playing = null;

  const source = h("div.tv-lesson-source");
  const position = h("span.tv-lesson-position");
  const back = button("‹", "The step before (←)", () => leave(next(step, -1)));
  const forward = button("›", "The next step (→)", () => leave(next(step, 1)));
  const player = button("▶ play", "Play the lesson (space)", togglePlay);
  const modes = ["shape", "value"].map((mode) =>
    button(
      mode,
      `Hide each result, and ask for ${mode === "shape" ? "its shape" : "one value"}`,
      () => {
        predict = predict === mode ? null : mode;
        playing = null;
        draw();
        sync();
      },
    ),
  );
  let skipped = new Set(state.inner);
  const unfolder = button(
    "every op",
    "Also stop where the framework only rearranges operands",
    () => {
      skipped = new Set(skipped.size ? [] : state.inner);
      draw();
    },
  );
  const controls = h(
    "div.tv-lesson-controls",
    h("div.tv-row", state.inner.length > 0 && unfolder, back, position, forward, player),
    h(
      "div.tv-row",
      model && button("save", "Save the lesson as one HTML file", save),
      h("span.tv-muted.tv-lesson-predict", "predict"),
      modes,
    ),
  );
  const press = shortcuts({
    ArrowLeft: () => leave(next(step, -1)),
    ArrowRight: () => leave(next(step, 1)),
    Home: () => leave(next(-1, 1)),
    End: () => leave(next(state.count, -1)),
    ArrowUp: () => shiftPin(-1),
    ArrowDown: () => shiftPin(1),
    Escape: () => togglePin(null),
    " ": togglePlay,
  });
  const body = h("div");
  const trail = h("div");
  const lesson = h(
    "div.tv-lesson",
    { tabindex: 0, onkeydown: press },
    h("div.tv-header", source, controls),
    body,
    trail,
    notes,
  );
  fill(root, lesson);

  const currentKey = () => steps[step]?.[output];
  const isLast = (/** @type {number} */ number) => next(number, 1) >= state.count;

  /** @type {(number: number, direction: number) => number} */
  function next(number, direction) {
    do number += direction;
    while (skipped.has(number));
    return number;
  }

  function draw() {
    drawing = renew();
    const data = scenes[currentKey()];
    const options = { signal: drawing, width: root.clientWidth || 1000 };
    fill(position, `step ${step + 1} of ${state.count}`);
    const focused = lesson.contains(document.activeElement);
    [back.disabled, forward.disabled] = [next(step, -1) < 0, isLast(step)];
    unfolder.setAttribute("aria-pressed", String(!skipped.size));
    modes.forEach((mode) =>
      mode.setAttribute("aria-pressed", String(mode.textContent === predict)),
    );
    fill(player, playing ? "■ stop" : "▶ play");
    scene = null;
    if (!data) {
      fill(source);
      return fill(body, h("div.tv-body.tv-muted", "This step has to come from the kernel."));
    }
    fill(source, createExcerpt(data.excerpt, { title: false, tone: data.result ? "" : "nan" }));
    source.title = data.excerpt.title;
    const question = `${predict} ${step}`;
    if (predict && data.result && data.inputs.length && !verdicts.has(question)) {
      /** @param {import("./quiz.js").Verdict | null} verdict */
      const onDone = (verdict) => (verdicts.set(question, verdict), draw(), scene?.move());
      fill(body, createQuiz(data, data.result, { ...options, mode: predict, onDone }));
    } else {
      /** @type {(panel: number, flat: number) => Promise<any>} */
      const point = (panel, flat) => ask("point", { number: step, output, panel, flat });
      scene = createScene(data, { ...options, point: model && point, onPin: togglePin });
      const verdict = verdicts.get(question);
      const said =
        verdict &&
        h(
          `div.tv-notice.tv-lesson-${verdict.right ? "right" : "wrong"}`,
          { role: "status" },
          verdict.words,
        );
      fill(body, said, createTags(data), scene.element);
    }
    drawPin();
    // The control that had the focus may be gone, and the keys must go on working.
    const active = document.activeElement;
    if (focused && (!lesson.contains(active) || active?.matches(":disabled")))
      lesson.focus({ preventScroll: true });
  }

  /** @param {import("./scene.js").SceneData} data */
  function createTags(data) {
    const choices = steps[step].map((key, number) => {
      const choice = button(
        scenes[key].result?.label ?? "",
        "Show this result",
        () => ((output = number), draw()),
      );
      choice.setAttribute("aria-pressed", String(number === output));
      return choice;
    });
    return h(
      "div.tv-row.tv-lesson-tags",
      data.backward && pill("backward"),
      choices.length > 1 && choices,
      h("span.tv-spacer"),
      data.example !== null && h("span.tv-muted", HINT),
    );
  }

  function drawPin() {
    if (!pin || !scene) {
      fill(trail);
      return scene?.hold(null);
    }
    const { chain, flat } = pin;
    const name = nameOf(chain.links[0].panel, flat);
    const link = chain.links.find(({ panel }) => panel.key === currentKey());
    const verb = link?.count === 1 ? "leads" : "lead";
    const words =
      link && `${counted(link.count, "element")} of ${link.panel.label} ${verb} to ${name}`;
    scene.hold(link && words ? { flats: link.lit, words } : null);
    /** @param {import("./chain.js").Link} link */
    const onGo = ({ number, panel }) => leave(number ?? step, panel.key);
    const options = {
      name,
      current: currentKey(),
      signal: drawing,
      onGo,
      onUnpin: () => togglePin(null),
    };
    fill(trail, createChain(chain, options));
  }

  /** @param {number | null} flat */
  function setPin(flat) {
    const key = currentKey();
    const mine = (pin = flat === null ? null : { key, flat, chain: follow(scenes, key, flat) });
    drawPin();
    if (!mine || mine.chain.complete || !model) return;
    ask("follow", { number: step, output, flat }).then((chain) => {
      mine.chain = chain;
      if (pin === mine) drawPin();
    }, ignore);
  }

  /** @param {number | null} flat */
  function togglePin(flat) {
    setPin(pin?.key === currentKey() && pin.flat === flat ? null : flat);
    if (!lesson.contains(document.activeElement)) lesson.focus({ preventScroll: true });
    sync();
  }

  function selected() {
    const result = scenes[steps[step]?.[0]]?.result;
    return result && pin && pin.key === result.key ? unflatten(pin.flat, result.shape) : null;
  }

  function sync() {
    if (!model) return;
    syncing = true;
    for (const [name, value] of Object.entries({ step, selected: selected(), predict }))
      model.set(name, value);
    syncing = false;
    model.save_changes();
  }

  /**
   * @param {number} number
   * @param {string | null} [key] One of the step's results.
   */
  async function go(number, key) {
    step = number;
    if (!steps[number]) {
      draw();
      const loaded = await ask("load", { number }).catch(ignore);
      if (!loaded) return;
      steps[number] = loaded.keys;
      Object.assign(scenes, loaded.scenes);
      if (step !== number) return;
    }
    output = Math.max(0, steps[number].indexOf(key ?? ""));
    draw();
  }

  /** @type {(number: number, key?: string | null) => Promise<void>} */
  async function leave(number, key) {
    if (number < 0 || number >= state.count) return;
    playing = null;
    await go(number, key);
    sync();
    if (!pin) scene?.move();
  }

  async function togglePlay() {
    const run = (playing = playing ? null : {});
    /** @type {import("./scene.js").Wait} */
    const wait = (ms) =>
      new Promise((resolve) => setTimeout(() => resolve(playing === run && !signal.aborted), ms));
    for (let number = isLast(step) ? next(-1, 1) : step; run; number = next(number, 1)) {
      await go(number);
      sync();
      scene?.move();
      if (!still()) await scene?.tour(wait);
      // A question waits for its answer.
      if (!scene || isLast(number) || !(await wait(PAUSE_MS))) break;
    }
    if (playing === run) playing = null;
    fill(player, playing ? "■ stop" : "▶ play");
  }

  /** @param {number} change */
  function shiftPin(change) {
    const { result, example } = scenes[currentKey()] ?? {};
    if (!scene || !result || example == null) return;
    const flat = pin?.key === currentKey() ? pin.flat + change : example;
    setPin(clamp(flat, 0, count(result.shape) - 1));
    sync();
  }

  async function save() {
    const page = await ask("html").catch(ignore);
    if (!page) return;
    const href = URL.createObjectURL(new Blob([page], { type: "text/html" }));
    h("a", { href, download: "lesson.html" }).click();
    URL.revokeObjectURL(href);
  }

  /** Take up the traits, which Python or another view may have set. */
  async function obey() {
    if (syncing) return;
    if (wanted("step") !== step || wanted("predict") !== predict || !body.firstChild) {
      [predict, playing] = [wanted("predict"), null];
      await go(wanted("step"));
    }
    const [index, result] = [wanted("selected"), scenes[steps[step]?.[0]]?.result];
    if (!result || JSON.stringify(index) === JSON.stringify(selected())) return;
    if (output) await go(step);
    setPin(index && flatten(index, result.shape));
  }

  let syncing = false;
  for (const name of ["step", "selected", "predict"]) model?.on(`change:${name}`, obey);
  // A new width would otherwise wipe a half-typed answer.
  onWidth(root, () => scene && draw(), signal);
  onTheme(() => scene && draw(), signal);
  obey();
  return {
    /** @param {State} fuller */
    update(fuller) {
      Object.assign(steps, fuller.steps);
      // The picture is the same, so the scene on show only gains its readings.
      for (const [key, data] of Object.entries(fuller.scenes)) {
        scenes[key] = Object.assign(scenes[key] ?? {}, data);
      }
    },
  };
}

/** The host has already said why a request failed. */
function ignore() {}
