// @ts-check
// The same job on Fastify and Ajv. Settings come from the environment: see bench/compare.py.
import cluster from "node:cluster";
import { createHash, randomUUID, timingSafeEqual } from "node:crypto";
import { mkdir, open, rename } from "node:fs/promises";
import Fastify from "fastify";
import kafkajs from "kafkajs";
import { compile } from "./schemas.js";

/** @typedef {(id: string, body: Buffer, lines: string[]) => Promise<unknown>} Store */

const { PORT, WORKERS, MODE, SCHEMA, KEY, BROKERS } = process.env;
const sha256 = (/** @type {string} */ text) => createHash("sha256").update(text).digest();

/**
 * Runs one flush at a time, for all who have asked since the last one began.
 * @template T
 * @param {(items: T[]) => Promise<unknown>} flush
 * @returns {(item: T) => Promise<unknown>}
 */
function grouped(flush) {
  let last = Promise.resolve();
  let next = null;
  return (item) => {
    if (!next) {
      const items = [];
      const done = last.then(() => ((next = null), flush(items)));
      next = { items, done };
      last = done.catch(() => {});
    }
    next.items.push(item);
    return next.done;
  };
}

/** @type {Record<string, () => Promise<Store>>} */
const stores = {
  async files() {
    await Promise.all(["staging", "incoming"].map((name) => mkdir(name, { recursive: true })));
    const folder = await open("incoming");
    const syncFolder = grouped(() => folder.sync());
    return async (id, body) => {
      const file = await open(`staging/${id}`, "wx");
      await file.writeFile(body);
      await file.sync();
      await Promise.all([file.close(), rename(`staging/${id}`, `incoming/${id}.json`)]);
      await syncFolder(null);
    };
  },
  async log() {
    const log = await open(`log-${process.pid}`, "a");
    const append = grouped((bodies) => log.writev(bodies).then(() => log.datasync()));
    return (_, body) => append(body);
  },
  async kafka() {
    const kafka = new kafkajs.Kafka({ brokers: [BROKERS], logLevel: kafkajs.logLevel.ERROR });
    const producer = kafka.producer({ idempotent: true });
    await producer.connect();
    return (id, _, lines) => {
      const headers = (index) => ({ id, record: String(index), client: "bench", table: "dose_log" });
      return producer.send({ topic: "bench", acks: -1, messages: lines.map((value, i) => ({ value, headers: headers(i) })) });
    };
  },
};

async function serve() {
  const validate = compile(SCHEMA);
  const keyHash = sha256(KEY);
  const store = await stores[MODE]();
  const app = Fastify({ bodyLimit: 256 << 20 });
  app.removeAllContentTypeParsers();
  app.addContentTypeParser("*", { parseAs: "buffer" }, (_, body, done) => done(null, body));
  app.addHook("onRequest", (request, reply, done) => {
    if (timingSafeEqual(sha256(String(request.headers["x-api-key"])), keyHash)) done();
    else reply.code(401).send();
  });
  app.post("/api/dose_log", async (request, reply) => {
    const lines = request.body.toString().trimEnd().split("\n");
    if (!lines.every((line) => validate(JSON.parse(line)))) return reply.code(422).send();
    const id = randomUUID();
    await store(id, request.body, lines);
    return { id, table: "dose_log", accepted: lines.length, rejected: 0 };
  });
  await app.listen({ host: "127.0.0.1", port: Number(PORT) });
}

if (cluster.isPrimary && Number(WORKERS) > 1) {
  for (let i = 0; i < Number(WORKERS); i++) cluster.fork();
} else {
  await serve();
}
