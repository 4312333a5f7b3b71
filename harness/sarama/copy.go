package main

import (
	"context"
	"errors"
	"sync"

	"github.com/IBM/sarama"
)

const batchRecords = 10

var (
	errAborted   = errors.New("aborted")
	errAbandoned = errors.New("abandoned")
)

// A copier is one producer and one member of the group. An error ends both.
type copier struct {
	*worker
	// The claims take turns with the producer.
	turn     sync.Mutex
	producer sarama.SyncProducer
	running  context.Context
	fail     context.CancelCauseFunc
}

// copyLoop is the exactly-once loop: each transaction holds some records and their offsets.
func copyLoop(w *worker) error {
	for w.closing.Err() == nil {
		if err := runCopier(w); w.closing.Err() == nil {
			w.setback(err)
		}
	}
	return nil
}

func runCopier(w *worker) error {
	producer, err := sarama.NewSyncProducer([]string{w.Cluster}, w.config())
	if err != nil {
		return err
	}
	defer producer.Close()
	group, err := sarama.NewConsumerGroup([]string{w.Cluster}, w.Group, w.config())
	if err != nil {
		return err
	}
	defer group.Close()
	c := &copier{worker: w, producer: producer}
	c.running, c.fail = context.WithCancelCause(w.closing)
	defer c.fail(nil)
	for c.running.Err() == nil {
		err := group.Consume(c.running, []string{w.Topic}, claimHandler(c.copyClaim))
		if err != nil {
			w.setback(err)
		}
	}
	return context.Cause(c.running)
}

func (c *copier) copyClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for first := next(session, claim); first != nil; first = next(session, claim) {
		batch := []*sarama.ConsumerMessage{first}
		for len(batch) < batchRecords && len(claim.Messages()) > 0 {
			batch = append(batch, <-claim.Messages())
		}
		if !c.copyBatch(session, batch) {
			break
		}
	}
	return nil
}

// copyBatch repeats a transaction that it was told to abort, since a claim cannot be rewound.
func (c *copier) copyBatch(session sarama.ConsumerGroupSession, batch []*sarama.ConsumerMessage) bool {
	c.turn.Lock()
	defer c.turn.Unlock()
	for session.Context().Err() == nil {
		err := c.transact(session, batch)
		if err == nil {
			c.emit("committed", fields{})
			return true
		}
		if errors.Is(err, errAborted) {
			err = c.producer.AbortTxn()
		}
		if err != nil {
			c.fail(err)
			break
		}
		c.emit("aborted", fields{})
	}
	return false
}

func (c *copier) transact(session sarama.ConsumerGroupSession, batch []*sarama.ConsumerMessage) error {
	if err := c.producer.BeginTxn(); err != nil {
		return err
	}
	var copies []*sarama.ProducerMessage
	for _, m := range batch {
		copies = append(copies, &sarama.ProducerMessage{
			Topic:     c.Target,
			Partition: int32(m.Offset % int64(c.Partitions)),
			Value:     sarama.ByteEncoder(m.Value),
		})
	}
	if err := c.producer.SendMessages(copies); err != nil {
		return err
	}
	if err := c.ask("records"); err != nil {
		return err
	}
	// sarama holds the offsets back until the commit.
	member := sarama.NewConsumerGroupMetadataFromSession(session, c.Group, nil)
	if err := c.producer.AddMessageToTxnWithGroupMetadata(batch[len(batch)-1], member, nil); err != nil {
		return err
	}
	if err := c.ask("offsets"); err != nil {
		return err
	}
	return c.producer.CommitTxn()
}

// ask reports how far a transaction has come, and waits for what to do with it.
func (c *copier) ask(stage string) error {
	c.emit("reached", fields{"stage": stage})
	return map[string]error{"abort": errAborted, "abandon": errAbandoned}[<-c.answers]
}
