import { auditView } from "./audit.js";
import { clientsView } from "./clients.js";
import { contractView } from "./contract.js";
import { datasetsView } from "./datasets.js";
import { deliveriesView } from "./deliveries.js";
import { erasureView } from "./erasure.js";
import { fleetView } from "./fleet.js";
import { overviewView } from "./overview.js";
import { pullsView } from "./pulls.js";
import { rejectsView } from "./rejects.js";
import { start } from "./shell.js";
import { sinksView } from "./sinks.js";
import { tableView } from "./table.js";
import { tryView } from "./try.js";
import { uploadView } from "./upload.js";

start([
  overviewView,
  tableView,
  deliveriesView,
  rejectsView,
  contractView,
  tryView,
  uploadView,
  sinksView,
  clientsView,
  pullsView,
  datasetsView,
  fleetView,
  auditView,
  erasureView,
]);
