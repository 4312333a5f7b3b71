// The test application on kafkajs. Its commands come from standard input.

import { createInterface } from "node:readline";
import { copy } from "./copy.js";
import { consume, produce } from "./plain.js";
import { Worker } from "./worker.js";

/** @type {Map<string, Worker>} */
const workers = new Map();
const jobs = { produce, consume, copy };

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {import("./worker.js").Command} */
  const command = JSON.parse(line);
  switch (command.command) {
    case "produce":
    case "consume":
    case "copy": {
      const worker = new Worker(command);
      workers.set(command.worker, worker);
      jobs[command.command](worker).then(
        () => worker.emit("closed"),
        (error) => worker.emit("failed", { error: String(error) }),
      );
      break;
    }
    case "answer":
      workers.get(command.worker)?.answer(command.answer);
      break;
    case "close":
      workers.get(command.worker)?.close();
      break;
    case "echo":
      new Worker(command).emit("echo");
      break;
    default:
      throw new Error(`no such command: ${line}`);
  }
}
// Closing the clients would wait for brokers that a test has killed.
process.exit(0);
