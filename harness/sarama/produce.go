package main

import (
	"errors"
	"strconv"

	"github.com/IBM/sarama"
)

// produce writes a range of numbers with an idempotent producer.
func produce(w *worker) error {
	producer, err := sarama.NewSyncProducer([]string{w.Cluster}, w.config())
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for n := w.Start; n < w.End; n++ {
		messages = append(messages, &sarama.ProducerMessage{
			Topic:     w.Topic,
			Partition: int32(n % w.Partitions),
			Value:     sarama.StringEncoder(strconv.Itoa(n)),
		})
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}
