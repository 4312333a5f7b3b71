package doppel;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListOffsetsOptions;
import org.apache.kafka.clients.admin.NewPartitionReassignment;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ScramCredentialInfo;
import org.apache.kafka.clients.admin.ScramMechanism;
import org.apache.kafka.clients.admin.TopicDescription;
import org.apache.kafka.clients.admin.UserScramCredentialUpsertion;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.IsolationLevel;
import org.apache.kafka.common.Node;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.TopicPartitionInfo;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.quota.ClientQuotaAlteration;
import org.apache.kafka.common.quota.ClientQuotaEntity;

/** The calls that go through Kafka's Admin client, with one client for each cluster. */
final class Admins {
  private final Map<String, Admin> clients = new HashMap<>();

  record Cluster(String id, List<String> brokers) {}

  record Topic(String id, List<Partition> partitions) {}

  record Partition(Integer leader, List<Integer> replicas, List<Integer> isr) {}

  record Setting(String value, String source) {}

  record Position(long offset, long timestamp, Integer leaderEpoch) {}

  Cluster describeCluster(JsonNode call) throws Exception {
    var result = admin(call).describeCluster();
    var brokers = result.nodes().get().stream().map(node -> node.host() + ":" + node.port());
    return new Cluster(result.clusterId().get(), brokers.sorted().toList());
  }

  Void createTopic(JsonNode call) throws Exception {
    Map<Integer, List<Integer>> assignment = new HashMap<>();
    for (JsonNode replicas : call.path("assignment")) {
      List<Integer> brokers = new ArrayList<>();
      replicas.forEach(id -> brokers.add(id.asInt()));
      assignment.put(assignment.size(), brokers);
    }
    String name = call.get("topic").asText();
    NewTopic topic =
        assignment.isEmpty()
            ? new NewTopic(name, call.get("partitions").asInt(), call.get("replicas").shortValue())
            : new NewTopic(name, assignment);
    return admin(call).createTopics(List.of(topic.configs(Driver.config(call)))).all().get();
  }

  Set<String> listTopics(JsonNode call) throws Exception {
    return new TreeSet<>(admin(call).listTopics().names().get());
  }

  Topic describeTopic(JsonNode call) throws Exception {
    TopicDescription topic = description(call);
    List<Partition> partitions = new ArrayList<>();
    for (TopicPartitionInfo info : topic.partitions()) {
      Integer leader = info.leader() == null || info.leader().isEmpty() ? null : info.leader().id();
      partitions.add(new Partition(leader, ids(info.replicas()), ids(info.isr())));
    }
    return new Topic(topic.topicId().toString(), partitions);
  }

  Map<String, Setting> topicConfig(JsonNode call) throws Exception {
    var resource = new ConfigResource(ConfigResource.Type.TOPIC, call.get("topic").asText());
    Map<String, Setting> settings = new HashMap<>();
    for (var entry : admin(call).describeConfigs(Set.of(resource)).all().get().get(resource)
        .entries()) {
      settings.put(entry.name(), new Setting(entry.value(), entry.source().name()));
    }
    return settings;
  }

  Position listOffset(JsonNode call) throws Exception {
    TopicPartition partition = partition(call);
    var isolation =
        call.get("committed").asBoolean()
            ? IsolationLevel.READ_COMMITTED
            : IsolationLevel.READ_UNCOMMITTED;
    var wanted = Map.of(partition, spec(call.get("timestamp").asLong()));
    try (Admin admin = forOneCall(call)) {
      var options = new ListOffsetsOptions(isolation);
      var found = admin.listOffsets(wanted, options).all().get().get(partition);
      return new Position(found.offset(), found.timestamp(), found.leaderEpoch().orElse(null));
    }
  }

  Void deleteRecords(JsonNode call) throws Exception {
    var before = RecordsToDelete.beforeOffset(call.get("offset").asLong());
    try (Admin admin = forOneCall(call)) {
      return admin.deleteRecords(Map.of(partition(call), before)).all().get();
    }
  }

