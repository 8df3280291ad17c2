// The one way to run something that the user has asked for.
import { el, show } from "./dom.js";
import { redraw, refresh } from "./shell.js";
import { button, card, dialog, notice } from "./ui.js";

class Action {
  isBusy = false;
  result;
  error;
  progress;

  constructor(inputs) {
    this.inputs = inputs;
  }

  /**
   * Runs work(report), unless that is under way. report() sets `progress`, which outlasts a failure.
   *   changes  has the view loaded afresh afterwards, also if it failed
   *   keeps    leaves the last result in place meanwhile
   */
  async run(work, { changes, keeps } = {}) {
    if (this.isBusy) return;
    Object.assign(this, { isBusy: true, error: null, progress: null }, !keeps && { result: undefined });
    queueMicrotask(redraw);
    try {
      this.result = await work((progress) => ((this.progress = progress), redraw()));
    } catch (error) {
      this.error = error;
    }
    if (changes) await refresh();
    this.isBusy = false;
    redraw();
  }

  /** For work that follows from its inputs alone: a view may call this as it renders. */
  once(work) {
    if (!this.hasBegun) this.run(work);
    this.hasBegun = true;
    return this;
  }

  /** With `ask`, which confirmed() takes, it runs only if the user agrees. */
  button(selector, text, work, { ask, ...options } = {}) {
    const onclick = async () => {
      if (!this.isBusy && (!ask || (await confirmed(ask)))) this.run(work, options);
    };
    return button(selector, text, onclick, { "aria-disabled": this.isBusy && "true" });
  }

  /** Its failure, or what describe() makes of its result. */
  outcome(describe = () => null) {
    return el(
      "div.stack",
      { role: "status", "aria-busy": this.isBusy && "true" },
      this.error && notice("bad", this.error.message),
      this.result !== undefined && describe(this.result),
    );
  }
}

/** The view's action of that name. When an input changes it is a new one, so no verdict outlives its input. */
export function action({ state }, name, ...inputs) {
  const known = (state.actions ??= new Map()).get(name);
  if (!known || inputs.some((input, i) => input !== known.inputs[i]))
    state.actions.set(name, new Action(inputs));
  return state.actions.get(name);
}

function confirmed({ question, details, answer }) {
  const place = document.querySelector("#question");
  return new Promise((resolve) => {
    const end = (isAgreed) => () => (show(place), resolve(isAgreed));
    const buttons = [
      button("button", "Cancel", end(false), { autofocus: true }),
      button("button.primary", answer, end(true)),
    ];
    show(place, dialog(question, end(false), card(question, details, el("div.row", buttons))));
  });
}
