// The test application on sarama. Its commands come from standard input.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

type command struct {
	Command, Worker, Cluster, Topic, Target string
	Group, Protocol, Instance               string
	TransactionalID, Answer                 string
	Partitions, Start, End, SessionMs       int
	Resets                                  bool
}

type fields map[string]any

// A worker carries out one command, until it is done or told to close.
type worker struct {
	command
	answers chan string
	closing context.Context
	close   context.CancelFunc
}

var outputLock sync.Mutex

func main() {
	sarama.Logger = log.Default()
	jobs := map[string]func(*worker) error{"produce": produce, "consume": consume, "copy": copyLoop}
	workers := map[string]*worker{}
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var c command
		if err := json.Unmarshal(input.Bytes(), &c); err != nil {
			log.Fatal(err)
		}
		switch c.Command {
		case "produce", "consume", "copy":
			w := &worker{command: c, answers: make(chan string, 1)}
			w.closing, w.close = context.WithCancel(context.Background())
			workers[c.Worker] = w
			go w.run(jobs[c.Command])
		case "answer":
			workers[c.Worker].answers <- c.Answer
		case "close":
			workers[c.Worker].close()
		case "echo":
			c.emit("echo", fields{})
		default:
			log.Fatalf("no such command: %s", input.Text())
		}
	}
}

func (w *worker) run(job func(*worker) error) {
	if err := job(w); err != nil {
		w.emit("failed", fields{"error": err.Error()})
	} else {
		w.emit("closed", fields{})
	}
}

func (c *command) emit(event string, line fields) {
	line["worker"], line["event"] = c.Worker, event
	outputLock.Lock()
	defer outputLock.Unlock()
	if err := json.NewEncoder(os.Stdout).Encode(line); err != nil {
		log.Fatal(err)
	}
}

// setback reports an error that the worker will try to get over.
func (w *worker) setback(err error) {
	w.emit("setback", fields{"error": err.Error()})
	time.Sleep(backoff)
}

const (
	backoff = 50 * time.Millisecond
	retries = 1000
)

func (w *worker) config() *sarama.Config {
	config := sarama.NewConfig()
	// The other clients negotiate. This makes sarama send the newest requests that it has.
	config.Version = sarama.V4_1_0_0
	config.Metadata.Retry.Backoff = backoff
	config.Metadata.Retry.Max = retries
	config.Net.MaxOpenRequests = 1

	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Compression = sarama.CompressionLZ4
	config.Producer.Retry.Backoff = backoff
	config.Producer.Retry.Max = 50
	config.Producer.Transaction.ID = w.TransactionalID
	config.Producer.Transaction.Retry.Backoff = backoff
	config.Producer.Transaction.Retry.Max = retries

	config.Consumer.IsolationLevel = sarama.ReadCommitted
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	config.Consumer.Retry.Backoff = backoff
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Enable = w.TransactionalID == ""
	config.Consumer.Offsets.AutoCommit.Interval = backoff
	if w.Group != "" {
		group := &config.Consumer.Group
		group.InstanceId = w.Instance
		group.ResetInvalidOffsets = w.Resets
		group.Session.Timeout = time.Duration(w.SessionMs) * time.Millisecond
		group.Heartbeat.Interval = 100 * time.Millisecond
		group.Rebalance.Retry.Backoff = backoff
		if w.Protocol == "cooperative" {
			strategy := sarama.NewBalanceStrategyCooperativeSticky()
			group.Rebalance.GroupStrategies = []sarama.BalanceStrategy{strategy}
		}
	}
	return config
}
