// The debugger: the verdict, a timeline, the steps, one step's tensors, and an element's path.

import {
  button,
  field,
  fill,
  h,
  latest,
  onTheme,
  onWidth,
  prose,
  shortcuts,
  succession,
} from "../render/dom.js";
import { embed } from "../inspector/inspector.js";
import { createScene } from "./step-view.js";
import { createSteps } from "./steps.js";
import { createTimeline } from "./timeline.js";

/** @typedef {{lead: string, text: string, aside: string}} Statement */
/** @typedef {{at: number, text: string, value?: string, title?: string, born?: string}} Crumb */

/**
 * What `DebuggerPresenter.state()` gives.
 * @typedef {object} State
 * @property {string} tone
 * @property {Statement[]} statements
 * @property {string} suspect
 * @property {{kind: string, text: string, where: string, title: string, spoils: number}[]} origins
 * @property {number} originCount
 * @property {number} chosen
 * @property {{text: string, step: number | null}[]} notes
 * @property {import("./timeline.js").Timeline} timeline
 * @property {number} count
 * @property {number | null} step
 * @property {string} iteration Names the step's iteration of the loop, if it is in one.
 * @property {number} visit Changes with each move to a step or an element.
 * @property {number} level
 * @property {string} selected
 * @property {import("./step-view.js").Scene | null} scene
 * @property {Statement} story
 * @property {Crumb[]} crumbs
 * @property {number | null} hop
 * @property {string} followed
 * @property {boolean} onlyPath
 * @property {boolean | null} folded
 * @property {number | null} row
 * @property {import("./steps.js").Page} page
 * @property {boolean} [saved] Whether this is a saved page, which has only some of the steps.
 */

const HINT = "Click any element to follow it back, or a tensor's name to inspect it.";
const SAVED_HINT = "Point at an element to see what it is made from.";
const LEAP = 10;

/**
 * @param {HTMLElement} root
 * @param {import("../host/host.js").Context<State>} context
 */
