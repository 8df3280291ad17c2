// The one way to make a form. What is typed lives in the view's state, so no refresh can take it away.
import { action } from "./action.js";
import { el } from "./dom.js";
import { amended, go, redraw } from "./shell.js";
import { field, notice, select } from "./ui.js";

class Form {
  #labels = {};

  constructor(page, name, initial) {
    this.draft = (page.state.drafts ??= {})[name] ??= { changes: {} };
    this.initial = initial;
    this.saving = action(page, `form ${name}`);
  }

  /** The values as they were when the user began. Until then the form follows the data. */
  get base() {
    return this.draft.base ?? this.initial;
  }

  get changes() {
    return Object.fromEntries(
      Object.entries(this.draft.changes).filter(([name, value]) => value !== this.base[name]),
    );
  }

  get values() {
    return { ...this.base, ...this.draft.changes };
  }

  set(name, value) {
    this.draft.base = this.base;
    this.draft.changes[name] = value;
    this.saving.error = null;
    redraw();
  }

  reset() {
    Object.assign(this.draft, { base: null, changes: {} });
    this.saving.error = null;
  }

  /** Keeps what was typed, over the data as it is now. */
  rebase() {
    this.draft.base = null;
  }

  /** The gateway starts a message with the key that is at fault, as in "owner_org: must be…". */
  get #fault() {
    if (this.saving.isBusy) return {}; // not until the form can be sent again
    const [, name, rest] = this.saving.error?.message.match(/^(?:(\w+): )?(.*)$/s) ?? [];
    return { name, rest };
  }

  /** `options` makes it a list to choose from, and `rows` a box for many lines. The rest are attributes. */
  field(name, label, { options, ...attributes } = {}) {
    this.#labels[name] = label;
    const value = this.values[name] ?? "";
    attributes["aria-invalid"] = this.#fault.name === name && "true";
    if (options)
      return field(
        label,
        select(options, value, (chosen) => this.set(name, chosen), attributes),
      );
    const isCheckbox = attributes.type === "checkbox";
    const oninput = ({ target }) => this.set(name, isCheckbox ? target.checked : target.value);
    const content = isCheckbox ? { checked: Boolean(value) } : { value };
    return field(label, el(attributes.rows ? "textarea" : "input", { ...attributes, ...content, oninput }));
  }

  /** The form around its fields. A failure of save() is shown by the label of the field that it names. */
  element(save, options, ...children) {
    const onsubmit = (event) => {
      event.preventDefault();
      this.saving.run(save, options);
    };
    const { name, rest } = this.#fault;
    const problem = rest && notice("bad", this.#labels[name] && `${this.#labels[name]}: `, rest);
    return el("form.stack", { onsubmit }, children, el("div.stack", { role: "alert" }, problem));
  }
}

export const form = (page, name, initial = {}) => new Form(page, name, initial);

export const UUID = /[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}/i;

const TIME_FIELDS = [
  ["since", "From (UTC)", { type: "datetime-local", step: 1 }],
  ["until", "Before (UTC)", { type: "datetime-local", step: 1 }],
];

/** Fields that stand in the address, so that a link shows the same. Each is [key, label, attributes]. */
export function filters(page, own, ...before) {
  const fields = [...own.filter(Boolean), ...TIME_FIELDS];
  const isTime = (key) => TIME_FIELDS.some(([each]) => each === key);
  const toInput = (key, text = "") => {
    if (!isTime(key)) return text;
    return Date.parse(text) ? new Date(text).toISOString().slice(0, 19) : "";
  };
  const toQuery = (key, text) => {
    if (isTime(key) && text) return new Date(`${text}Z`).toISOString().replace(".000", "");
    // An id is often copied with its quotes, or as part of an address or a file's name.
    return (key === "id" && text.match(UUID)?.[0]) || text.trim();
  };
  const query = (valueOf) => Object.fromEntries(fields.map(([key]) => [key, valueOf(key)]));
  const initial = query((key) => toInput(key, page.query[key]));
  const draft = form(page, `filters ${JSON.stringify(initial)}`, initial);
  const search = () => {
    const { values } = draft;
    draft.reset();
    go(amended(page, { ...query((key) => toQuery(key, values[key])), cursor: null }));
  };
  const clear = el("a.button", { href: amended(page, { ...query(() => null), cursor: null }) }, "Clear");
  return draft.element(
    search,
    {},
    el(
      "div.row.fields",
      before,
      own.filter(Boolean).map((each) => draft.field(...each)),
    ),
    el(
      "div.row.fields",
      TIME_FIELDS.map((each) => draft.field(...each)),
      el("button", "Search"),
      fields.some(([key]) => page.query[key]) && clear,
    ),
  );
}

/** The way on from a page of a list, newest first, and back. */
export function pager(page, next) {
  const link = (cursor, text) => el("a.button", { key: text, href: amended(page, { cursor }) }, text);
  return el("div.row", page.query.cursor && link(null, "Newest"), next && link(next, "Older"));
}
