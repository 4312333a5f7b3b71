// The parts of /status.json that the page reads. Times are milliseconds since 1970, by the node's clock.

interface Status {
  version: string;
  clusterId: string;
  nodeId: number;
  nodes: number;
  unready: string | null;
  at: number;
  mirrors: Mirror[];
  partitions: { matching: number; page: number; pageRows: number; rows: Partition[] };
  shards: Shard[];
}

type Health =
  | "failed" | "stalled" | "degraded" | "behind" | "changing" | "paused" | "healthy" | "stopped" | "empty";

interface Mirror {
  name: string;
  bootstrapServers: string;
  topics: number;
  partitions: number;
  states: Record<string, number>;
  errorMessage: string | null;
  syncs: Sync[];
  health: Health;
  loss: {
    records: number;
    behindMs: number;
    silentSince: number | null;
    silentPartitions: number;
    hasUnmirrored: boolean;
    unknownPartitions: number;
    openTransactions: number;
  };
  missedRecords: number;
  history: { at: number; lag: number | null; bytesPerSec: number }[];
}

interface Sync {
  name: string;
  lastSuccessAt: number | null;
  failing: boolean;
  lastError: string | null;
  skipped: string[];
}

interface Partition {
  mirror: string;
  topic: string;
  partition: number;
  state: string;
  destinationOffset: number | null;
  lag: number | null;
  lagMs: number | null;
  lastKnownLag: number | null;
  lastFetchAt: number | null;
  failoverOffset: number | null;
  errorMessage: string | null;
  missedRanges: { from: number; to: number }[];
  damagedRanges: { from: number; to: number }[];
  leader: number | null;
  shard: number;
}

interface Shard {
  shard: number;
  cpu: number | null;
  busy: number | null;
  mirroredBytesPerSec: number | null;
  replicas: number;
  poolBytes: number;
  poolUsedBytes: number;
  writeP99Ms: number | null;
  syncP99Ms: number | null;
}