  Void growTopic(JsonNode call) throws Exception {
    var count = NewPartitions.increaseTo(call.get("partitions").asInt());
    return admin(call).createPartitions(Map.of(call.get("topic").asText(), count)).all().get();
  }

  Void setFetchQuota(JsonNode call) throws Exception {
    var client =
        new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, call.get("client").asText()));
    var rate = new ClientQuotaAlteration.Op("consumer_byte_rate", call.get("rate").asDouble());
    var change = new ClientQuotaAlteration(client, Set.of(rate));
    return admin(call).alterClientQuotas(Set.of(change)).all().get();
  }

  Void setScramUser(JsonNode call) throws Exception {
    var mechanism = ScramMechanism.fromMechanismName(call.get("mechanism").asText());
    var user =
        new UserScramCredentialUpsertion(
            call.get("user").asText(),
            new ScramCredentialInfo(mechanism, 4096),
            call.get("password").asText());
    return admin(call).alterUserScramCredentials(List.of(user)).all().get();
  }

  /** Makes a replica the preferred leader and holds an election. It may have to be repeated. */
  Void moveLeader(JsonNode call) throws Exception {
    TopicPartition partition = partition(call);
    Integer leader = call.get("leader").asInt();
    List<Integer> replicas =
        new ArrayList<>(ids(description(call).partitions().get(partition.partition()).replicas()));
    replicas.remove(leader);
    replicas.add(0, leader);
    var order = Optional.of(new NewPartitionReassignment(replicas));
    admin(call).alterPartitionReassignments(Map.of(partition, order)).all().get();
    admin(call).electLeaders(ElectionType.PREFERRED, Set.of(partition)).partitions().get();
    return null;
  }

  Void deleteTopic(JsonNode call) throws Exception {
    return admin(call).deleteTopics(Set.of(call.get("topic").asText())).all().get();
  }

  /** Gives every partition of a topic the same replicas. It does not wait for them to catch up. */
  Void assignReplicas(JsonNode call) throws Exception {
    List<Integer> replicas = new ArrayList<>();
    call.get("replicas").forEach(id -> replicas.add(id.asInt()));
    Map<TopicPartition, Optional<NewPartitionReassignment>> moves = new HashMap<>();
    for (int index = 0; index < call.get("partitions").asInt(); index++) {
      var partition = new TopicPartition(call.get("topic").asText(), index);
      moves.put(partition, Optional.of(new NewPartitionReassignment(replicas)));
    }
    return admin(call).alterPartitionReassignments(moves).all().get();
  }

  private TopicDescription description(JsonNode call) throws Exception {
    String name = call.get("topic").asText();
    return admin(call).describeTopics(Set.of(name)).allTopicNames().get().get(name);
  }

  private Admin admin(JsonNode call) {
    return clients.computeIfAbsent(call.get("cluster").asText(), cluster -> forOneCall(call));
  }

  /**
   * For calls to a partition's leader. A client remembers leaders, and waits for one that has died
   * until the call times out.
   */
  private static Admin forOneCall(JsonNode call) {
    return Admin.create(
        Map.of(
            "bootstrap.servers", call.get("cluster").asText(),
            "request.timeout.ms", "120000",
            "default.api.timeout.ms", "120000"));
  }

  /** Negative timestamps have the meanings that they have in a ListOffsets request. */
  private static OffsetSpec spec(long timestamp) {
    if (timestamp == -1) {
      return OffsetSpec.latest();
    } else if (timestamp == -2) {
      return OffsetSpec.earliest();
    }
    return timestamp == -3 ? OffsetSpec.maxTimestamp() : OffsetSpec.forTimestamp(timestamp);
  }

  private static TopicPartition partition(JsonNode call) {
    return new TopicPartition(call.get("topic").asText(), call.get("partition").asInt());
  }

  private static List<Integer> ids(List<Node> nodes) {
    return nodes.stream().map(Node::id).toList();
  }
}
