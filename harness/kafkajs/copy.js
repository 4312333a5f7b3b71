// The exactly-once copy loop: each transaction holds some records and their offsets.
//
// kafkajs predates KIP-447. It can neither ask for stable offsets nor tie a transaction to a
// generation, so only the transactional ID protects it. A group must therefore have one copier,
// whose producer is initialized anew each time before its consumer fetches offsets.

const BATCH_RECORDS = 10;

/** @param {import("./worker.js").Worker} worker */
export async function copy(worker) {
  while (!worker.closing) {
    const producer = worker.producer();
    const consumer = worker.consumer({ restarts: false });
    try {
      await producer.connect();
      // The first transaction initializes the producer, which ends what its predecessor left open.
      await (await producer.transaction()).abort();
      await copyForOneGeneration(worker, producer, consumer);
    } catch (error) {
      worker.emit("setback", { error: String(error) });
    }
    await Promise.allSettled([consumer.disconnect(), producer.disconnect()]);
  }
}

/**
 * @param {import("./worker.js").Worker} worker
 * @param {import("kafkajs").Producer} producer
 * @param {import("kafkajs").Consumer} consumer
 * @returns {Promise<void>}
 */
function copyForOneGeneration(worker, producer, consumer) {
  return new Promise((resolve, reject) => {
    let joins = 0;
    let failed = false;
    /** @param {unknown} error */
    const fail = (error) => {
      failed = true;
      reject(error);
    };
    consumer.on(consumer.events.GROUP_JOIN, () => ++joins > 1 && fail(new Error("joined again")));
    consumer.on(consumer.events.CRASH, ({ payload }) => fail(payload.error));

    /** @type {import("kafkajs").EachBatchHandler} */
    const eachBatch = async ({ batch, resolveOffset, heartbeat }) => {
      const rest = [...batch.messages];
      while (rest.length > 0 && !failed) {
        const messages = rest.slice(0, BATCH_RECORDS);
        if (await transact(worker, producer, batch.partition, messages).catch(fail)) {
          resolveOffset(messages[messages.length - 1].offset);
          rest.splice(0, messages.length);
        }
        await heartbeat();
      }
    };
    consumer
      .subscribe({ topic: worker.command.topic, fromBeginning: true })
      .then(() => consumer.run({ autoCommit: false, eachBatchAutoResolve: false, eachBatch }))
      .then(() => worker.closed)
      .then(resolve, fail);
  });
}

/**
 * Says whether the transaction has been committed.
 * @param {import("./worker.js").Worker} worker
 * @param {import("kafkajs").Producer} producer
 * @param {number} partition
 * @param {import("kafkajs").KafkaMessage[]} messages
 */
async function transact(worker, producer, partition, messages) {
  const { topic, target, group, partitions } = worker.command;
  const transaction = await producer.transaction();
  await transaction.send({
    topic: target,
    messages: messages.map(({ offset, value }) => ({
      partition: Number(offset) % partitions,
      value,
    })),
  });
  let answer = await worker.ask("records");
  if (answer === "proceed") {
    const offset = String(Number(messages[messages.length - 1].offset) + 1);
    const topics = [{ topic, partitions: [{ partition, offset }] }];
    await transaction.sendOffsets({ consumerGroupId: group, topics });
    answer = await worker.ask("offsets");
  }
  if (answer === "abandon") {
    throw new Error("abandoned");
  }
  const commits = answer === "proceed";
  await (commits ? transaction.commit() : transaction.abort());
  worker.emit(commits ? "committed" : "aborted");
  return commits;
}
