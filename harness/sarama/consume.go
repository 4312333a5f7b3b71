package main

import "github.com/IBM/sarama"

// A claimHandler consumes one partition, and needs nothing done around a session.
type claimHandler func(sarama.ConsumerGroupSession, sarama.ConsumerGroupClaim) error

func (claimHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (claimHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }
func (h claimHandler) ConsumeClaim(s sarama.ConsumerGroupSession, c sarama.ConsumerGroupClaim) error {
	return h(s, c)
}

// consume is a member of a group, which reports what it reads and then commits it.
func consume(w *worker) error {
	group, err := sarama.NewConsumerGroup([]string{w.Cluster}, w.Group, w.config())
	if err != nil {
		return err
	}
	for w.closing.Err() == nil {
		if err := group.Consume(w.closing, []string{w.Topic}, claimHandler(w.report)); err != nil {
			w.setback(err)
		}
	}
	return group.Close()
}

func (w *worker) report(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	w.emit("assigned", fields{"partitions": []int32{claim.Partition()}})
	defer w.emit("revoked", fields{"partitions": []int32{claim.Partition()}})
	for m := next(session, claim); m != nil; m = next(session, claim) {
		w.emit("read", fields{"partition": m.Partition, "offset": m.Offset, "value": string(m.Value)})
		session.MarkMessage(m, "")
	}
	return nil
}

// next returns nil once the claim or the session has ended.
func next(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) *sarama.ConsumerMessage {
	select {
	case message := <-claim.Messages():
		return message
	case <-session.Context().Done():
		return nil
	}
}
