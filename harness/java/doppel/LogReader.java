package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.common.Uuid;
import org.apache.kafka.common.message.FetchRequestData;
import org.apache.kafka.common.message.FetchResponseData;
import org.apache.kafka.common.message.ListOffsetsRequestData;
import org.apache.kafka.common.message.ListOffsetsResponseData;
import org.apache.kafka.common.message.MetadataRequestData;
import org.apache.kafka.common.message.MetadataResponseData;
import org.apache.kafka.common.message.OffsetForLeaderEpochRequestData;
import org.apache.kafka.common.message.OffsetForLeaderEpochResponseData;
import org.apache.kafka.common.protocol.Errors;
import org.apache.kafka.common.record.ControlRecordType;
import org.apache.kafka.common.record.MemoryRecords;
import org.apache.kafka.common.record.RecordBatch;

/**
 * Reads a topic's batches as its leaders, or one of its replicas, send them. It shares no code with
 * doppel, which makes it the judge of whether two clusters hold the same bytes.
 */
final class LogReader implements AutoCloseable {
  /** The last versions that name topics by name. Old brokers get lower ones. */
  private static final int FETCH_VERSION = 12;
  private static final int METADATA_VERSION = 12;
  private static final int FETCH_BYTES = 1 << 20;
  private static final int CONSUMER = -1;
  /** The replica ID for which a follower answers too. */
  private static final int ANY_REPLICA = -2;

  private final String topic;
  private final int replicaId;
  private final MetadataResponseData metadata;
  private final Map<Integer, Integer> leaders = new TreeMap<>();
  private final Map<Integer, Wire> brokers = new HashMap<>();

  record Logs(String topicId, List<Log> partitions) {}

  record Log(long start, long end, List<Batch> batches) {}

  record Batch(
      long baseOffset,
      long lastOffset,
      int records,
      int bytes,
      String codec,
      int leaderEpoch,
      long producerId,
      boolean transactional,
      Short controlType,
      long maxTimestamp,
      boolean validCrc,
      String sha256) {}

  record EpochEnd(int leaderEpoch, long endOffset) {}

  private LogReader(JsonNode call) throws IOException {
    topic = call.get("topic").asText();
    replicaId = call.has("replica") ? ANY_REPLICA : CONSUMER;
    var request = new MetadataRequestData().setAllowAutoTopicCreation(false);
    request.topics().add(new MetadataRequestData.MetadataRequestTopic().setName(topic));
    String[] address = call.get("cluster").asText().split(",")[0].split(":");
    try (Wire wire = new Wire(address[0], Integer.parseInt(address[1]))) {
      metadata = wire.call(request, METADATA_VERSION, MetadataResponseData.class);
    }
    check(metadata.topics().find(topic).errorCode());
    for (var partition : metadata.topics().find(topic).partitions()) {
      check(partition.errorCode());
      leaders.put(partition.partitionIndex(), call.path("replica").asInt(partition.leaderId()));
    }
  }

  static Logs readLogs(JsonNode call) throws IOException {
    try (LogReader reader = new LogReader(call)) {
      List<Log> logs = new ArrayList<>();
      for (int partition : reader.leaders.keySet()) {
        logs.add(reader.read(partition));
      }
      Uuid id = reader.metadata.topics().find(reader.topic).topicId();
      return new Logs(id.equals(Uuid.ZERO_UUID) ? null : id.toString(), logs);
    }
  }

  static EpochEnd epochEnd(JsonNode call) throws IOException {
    try (LogReader reader = new LogReader(call)) {
      int partition = call.get("partition").asInt();
      var wanted = new OffsetForLeaderEpochRequestData.OffsetForLeaderTopic();
      wanted.setTopic(reader.topic).partitions().add(
          new OffsetForLeaderEpochRequestData.OffsetForLeaderPartition()
              .setPartition(partition)
              .setLeaderEpoch(call.get("epoch").asInt()));
      var request = new OffsetForLeaderEpochRequestData().setReplicaId(CONSUMER);
      request.topics().add(wanted);
      var answer =
          reader.leader(partition).call(request, 4, OffsetForLeaderEpochResponseData.class)
              .topics().find(reader.topic).partitions().get(0);
      check(answer.errorCode());
      return new EpochEnd(answer.leaderEpoch(), answer.endOffset());
    }
  }

