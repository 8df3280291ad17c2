// @ts-check
// node validate.js SECONDS (SCHEMA RECORDS)...: JSON.parse with Ajv, in records a second for each pair.
import { readFileSync } from "node:fs";
import { compile } from "./schemas.js";

const WARM_UP_MS = 3000;

/**
 * @param {(() => number)[]} passes each goes through its records once, and counts them
 * @param {number} milliseconds
 */
function rate(passes, milliseconds) {
  const start = performance.now();
  let count = 0;
  do {
    for (const pass of passes) count += pass();
  } while (performance.now() - start < milliseconds);
  return (count * 1000) / (performance.now() - start);
}

const [seconds, ...paths] = process.argv.slice(2);
const passes = [];
for (let i = 0; i < paths.length; i += 2) {
  const validate = compile(paths[i]);
  const lines = readFileSync(paths[i + 1], "utf8").trimEnd().split("\n");
  passes.push(() => {
    if (!lines.every((line) => validate(JSON.parse(line)))) throw new Error(`${paths[i + 1]} holds an invalid record`);
    return lines.length;
  });
}
rate(passes, WARM_UP_MS);
for (const pass of passes) console.log(rate([pass], Number(seconds) * 1000));
