// @ts-check
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import Ajv from "ajv";
import addFormats from "ajv-formats";

const ajv = addFormats(new Ajv({ strict: false }));

/**
 * Compiles a schema file with formats on, and with the files in `common` beside it.
 * @param {string} path
 * @returns {(record: unknown) => boolean}
 */
export function compile(path) {
  const common = join(dirname(path), "common");
  const shared = existsSync(common) ? readdirSync(common).map((name) => join(common, name)) : [];
  for (const file of [...shared, path]) {
    const $id = pathToFileURL(file).href;
    if (!ajv.schemas[$id]) ajv.addSchema({ ...JSON.parse(readFileSync(file, "utf8")), $id });
  }
  return ajv.getSchema(pathToFileURL(path).href);
}