  static String sha256(ByteBuffer bytes) {
    try {
      MessageDigest digest = MessageDigest.getInstance("SHA-256");
      digest.update(bytes);
      return HexFormat.of().formatHex(digest.digest());
    } catch (NoSuchAlgorithmException e) {
      throw new IllegalStateException(e);
    }
  }

  private Log read(int partition) throws IOException {
    long start = listOffset(partition, -2);
    long end = listOffset(partition, -1);
    List<Batch> batches = new ArrayList<>();
    for (long next = start; next < end; ) {
      MemoryRecords records = fetch(partition, next);
      ByteBuffer bytes = records.buffer().slice();
      int position = 0;
      // The iterator leaves out a last batch that the size limit has cut off.
      for (RecordBatch batch : records.batches()) {
        if (batch.lastOffset() < next) {
          throw new IllegalStateException(topic + "-" + partition + " goes back at " + next);
        }
        batches.add(describe(batch, bytes.slice(position, batch.sizeInBytes())));
        position += batch.sizeInBytes();
        next = batch.nextOffset();
      }
      if (position == 0) {
        throw new IllegalStateException(topic + "-" + partition + " has no batch at " + next);
      }
    }
    return new Log(start, end, batches);
  }

  private static Batch describe(RecordBatch batch, ByteBuffer bytes) {
    Short controlType = null;
    if (batch.isControlBatch() && batch.countOrNull() > 0) {
      controlType = ControlRecordType.parseTypeId(batch.iterator().next().key());
    }
    return new Batch(
        batch.baseOffset(),
        batch.lastOffset(),
        batch.countOrNull(),
        batch.sizeInBytes(),
        batch.compressionType().name,
        batch.partitionLeaderEpoch(),
        batch.producerId(),
        batch.isTransactional(),
        controlType,
        batch.maxTimestamp(),
        batch.isValid(),
        sha256(bytes));
  }

  private MemoryRecords fetch(int partition, long offset) throws IOException {
    var wanted = new FetchRequestData.FetchTopic().setTopic(topic);
    wanted.partitions().add(
        new FetchRequestData.FetchPartition()
            .setPartition(partition)
            .setFetchOffset(offset)
            .setPartitionMaxBytes(FETCH_BYTES));
    var request = new FetchRequestData().setMaxBytes(FETCH_BYTES).setTopics(List.of(wanted));
    var response = leader(partition).call(request, FETCH_VERSION, FetchResponseData.class);
    check(response.errorCode());
    var answer = response.responses().get(0).partitions().get(0);
    check(answer.errorCode());
    return (MemoryRecords) answer.records();
  }

  private long listOffset(int partition, long timestamp) throws IOException {
    var wanted = new ListOffsetsRequestData.ListOffsetsTopic().setName(topic);
    wanted.partitions().add(
        new ListOffsetsRequestData.ListOffsetsPartition()
            .setPartitionIndex(partition)
            .setTimestamp(timestamp));
    var request = new ListOffsetsRequestData().setReplicaId(replicaId).setTopics(List.of(wanted));
    var answer =
        leader(partition).call(request, 6, ListOffsetsResponseData.class)
            .topics().get(0).partitions().get(0);
    check(answer.errorCode());
    return answer.offset();
  }

  private Wire leader(int partition) throws IOException {
    int id = leaders.get(partition);
    if (!brokers.containsKey(id)) {
      var broker = metadata.brokers().find(id);
      brokers.put(id, new Wire(broker.host(), broker.port()));
    }
    return brokers.get(id);
  }

  private static void check(short errorCode) {
    Errors error = Errors.forCode(errorCode);
    if (error != Errors.NONE) {
      throw error.exception(error.name());
    }
  }

  @Override
  public void close() throws IOException {
    for (Wire wire : brokers.values()) {
      wire.close();
    }
  }
}
