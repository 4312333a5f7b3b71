import kafkajs from "kafkajs";

/**
 * @typedef {object} Command
 * @property {string} command
 * @property {string} worker
 * @property {string} cluster
 * @property {string} topic
 * @property {string} target
 * @property {string} group
 * @property {string} transactionalId
 * @property {string} answer
 * @property {number} partitions
 * @property {number} start
 * @property {number} end
 * @property {number} sessionMs
 */

const RETRY = { initialRetryTime: 50, maxRetryTime: 200, retries: 100 };

/** What carries out one command, until it is done or told to close. */
export class Worker {
  closing = false;
  /** @type {(answer: string) => void} */
  answer = () => {};
  close = () => {};
  /** @type {Promise<void>} */
  closed = new Promise((resolve) => {
    this.close = () => {
      this.closing = true;
      resolve();
    };
  });

  /** @param {Command} command */
  constructor(command) {
    this.command = command;
  }

  /**
   * @param {string} event
   * @param {object} [fields]
   */
  emit(event, fields) {
    console.log(JSON.stringify({ worker: this.command.worker, event, ...fields }));
  }

  /**
   * Reports how far a transaction has come, and waits for what to do with it.
   * @param {string} stage
   * @returns {Promise<string>}
   */
  ask(stage) {
    return new Promise((resolve) => {
      this.answer = resolve;
      this.emit("reached", { stage });
    });
  }

  producer() {
    return this.#client().producer({
      idempotent: true,
      maxInFlightRequests: 1,
      transactionalId: this.command.transactionalId,
      createPartitioner: kafkajs.Partitioners.DefaultPartitioner,
      retry: RETRY,
    });
  }

  /** @param {{restarts: boolean}} options Whether it starts again by itself after an error. */
  consumer({ restarts }) {
    return this.#client().consumer({
      groupId: this.command.group,
      sessionTimeout: this.command.sessionMs,
      heartbeatInterval: 100,
      maxWaitTimeInMs: 100,
      retry: { ...RETRY, restartOnFailure: async () => restarts },
    });
  }

  #client() {
    return new kafkajs.Kafka({
      brokers: [this.command.cluster],
      connectionTimeout: 10_000,
      retry: RETRY,
      logLevel: kafkajs.logLevel.WARN,
      logCreator: () => (entry) => console.error(JSON.stringify(entry.log)),
    });
  }
}