export function mount(root, { state, ask, signal }) {
  const problem = h("div.tv-notice.tv-dbg-problem", { role: "alert" });
  const complain = (/** @type {Error} */ error) => void (problem.textContent = error.message);
  /** @type {(method: string, args?: object) => Promise<unknown>} */
  const send = (method, args) => ((problem.textContent = ""), ask(method, args).catch(complain));
  const go = latest((/** @type {number} */ step) => send("go", { step }));
  // Presses that come faster than the kernel answers add up, so that none is lost or queued.
  let unsent = 0;
  const flush = latest(async () => {
    const by = unsent;
    unsent = 0;
    if (by) await send("move", { by });
  });
  const move = (/** @type {number} */ by) => ((unsent += by), flush());
  const toHop = (/** @type {number} */ by) =>
    send("to_hop", { at: state.hop === null ? 0 : state.hop + by });
  const toOrigin = () => send("to_origin");
  const filter = () => send("arrange", { only_path: !state.onlyPath });
  const fold = () => send("arrange", { folded: !state.folded });

  const controls = {
    back: button("‹ step", "The step before (← or ↑)", () => move(-1)),
    next: button("step ›", "The step after (→ or ↓)", () => move(1)),
    origin: button("origin", "Go to where it was born (O)", toOrigin),
    path: button("", "List only the steps that the element came through (P)", filter),
    fold: button("fold", "Fold loops and modules (F)", fold),
  };
  for (const [name, control] of Object.entries(controls)) control.dataset.control = name;
  const stepBox = h("input.tv-input", { "aria-label": "Step" });
  const indexBox = h("input.tv-input", { "aria-label": "Element", spellcheck: "false" });
  const showStep = field(stepBox, (text) =>
    send("go", { step: /^\s*-?\d+\s*$/.test(text) ? Number(text) : text }),
  );
  const showIndex = field(indexBox, (text) => send("select", { index: text.trim() || null }));
  const total = h("span.tv-muted");

  const verdict = h("div.tv-dbg-verdict");
  const notes = h("div.tv-notice.tv-dbg-notes");
  const timeline = createTimeline(state.timeline, { signal, onPick: go });
  const steps = createSteps({
    signal,
    fetchRows: (first, count) => ask("rows", { first, count }),
    onStep: go,
    onFold: (row, version) => send("toggle", { row, version }),
  });
  const stage = h("div.tv-dbg-scene");
  const reading = h("div.tv-dbg-reading");
  const story = h("div.tv-dbg-story");
  const path = h("div.tv-footer.tv-dbg-path");
  const detail = h("div.tv-dbg-inspector", { hidden: true });
  const place = h(
    "span.tv-row",
    h("span.tv-muted", "step"),
    stepBox,
    total,
    h("span.tv-muted", "· element"),
    indexBox,
  );
  const body = h(
    "div.tv-body",
    timeline.element,
    h("div.tv-row.tv-dbg-controls", Object.values(controls), h("span.tv-spacer"), place),
    h("div.tv-dbg-columns", steps.element, h("div.tv-dbg-right", stage, reading)),
  );
  const press = shortcuts({
    ArrowLeft: () => move(-1),
    ArrowUp: () => move(-1),
    ArrowRight: () => move(1),
    ArrowDown: () => move(1),
    PageUp: () => move(-LEAP),
    PageDown: () => move(LEAP),
    Home: () => move(-state.count),
    End: () => move(state.count),
    "[": () => toHop(1),
    "]": () => toHop(-1),
    o: toOrigin,
    p: filter,
    f: fold,
    i: () => lastSlot !== undefined && open(lastSlot),
    Escape: close,
  });
  const frame = h(
    "div.tv-dbg",
    { tabindex: 0, onkeydown: press },
    verdict,
    notes,
    body,
    problem,
    story,
    path,
  );
  root.append(frame, detail);

  /** @type {number | undefined} */
  let lastSlot;
  const renewScene = succession(signal);
  function drawScene() {
    const drawing = renewScene();
    read("");
    if (!state.scene) return;
    const { visit } = state;
    const scene = createScene(state.scene, {
      signal: drawing,
      width: stage.clientWidth || 560,
      tone: ["", "", "inf", "nan"][state.level],
      links: (slot, index) => ask("links", { slot, index, visit }),
      onRead: read,
      onFollow: (slot, index) => send("select", { slot, index }),
      onOpen: open,
      onPin: (slot) => send("pin", { slot }),
    });
    lastSlot = scene.last;
    fill(stage, scene.elements);
  }
  onWidth(stage, drawScene, signal);
  onTheme(drawScene, signal);

  /** @param {string} text */
  function read(text) {
    fill(reading, text ? h("span.tv-code", text) : h("span.tv-muted", state.saved ? SAVED_HINT : HINT));
  }

  const renewInspector = succession(signal);
  function close() {
    renewInspector();
    detail.hidden = true;
    detail.replaceChildren();
  }

  /** @param {number} slot */
  async function open(slot) {
    const { step } = state;
    const first = await send("open", { slot });
    if (!first) return;
    const inner = h("div");
    const follow = button("follow the selected element", "Follow it back", () =>
      send("follow_inspected"),
    );
    const shut = button(
      "close",
      "Close the inspector",
      () => (close(), frame.focus({ preventScroll: true })),
    );
    fill(
      detail,
      h(
        "div.tv-row.tv-dbg-bar",
        h("span.tv-muted", `As it was at step ${step}`),
        h("span.tv-spacer"),
        follow,
        shut,
      ),
      inner,
    );
    detail.hidden = false;
    embed(inner, first, ask, renewInspector());
    detail.scrollIntoView({ block: "nearest" });
  }

  function drawVerdict() {
    const suspect =
      state.suspect &&
      h(
        "button.tv-link.tv-dbg-lead.tv-dbg-suspect",
        { onclick: () => send("to_suspect") },
        `Where did the ${state.suspect} come from? ›`,
      );
    const lines = state.statements.map(drawStatement);
    if (suspect) lines.at(-1)?.append(suspect);
    const origins = state.origins.map(({ kind, text, where, title, spoils }, which) =>
      h(
        "button.tv-button.tv-dbg-origin",
        {
          title,
          "aria-pressed": which === state.chosen,
          onclick: () => send("to_origin", { which }),
        },
        h(`b.tv-dbg-born-${kind}`, kind === "nan" ? "NaN " : "Inf "),
        h("span.tv-code", text),
        h("span.tv-muted", ` ${where} · affects ${spoils}`),
      ),
    );
    const unlisted = state.originCount - origins.length;
    verdict.dataset.tone = state.tone;
    fill(
      verdict,
      lines,
      origins.length > 1 &&
        h(
          "div.tv-row.tv-dbg-origins",
          `${state.originCount} origins:`,
          origins,
          unlisted > 0 && `and ${unlisted} more`,
        ),
    );
    const show = (/** @type {number} */ step) =>
      h("button.tv-link.tv-dbg-lead", { onclick: () => go(step) }, "Show ›");
    fill(
      notes,
      state.notes.map(({ text, step }) => h("div", prose(text), " ", step !== null && show(step))),
    );
  }

  /** @param {Crumb} crumb */
  const drawCrumb = ({ at, text, value, title, born }) =>
    h(
      `button.tv-link.tv-dbg-hop.${born ? `tv-dbg-born-${born}` : ""}`,
      { title, "aria-current": at === state.hop, onclick: () => send("to_hop", { at }) },
      text,
      value && h("span.tv-muted", ` = ${value}`),
    );

  /** @param {State} next */
  function update(next, moved = next.visit !== state.visit) {
    state = next;
    const focused = frame.contains(document.activeElement);
    drawVerdict();
    body.hidden = !state.scene;
    timeline.mark(state.step);
    controls.origin.hidden = !state.origins.length;
    controls.path.hidden = !state.crumbs.length || Boolean(state.saved);
    controls.path.textContent = `only the ${{ nan: "NaN's ", inf: "Inf's " }[state.followed] ?? ""}path`;
    controls.path.setAttribute("aria-pressed", String(state.onlyPath));
    controls.fold.hidden = state.folded === null;
    controls.fold.setAttribute("aria-pressed", String(state.folded));
    showStep(String(state.step ?? ""));
    stepBox.style.width = `${String(state.count).length + 3}ch`;
    total.textContent = `of 0–${Math.max(0, state.count - 1)}${state.iteration}`;
    showIndex(state.selected);
    indexBox.style.width = `${Math.max(9, state.selected.length + 3)}ch`;
    steps.update(state.page, state.row, moved);
    drawScene();
    story.hidden = !state.story.text;
    fill(story, drawStatement(state.story));
    path.hidden = !state.crumbs.length;
    fill(
      path,
      state.crumbs.flatMap((crumb, at) => [at > 0 && "←", drawCrumb(crumb)]),
    );
    // The keys must go on working when the control that had the focus was drawn anew.
    if (focused && !frame.contains(document.activeElement)) frame.focus({ preventScroll: true });
  }
  update(state, true);
  return { update };
}

/** @param {Statement} statement */
const drawStatement = ({ lead, text, aside }) =>
  h(
    "div",
    lead && h("b", prose(lead), " "),
    prose(text),
    " ",
    h("span.tv-muted", prose(aside)),
    " ",
  );
