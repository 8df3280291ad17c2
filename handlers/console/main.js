// Each view registers itself as it is imported.
import "./overview.js";
import "./table.js";
import "./rejects.js";
import "./try.js";
import "./sinks.js";
import "./clients.js";
import "./pulls.js";
import "./datasets.js";
import { start } from "./shell.js";

start();
