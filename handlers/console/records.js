// What the views of rejects and of trials share.
import { el, field, muted, select, table } from "./ui.js";

export const writableTables = (overview) =>
  overview.tables.filter((each) => each.may_write).map((each) => each.name);

export const tableChooser = (names, chosen, onchange) =>
  field(
    "Table",
    select(
      names.map((name) => [name, name]),
      chosen,
      onchange,
    ),
  );

export const pointer = (text) => (text ? el("code", text) : muted("(the whole)"));

export function errorTable(errors) {
  const columns = [
    { title: "Record", cell: (error) => error.record },
    { title: "Field", cell: (error) => pointer(error.pointer) },
    { title: "Rule", cell: (error) => error.keyword },
    { title: "Problem", cell: (error) => el("span.wrap", error.message) },
  ];
  return errors?.length ? table(columns, errors) : null;
}
