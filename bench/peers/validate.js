// @ts-check
// node validate.js SECONDS (SCHEMA RECORDS)...: JSON.parse with Ajv, in records a second for each pair.
import { readFileSync } from "node:fs";
import { compile } from "./schemas.js";

const [seconds, ...paths] = process.argv.slice(2);
for (let i = 0; i < paths.length; i += 2) {
  const validate = compile(paths[i]);
  const bytes = readFileSync(paths[i + 1]);
  /** @param {number} span */
  const rate = (span) => {
    const start = performance.now();
    let count = 0;
    do {
      for (const line of bytes.toString().trimEnd().split("\n")) {
        if (!validate(JSON.parse(line))) throw new Error(`${paths[i + 1]} holds an invalid record`);
        count++;
      }
    } while (performance.now() - start < span * 1000);
    return (count * 1000) / (performance.now() - start);
  };
  rate(Number(seconds)); // lets the JIT settle
  console.log(rate(Number(seconds)));
}
