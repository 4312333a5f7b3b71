// The workers that use no transactions.

import kafkajs from "kafkajs";

/**
 * Writes a range of numbers with an idempotent producer.
 * @param {import("./worker.js").Worker} worker
 */
export async function produce(worker) {
  const { topic, partitions, start, end } = worker.command;
  const messages = [];
  for (let n = start; n < end; n++) {
    messages.push({ partition: n % partitions, value: String(n) });
  }
  const producer = worker.producer();
  await producer.connect();
  await producer.send({ topic, messages, compression: kafkajs.CompressionTypes.GZIP });
  await producer.disconnect();
}

/**
 * A member of a group, which reports what it reads and then commits it.
 * @param {import("./worker.js").Worker} worker
 */
export async function consume(worker) {
  const { topic } = worker.command;
  const consumer = worker.consumer({ restarts: true });
  /** @type {number[]} */
  let partitions = [];
  const revoke = () => {
    worker.emit("revoked", { partitions });
    partitions = [];
  };
  consumer.on(consumer.events.REBALANCING, revoke);
  consumer.on(consumer.events.STOP, revoke);
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    revoke();
    partitions = payload.memberAssignment[topic] ?? [];
    worker.emit("assigned", { partitions });
  });
  consumer.on(consumer.events.CRASH, ({ payload }) => {
    worker.emit(payload.restart ? "setback" : "failed", { error: String(payload.error) });
  });
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: async ({ partition, message: { offset, value } }) => {
      worker.emit("read", { partition, offset: Number(offset), value: String(value) });
    },
  });
  await worker.closed;
  await consumer.disconnect();
}
