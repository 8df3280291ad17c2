// Finds places in the text of a body without parsing its values, which would round numbers.
// A place is {start, end}, as offsets in the text, and a child also has its `key`.

const CSV_HEAD_LINES = 50;

function skip(pattern, text, at) {
  pattern.lastIndex = at;
  return pattern.test(text) ? pattern.lastIndex : at;
}

function endOfString(text, at) {
  for (at++; at < text.length && text[at] !== '"'; at++) if (text[at] === "\\") at++;
  return at + 1;
}

function jsonValue(text, from) {
  const start = skip(/\s*/y, text, from);
  if (!'"[{'.includes(text[start]))
    return { start, end: Math.max(start + 1, skip(/[^\s,\]}]+/y, text, start)) };
  let end = start;
  for (let depth = 0; end < text.length && (depth || end === start);) {
    const character = text[end];
    depth += "[{".includes(character) - "]}".includes(character);
    end = character === '"' ? endOfString(text, end) : end + 1;
  }
  return { start, end };
}

function* jsonValues(text, at = 0, end = text.length) {
  while ((at = skip(/[\s,:]*/y, text, at)) < end) {
    const value = jsonValue(text, at);
    yield value;
    at = value.end;
  }
}

/** The members of an object, or the items of an array. */
export function* jsonChildren(text, { start, end } = jsonValue(text, 0)) {
  if (!"[{".includes(text[start])) return;
  let index = 0;
  const values = jsonValues(text, start + 1, end - 1);
  for (const value of values) {
    if (text[start] === "[") yield { key: String(index++), ...value };
    else yield { key: JSON.parse(text.slice(value.start, value.end)), ...values.next().value };
  }
}

/** The same JSON over many lines, with every token as it was. */
export function indented(text, place = jsonValue(text, 0), margin = "") {
  const children = [...jsonChildren(text, place)];
  if (!children.length) return text.slice(place.start, place.end);
  const name = (key) => (text[place.start] === "{" ? `${JSON.stringify(key)}: ` : "");
  const lines = children.map(
    (child) => `${margin}  ${name(child.key)}${indented(text, child, `${margin}  `)}`,
  );
  return `${text[place.start]}\n${lines.join(",\n")}\n${margin}${text[place.end - 1]}`;
}

const stepsOf = (pointer = "") =>
  pointer
    .split("/")
    .slice(1)
    .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));

function jsonAt(text, place, steps) {
  for (const child of steps.length ? jsonChildren(text, place) : [])
    if (child.key === steps[0]) return jsonAt(text, child, steps.slice(1));
  return place; // which is where a missing member belongs
}

function jsonRecords(text, { records, record_is_list: isList }) {
  const values = [...jsonValues(text)];
  const isBatch = (place) => text[place.start] === "[" && !isList && (records || values.length === 1);
  const found = values.map((value) => jsonAt(text, value, stepsOf(records ?? "")));
  return found.flatMap((place) => (isBatch(place) ? [...jsonChildren(text, place)] : place));
}

