// @ts-check
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { pathToFileURL } from "node:url";
import Ajv from "ajv";
import addFormats from "ajv-formats";

/**
 * Compiles a schema file with formats on, and with the files in `common` beside it.
 * @param {string} path
 * @returns {(record: unknown) => boolean}
 */
export function compile(path) {
  const ajv = new Ajv({ strict: false });
  addFormats(ajv);
  const common = join(dirname(path), "common");
  const shared = existsSync(common) ? readdirSync(common).map((name) => join(common, name)) : [];
  for (const file of [...shared, path]) {
    ajv.addSchema({ ...JSON.parse(readFileSync(file, "utf8")), $id: pathToFileURL(file).href });
  }
  return ajv.getSchema(pathToFileURL(path).href);
}