/** The elements directly within a place, each with `inside`, the place of what it holds. */
function xmlChildren(text, { start, end }) {
  const tag =
    /<!--.*?-->|<!\[CDATA\[.*?]]>|<\?.*?\?>|<(\/?)(?:[^\s:>/]+:)?([^\s>/]+)(?:[^>"']|"[^"]*"|'[^']*')*>/gs;
  const children = [];
  tag.lastIndex = start;
  for (let depth = 0, match; (match = tag.exec(text)) && match.index < end;) {
    const [whole, closes, key] = match;
    if (!key) continue;
    if (!closes && !depth++) children.push({ key, start: match.index, inside: { start: tag.lastIndex } });
    if ((closes || whole.endsWith("/>")) && !--depth) {
      children.at(-1).end = tag.lastIndex;
      children.at(-1).inside.end = closes ? match.index : tag.lastIndex;
    }
  }
  return children;
}

function xmlAt(text, element, [step, ...rest]) {
  if (step === undefined) return element;
  const children = xmlChildren(text, element.inside);
  const alike = children.filter((child) => child.key === step);
  if (alike.length > 1 && alike[rest[0]]) return xmlAt(text, alike[rest[0]], rest.slice(1));
  const child = alike[0] ?? (/^\d+$/.test(step) && children[step]);
  return child ? xmlAt(text, child, rest) : element;
}

/** The root is the one record, or else holds them. */
function inXml(text, errors) {
  const [root] = xmlChildren(text, { start: 0, end: text.length });
  const children = xmlChildren(text, root.inside);
  const wraps = (steps) =>
    children.every(({ key }) => key === children[0].key && key !== steps[0]) &&
    children.some((child) => child.inside.end > text.indexOf("<", child.inside.start) || children.length > 1);
  return errors.map((error) => {
    const steps = stepsOf(error.pointer);
    const record = (wraps(steps) && children[error.record]) || root;
    return { record, place: xmlAt(text, record, steps) };
  });
}

function csvCells(text, start, separator) {
  const cell = new RegExp(`"(?:[^"]|"")*"|[^${separator}\\r\\n]*`, "y");
  const cells = [];
  for (let end = start - 1; !cells.length || text[end] === separator; cells.push({ start, end }))
    end = skip(cell, text, (start = end + 1));
  return cells;
}

export const isCsv = (type) => /csv|tsv|-separated|ms-excel/i.test(type);

/** A cell in quotes may hold line ends, so a row may start on an earlier line. */
function csvRowStart(text, lineStarts, line) {
  const quotesIn = (number) => text.slice(lineStarts[number - 1], lineStarts[number]).split('"').length - 1;
  let start = 0;
  for (let number = 1, quotes = 0; number < line; number++)
    if ((quotes += quotesIn(number)) % 2 === 0) start = lineStarts[number];
  return start;
}

/** The separator is the one on most of the first lines, and the header is the first that names the field. */
function inCsv(text, lineStarts, errors) {
  const head = lineStarts.slice(0, CSV_HEAD_LINES);
  const linesWith = (mark) => head.filter((start, i) => text.slice(start, lineStarts[i + 1]).includes(mark));
  const [separator] = [...";\t|,"].sort((a, b) => linesWith(b).length - linesWith(a).length);
  const plain = (name) => name.toLowerCase().replace(/["\s_-]/g, "");
  const headRows = head.map((at) =>
    csvCells(text, at, separator).map(({ start, end }) => plain(text.slice(start, end))),
  );
  const indexOf = (steps) => {
    const name = plain(steps.join("."));
    if (!name) return undefined;
    return headRows.find((row) => row.includes(name))?.indexOf(name) ?? indexOf(steps.slice(0, -1));
  };
  return errors.map(({ pointer, line, column }) =>
    column
      ? csvCells(text, csvRowStart(text, lineStarts, line), separator)[column - 1]
      : csvCells(text, lineStarts[line - 1], separator)[indexOf(stepsOf(pointer))],
  );
}

/** Spreadsheets on a Mac may end a row with a carriage return alone. */
export function lineStartsOf(text, type) {
  const starts = [0];
  const lineEnd = isCsv(type) ? /\r\n?|\n/g : /\n/g;
  while (lineEnd.test(text) && lineEnd.lastIndex < text.length) starts.push(lineEnd.lastIndex);
  return starts;
}

/** From 1. */
export function lineAt(lineStarts, offset) {
  let [low, high] = [0, lineStarts.length];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    if (lineStarts[middle] <= offset) low = middle;
    else high = middle;
  }
  return low + 1;
}

function exactPlaces(text, lineStarts, errors, type, table) {
  if (isCsv(type)) return inCsv(text, lineStarts, errors);
  const isByLine = /ndjson|jsonl|json-lines|ldjson/i.test(type) && !table.records;
  const records = isByLine || /xml/i.test(type) ? [] : jsonRecords(text, table);
  const inJson = ({ record: index, line, pointer, keyword }) => {
    const record = isByLine ? jsonValue(text, lineStarts[line - 1]) : records[index];
    return { record, place: record && keyword !== "syntax" && jsonAt(text, record, stepsOf(pointer)) };
  };
  // The gateway has said on which line each record starts. A find that disagrees is not to be trusted.
  return (/xml/i.test(type) ? inXml(text, errors) : errors.map(inJson)).map(
    ({ record, place }, i) => record && lineAt(lineStarts, record.start) === errors[i].line && place,
  );
}

/** For each error, the place of the value at fault, or else of its line; or undefined. None spans lines. */
export function placesOf(text, lineStarts, errors, type, table) {
  let exact = [];
  try {
    exact = exactPlaces(text, lineStarts, errors, type, table);
  } catch {
    // The body is not of the form that its type says, so lines must do.
  }
  return errors.map(({ line, column }, i) => {
    const lineStart = lineStarts[line - 1];
    if (lineStart === undefined) return undefined;
    const lineEnd = (from) => skip(/[^\r\n]*/y, text, from);
    // A column of CSV is a cell, and any other is a character.
    const characters = column && !isCsv(type) && new RegExp(`[^\\n]{0,${column - 1}}`, "uy");
    const start = characters ? skip(characters, text, lineStart) : (exact[i] || { start: lineStart }).start;
    const end = characters ? skip(/[\w.+-]+|./uy, text, start) : (exact[i] || {}).end;
    return { start, end: Math.min(end ?? Infinity, lineEnd(start)) };
  });
}
